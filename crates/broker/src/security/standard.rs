//! Enforces the cluster's ACLs, as Kafka's StandardAuthorizer does.

use std::sync::Arc;

use highwater_host::now;
use highwater_metadata::Image;
use highwater_metadata::redaction::Viewer;
use highwater_protocol::CallKey;
use highwater_protocol::messages::ApiKey;
use highwater_security::acl::{Acls, Denial, Operation, Policy, Requester, ResourceType};
use tracing::warn;

use super::authorizer::{AllowAll, Authorizer, Caller};
use crate::state::{BrokerContext, MetadataCache};

/// A connection does not remember a longer name, which no topic has.
const REMEMBERED_BYTES_MAX: usize = 255;

/// It follows the metadata as it is received, so a hung disk cannot delay a revocation.
struct StandardAuthorizer {
    policy: Arc<Policy>,
    broker: Arc<BrokerContext>,
    metadata: Arc<MetadataCache>,
}

/// The authorizer that the broker's settings ask for.
pub(crate) fn configured_authorizer(
    broker: &Arc<BrokerContext>,
    metadata: &Arc<MetadataCache>,
) -> Arc<dyn Authorizer> {
    match broker.settings.acl_policy() {
        None => Arc::new(AllowAll),
        Some(policy) => Arc::new(StandardAuthorizer {
            policy,
            broker: broker.clone(),
            metadata: metadata.clone(),
        }),
    }
}

/// Metadata from before this process registered may lack a Deny that was added long ago.
pub(crate) fn loaded_acls<'a>(broker: &BrokerContext, image: &'a Image) -> Option<&'a Acls> {
    if broker.is_for_controller {
        return broker.is_ready().then(|| image.acls());
    }
    let me = image.broker(broker.id)?;
    (me.registration.incarnation == broker.incarnation).then(|| image.acls())
}

impl Authorizer for StandardAuthorizer {
    fn allows(
        &self,
        caller: &Caller,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> bool {
        let mut last = caller.last_allowed.lock();
        let image = self.metadata.received.borrow();
        let right = Some((image.version(), operation, kind));
        if last.right == right && last.name == name {
            return true;
        }
        let (acls, who) = (
            loaded_acls(&self.broker, &image),
            (&caller.principal, caller.address),
        );
        let decision = self.policy.decide(acls, who, operation, kind, name);
        if decision.is_allowed() && name.len() <= REMEMBERED_BYTES_MAX {
            last.right = right;
            name.clone_into(&mut last.name);
        }
        decision.is_allowed()
    }

    fn allows_any(&self, caller: &Caller, operation: Operation, kind: ResourceType) -> bool {
        let image = self.metadata.received.borrow().clone();
        let who = (&caller.principal, caller.address);
        (self.policy).allows_any(loaded_acls(&self.broker, &image), who, operation, kind)
    }

    fn denied(&self, key: i16, denial: &Denial) {
        if !self.broker.denials.record(denial.principal, now()) {
            return;
        }
        let image = self.metadata.received.borrow().clone();
        let (acls, who) = (
            loaded_acls(&self.broker, &image),
            (denial.principal, denial.address),
        );
        let decision = (self.policy).decide(acls, who, denial.operation, denial.kind, denial.name);
        let request = match (ApiKey::try_from(key), CallKey::of(key)) {
            (Ok(api), _) => format!("{api:?}"),
            (_, Some(call)) => format!("{call:?}"),
            (_, None) => format!("request {key}"),
        };
        warn!("denied {request}: {denial}, since {decision}");
    }

    /// Only a caller that has been allowed something gets this far, so the ACLs are loaded or it
    /// is a super user.
    fn viewer(&self, caller: &Caller) -> Option<Viewer> {
        let requester = Requester {
            policy: self.policy.clone(),
            principal: caller.principal.clone(),
            address: caller.address,
        };
        let acls = self.metadata.received.borrow().acls().clone();
        Some(Viewer::new(requester, acls))
    }
}
