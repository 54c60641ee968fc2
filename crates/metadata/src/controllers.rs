//! Which controllers a cluster has, and the calls that find, describe and change them.

use std::collections::BTreeMap;

use highwater_protocol::{Call, CallKey, DirectoryId, Endpoint, FoundingId, NodeId, Refusal};
use serde::{Deserialize, Serialize};

use crate::ImageVersion;
use crate::control::{ControlCall, ControlError, QuorumStatus};
pub use crate::quorum_state::{Addresses, QuorumRecord, Roster};

/// Every change is sent to every voter, so more of them only slow the quorum down.
pub const CONTROLLERS_MAX: usize = 9;

/// Asks any controller, of any cluster or none, what it knows of the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindControllers;

impl Call for FindControllers {
    const KEY: i16 = CallKey::FindControllers as i16;
    type Reply = Whereabouts;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Whereabouts {
    /// The founding ids that its cluster had before it was recovered, oldest first.
    pub ancestors: Vec<FoundingId>,
    /// It leads a majority.
    pub is_leading: bool,
    pub controllers: Addresses,
    /// It is rejoining its cluster and has none of the metadata yet, so it knows of no ancestors.
    pub lacks_metadata: bool,
}

/// Asks the active controller for [`Controllers`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DescribeControllers;

impl Call for DescribeControllers {
    const KEY: i16 = CallKey::DescribeControllers as i16;
    type Reply = Result<Controllers, ControlError>;
}

impl ControlCall for DescribeControllers {
    type Output = Controllers;
}

/// Has a broker ask for them on behalf of a command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListControllers;

impl Call for ListControllers {
    const KEY: i16 = CallKey::ListControllers as i16;
    type Reply = Result<Controllers, Refusal>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Controllers {
    /// That of the roster, or 0 without one.
    pub revision: u64,
    /// Its members include those that have yet to join, and one that has yet to leave.
    pub quorum: QuorumStatus,
    /// Of the members that have joined.
    pub directories: BTreeMap<NodeId, DirectoryId>,
    pub leaving: Option<NodeId>,
    /// No change of the voters is half way through.
    pub is_settled: bool,
}

impl Controllers {
    pub fn has(&self, id: NodeId) -> bool {
        self.quorum.members.iter().any(|member| member.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = NodeId> {
        let voters = self.quorum.members.iter().filter(|member| member.is_voter);
        voters.map(|member| member.id)
    }

    /// Whether the quorum has carried the change out.
    pub fn shows(&self, change: &ControllerChange) -> bool {
        self.is_settled
            && match *change {
                ControllerChange::Add { id, .. } => self.voters().any(|voter| voter == id),
                ControllerChange::Remove { id, .. } => !self.has(id),
            }
    }
}

/// Changes the roster. It is safe to repeat, and a copy that is delayed past a later change
/// is refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeControllers {
    /// [`Controllers::revision`], as the caller saw it.
    pub revision: u64,
    pub change: ControllerChange,
}

impl Call for ChangeControllers {
    const KEY: i16 = CallKey::ChangeControllers as i16;
    type Reply = Result<ImageVersion, ControlError>;
}

impl ControlCall for ChangeControllers {
    type Output = ImageVersion;
}

/// If a directory is named, the controller must have that one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ControllerChange {
    Add {
        id: NodeId,
        directory: Option<DirectoryId>,
        endpoint: Endpoint,
    },
    Remove {
        id: NodeId,
        directory: Option<DirectoryId>,
    },
}
