//! Which controllers a cluster has, and the calls that find, describe and change them.

use std::collections::BTreeMap;

use highwater_protocol::{Call, CallKey, DirectoryId, Endpoint, FoundingId, NodeId, Refusal};
use serde::{Deserialize, Serialize};

use crate::ImageVersion;
use crate::control::{ControlCall, ControlError, QuorumStatus};
use crate::recovery::Recovery;

/// Every change is sent to every voter, so more of them only slow the quorum down.
pub const CONTROLLERS_MAX: usize = 9;

/// Controllers, each with the address of its controller listener.
pub type Addresses = BTreeMap<NodeId, Endpoint>;

/// Stored by position: add a variant at the end, and never change one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum QuorumRecord {
    Roster(Roster),
    Recovery(Recovery),
}

/// The controllers that the quorum is to have. Its leader makes the voters match, one step at
/// a time. A cluster whose controllers have never changed has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// Rises with each change.
    pub revision: u64,
    pub controllers: Addresses,
    /// The last to be removed. It votes until the leader has carried that out.
    pub departing: Option<(NodeId, Endpoint)>,
}

impl Roster {
    /// Every controller that may vote or lead.
    pub fn addresses(&self) -> Addresses {
        let mut addresses = Addresses::from_iter(self.departing.clone());
        addresses.extend(self.controllers.clone());
        addresses
    }
}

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
