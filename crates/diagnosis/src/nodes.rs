//! How the controllers and the brokers stand.

use highwater_metadata::condition::Conditions;
use highwater_metadata::history::count;
use highwater_metadata::survey::ClusterStatus;
use highwater_metadata::{BrokerState, Image};
use highwater_protocol::NodeId;
use serde::Serialize;

use crate::disks::{self, DiskState};
use crate::words::{name_nodes, named};

named! {
    /// A controller's part in the quorum, best first.
    ControllerStatus {
        Active = "active",
        Following = "following",
        /// It answers, but lacks entries or the active controller does not hear it.
        Behind = "behind",
        /// It answers, and no controller is active.
        Waiting = "waiting",
        Unreachable = "unreachable",
    }
}

named! {
    /// Whether a broker serves.
    BrokerStatus {
        Active = "active",
        Draining = "draining",
        Fenced = "fenced",
        /// It does not answer, and is not yet fenced.
        Unreachable = "unreachable",
    }
}

/// One voter of the metadata quorum.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Controller {
    pub id: NodeId,
    pub state: ControllerStatus,
}

/// The controllers together, and how many of them can be spared.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Quorum {
    pub active: Option<NodeId>,
    pub is_whole: bool,
    pub controllers: Vec<Controller>,
    pub verdict: String,
}

impl Quorum {
    pub(crate) fn new(cluster: &ClusterStatus) -> Self {
        let status = cluster.active.as_ref().map(|active| &active.quorum);
        let controllers = cluster.controllers.iter().map(|(&id, &answers)| {
            let state = match status {
                _ if !answers => ControllerStatus::Unreachable,
                None => ControllerStatus::Waiting,
                Some(status) if status.leader == id => ControllerStatus::Active,
                Some(status) if status.is_in_step(id) => ControllerStatus::Following,
                Some(_) => ControllerStatus::Behind,
            };
            Controller { id, state }
        });
        let mut quorum = Self {
            active: status.map(|status| status.leader),
            is_whole: false,
            controllers: controllers.collect(),
            verdict: String::new(),
        };
        quorum.is_whole = quorum.in_step_without(&[]) == quorum.controllers.len();
        quorum.verdict = quorum.describe();
        quorum
    }

    pub(crate) fn has_voter(&self, id: NodeId) -> bool {
        self.controllers
            .iter()
            .any(|controller| controller.id == id)
    }

    pub(crate) fn majority(&self) -> usize {
        self.controllers.len() / 2 + 1
    }

    /// How many controllers can be counted on once these nodes are gone.
    pub(crate) fn in_step_without(&self, gone: &[NodeId]) -> usize {
        let staying = self
            .controllers
            .iter()
            .filter(|controller| !gone.contains(&controller.id));
        staying
            .filter(|controller| controller.state <= ControllerStatus::Following)
            .count()
    }

    pub(crate) fn survives(&self, gone: &[NodeId]) -> bool {
        self.in_step_without(gone) >= self.majority()
    }

    fn describe(&self) -> String {
        let (voters, majority) = (self.controllers.len(), self.majority());
        let mut text = match self.active {
            Some(active) => match self.in_step_without(&[]).saturating_sub(majority) {
                0 => format!(
                    "Controller {active} is active, and the quorum can spare no controller."
                ),
                spare => format!(
                    "Controller {active} is active, and the quorum can spare {}.",
                    count(spare as u64, "controller")
                ),
            },
            None => format!(
                "No controller is active as far as this node can tell. A quorum takes {majority} of {voters}."
            ),
        };
        for state in [ControllerStatus::Behind, ControllerStatus::Unreachable] {
            let alike = self
                .controllers
                .iter()
                .filter(|controller| controller.state == state);
            let ids: Vec<_> = alike.map(|controller| controller.id).collect();
            if !ids.is_empty() {
                let verb = if ids.len() == 1 { "is" } else { "are" };
                text += &format!(" {} {verb} {state}.", name_nodes("Controller", &ids, "and"));
            }
        }
        text
    }
}

/// One registered broker, and its disks.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Broker {
    pub id: NodeId,
    pub state: BrokerStatus,
    pub rack: Option<String>,
    pub disk: DiskState,
    pub disk_problem: Option<String>,
    /// A disk can be full before any write has failed.
    #[serde(skip)]
    is_unwritable: bool,
}

impl Broker {
    pub(crate) fn all(
        cluster: &ClusterStatus,
        conditions: &Conditions,
        image: &Image,
    ) -> Vec<Self> {
        let brokers = image.brokers().map(|broker| {
            let id = broker.registration.id;
            let state = match broker.state {
                BrokerState::Fenced => BrokerStatus::Fenced,
                _ if !cluster.replicas.contains_key(&id) => BrokerStatus::Unreachable,
                BrokerState::Draining => BrokerStatus::Draining,
                BrokerState::Active => BrokerStatus::Active,
            };
            let condition = conditions.get(&id);
            Self {
                id,
                state,
                rack: broker.registration.rack.clone(),
                disk: DiskState::of(condition),
                disk_problem: condition.and_then(|condition| disks::problem(id, condition)),
                is_unwritable: condition
                    .is_some_and(|condition| condition.cannot_write || condition.is_disk_hung),
            }
        });
        brokers.collect()
    }
}

pub(crate) fn unwritable(brokers: &[Broker]) -> Vec<NodeId> {
    let unwritable = brokers.iter().filter(|broker| broker.is_unwritable);
    unwritable.map(|broker| broker.id).collect()
}

pub(crate) fn silent(brokers: &[Broker]) -> Vec<NodeId> {
    let silent = brokers
        .iter()
        .filter(|broker| broker.state == BrokerStatus::Unreachable);
    silent.map(|broker| broker.id).collect()
}
