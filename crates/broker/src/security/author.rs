//! The client behind a change to the metadata, and the rights by which it was let through.
//!
//! A broker that lags or is cut off decides by old ACLs, and its request may wait long for a
//! controller. So the rights are checked again on metadata that the controller has confirmed.
//! Otherwise a user whose rights were just removed could grant them back through such a broker.

use std::net::IpAddr;

use highwater_protocol::{ErrorCode, Refusal};
use highwater_security::Principal;
use highwater_security::acl::{Acls, CLUSTER_NAME, Operation, Policy, ResourceType};

pub(crate) struct Author {
    pub principal: Principal,
    pub address: IpAddr,
    /// This is enough by itself.
    pub on_cluster: Option<Operation>,
    /// Or else all of these are needed.
    pub on_each: Vec<(Operation, ResourceType, String)>,
}

impl Author {
    /// Refuses the whole change if any right that it was admitted by is gone.
    pub fn check(&self, policy: Option<&Policy>, acls: &Acls) -> Result<(), Refusal> {
        let may = |operation, kind, name: &str| {
            let who = (&self.principal, self.address);
            policy.is_none_or(|it| {
                it.decide(Some(acls), who, operation, kind, name)
                    .is_allowed()
            })
        };
        let may_on_cluster = |operation| may(operation, ResourceType::Cluster, CLUSTER_NAME);
        let mut each = self.on_each.iter();
        let error = match each.find(|(operation, kind, name)| !may(*operation, *kind, name)) {
            _ if self.on_cluster.is_some_and(may_on_cluster) => return Ok(()),
            None if self.on_cluster.is_none() || !self.on_each.is_empty() => return Ok(()),
            Some((_, ResourceType::Topic, _)) => ErrorCode::TopicAuthorizationFailed,
            Some((_, ResourceType::Group, _)) => ErrorCode::GroupAuthorizationFailed,
            _ => ErrorCode::ClusterAuthorizationFailed,
        };
        let message = "The caller has lost a right that the request needs.";
        Err(Refusal::new(error, message))
    }
}

#[cfg(test)]
mod tests {
    use highwater_security::acl::{Acl, AclChange, PatternType, Permission};

    use super::*;

    #[test]
    fn a_change_needs_its_right_on_the_cluster_or_all_of_the_others() {
        let (create, topic) = (Operation::Create, ResourceType::Topic);
        let error = |on_cluster, wanted: &[&str], granted: &[&str]| {
            let mut acls = Acls::default();
            for &name in granted {
                acls.apply(&AclChange::Add(Acl {
                    principal: "User:alice".into(),
                    resource_type: match name {
                        CLUSTER_NAME => ResourceType::Cluster,
                        _ => topic,
                    },
                    pattern_type: PatternType::Literal,
                    name: name.into(),
                    operation: create,
                    permission: Permission::Allow,
                    host: "*".into(),
                }));
            }
            let author = Author {
                principal: Principal::user("alice"),
                address: [127, 0, 0, 1].into(),
                on_cluster,
                on_each: Vec::from_iter(wanted.iter().map(|&it| (create, topic, it.into()))),
            };
            assert_eq!(author.check(None, &acls), Ok(()));
            let checked = author.check(Some(&Policy::default()), &acls);
            checked.map_or_else(|refusal| refusal.code(), |()| 0)
        };
        assert_eq!(error(Some(create), &[], &[CLUSTER_NAME]), 0);
        assert_eq!(error(Some(create), &[], &["a"]), 31);
        assert_eq!(error(Some(create), &["a"], &[CLUSTER_NAME]), 0);
        assert_eq!(error(Some(create), &["a"], &["a"]), 0);
        assert_eq!(error(None, &["a", "b"], &["a", "b"]), 0);
        assert_eq!(error(None, &["a", "b"], &["a"]), 29);
    }
}
