//! What a running controller shows of itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_metadata::control::QuorumStatus;
use highwater_metadata::{Image, ImageVersion};
use highwater_protocol::{Endpoint, FoundingId, NodeId};
use highwater_security::acl::{Acls, Denials};

use crate::active::ControllerState;

/// Reads a controller's state from any thread.
#[derive(Clone)]
pub struct Monitor(pub(crate) Arc<ControllerState>);

impl Monitor {
    /// The committed metadata, as far as this controller has it.
    pub fn image(&self) -> Arc<Image> {
        self.0.image()
    }

    /// Resolves once that metadata is past `version`.
    pub async fn passed(self, version: ImageVersion) {
        let mut published = self.0.quorum.published();
        let passed = published.wait_for(|published| published.image.version() > version);
        if passed.await.is_err() {
            std::future::pending().await
        }
    }

    pub fn founding(&self) -> Option<FoundingId> {
        self.0.quorum.founding()
    }

    /// Where each voter listens.
    pub fn voter_endpoints(&self) -> BTreeMap<NodeId, Endpoint> {
        self.0.quorum.controller_addresses()
    }

    /// The controller that this one takes to be active.
    pub fn leader(&self) -> Option<NodeId> {
        self.0.quorum.leadership().borrow().leader
    }

    /// For another authorizer on its listeners, whose refusals count as its own.
    pub fn denial_counter(&self) -> Arc<Denials> {
        self.0.denials.clone()
    }

    /// Absent until it has caught up with the quorum.
    pub fn acls(&self) -> Option<Acls> {
        self.0.acls()
    }

    /// How many calls its authorizer has refused.
    pub fn denials(&self) -> u64 {
        self.0.denials.total()
    }

    /// Whether it leads a majority, or has just heard from a leader.
    pub fn is_in_touch(&self) -> bool {
        self.0.quorum.is_in_touch()
    }

    /// Of its listeners and its connections. The process may add its other ones.
    pub fn certificates(&self) -> &highwater_rpc::Certificates {
        &self.0.certificates
    }

    /// How many controllers the cluster is to have, as far as this one knows.
    pub fn controller_count(&self) -> usize {
        self.0.quorum.controller_ids().len()
    }

    pub fn term(&self) -> u64 {
        self.0.quorum.leadership().borrow().term
    }

    /// How the quorum stands, if this is the active controller.
    pub fn quorum(&self) -> Option<QuorumStatus> {
        self.0
            .with_sessions(|_| ())
            .ok()
            .and(self.0.quorum.status())
    }
}
