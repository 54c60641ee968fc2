//! How commands and links ask a broker about its ACLs.

use std::net::IpAddr;

use highwater_protocol::messages::DescribeAclsResponse;
use highwater_protocol::{Call, CallKey, Refusal};
use highwater_security::acl::{Acl, Operation, PatternType, Permission, ResourceType};
use serde::{Deserialize, Serialize};

/// Each ACL of the response, or `None` for one of a kind that this release does not know.
pub fn described_acls(response: &DescribeAclsResponse) -> impl Iterator<Item = Option<Acl>> {
    response.resources.iter().flat_map(|resource| {
        resource.acls.iter().map(move |entry| {
            Some(Acl {
                principal: entry.principal.as_str().into(),
                resource_type: ResourceType::of_code(resource.resource_type)?,
                pattern_type: PatternType::of_code(resource.pattern_type)?,
                name: resource.resource_name.as_str().into(),
                operation: Operation::of_code(entry.operation)?,
                permission: Permission::of_code(entry.permission_type)?,
                host: entry.host.as_str().into(),
            })
        })
    })
}

/// Asks whether a principal may do a thing. It changes nothing, and a no is not logged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckAccess {
    /// A name without `User:`. Without it, the caller asks about itself.
    pub user: Option<String>,
    /// Without it, the address that the caller has.
    pub address: Option<IpAddr>,
    pub operation: Operation,
    pub resource_type: ResourceType,
    pub name: String,
}

impl Call for CheckAccess {
    const KEY: i16 = CallKey::CheckAccess as i16;
    type Reply = Result<AccessVerdict, Refusal>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccessVerdict {
    pub principal: String,
    pub address: IpAddr,
    pub is_allowed: bool,
    /// The rule that decides it, as a clause.
    pub reason: String,
}
