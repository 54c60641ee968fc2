//! The calls that order moves, and that tell how they and the brokers' disks stand.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_protocol::{Call, CallKey, NodeId, PartitionId, Refusal};
use serde::{Deserialize, Serialize};

use crate::control::{ControlCall, ControlError, Decided};
pub use crate::move_state::{
    Balance, Departure, Move, MoveRate, MoveRecord, Moves, declare_release,
};
use crate::survey::ClusterStatus;
use crate::{Extension, Image, Record, ReplayError};

/// What an operator asks of the controller. Each may be given again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    Decommission(NodeId),
    /// Also lets a broker that is already decommissioned register again.
    CancelDecommission(NodeId),
    Balance,
    CancelBalance,
}

/// From a command to a broker, which passes it on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GiveOrder {
    pub order: Order,
    /// Fixes the rate of all the controller's moves, until there are none left.
    pub bytes_per_second: Option<u64>,
}

impl Call for GiveOrder {
    const KEY: i16 = CallKey::GiveOrder as i16;
    type Reply = Result<(), Refusal>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OrderMoves(pub Vec<GiveOrder>);

impl Call for OrderMoves {
    const KEY: i16 = CallKey::OrderMoves as i16;
    type Reply = Result<Decided<()>, ControlError>;
}

impl ControlCall for OrderMoves {
    type Output = Decided<()>;
}

/// What one broker's disks hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The size of each replica, in the order of their ids.
    pub replicas: Vec<(PartitionId, u64)>,
    /// The total and the usable bytes of its file systems, if they tell.
    pub space: Option<(u64, u64)>,
}

impl Usage {
    pub fn new(mut replicas: Vec<(PartitionId, u64)>, space: Option<(u64, u64)>) -> Self {
        replicas.sort();
        Self { replicas, space }
    }

    pub fn bytes(&self) -> u64 {
        let sizes = self.replicas.iter().map(|&(_, bytes)| bytes);
        sizes.fold(0, u64::saturating_add)
    }

    pub fn bytes_of(&self, partition: PartitionId) -> Option<u64> {
        let position = (self.replicas).binary_search_by_key(&partition, |&(id, _)| id);
        Some(self.replicas[position.ok()?].1)
    }
}

/// Of each broker that told its own.
pub type Usages = BTreeMap<NodeId, Arc<Usage>>;

/// Asks one broker about another's disks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InspectUsage;

impl Call for InspectUsage {
    const KEY: i16 = CallKey::InspectUsage as i16;
    type Reply = Usage;
}

/// Brokers send it while the controller has moves to make, since it may be unable to ask them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportUsage {
    pub broker: NodeId,
    pub usage: Usage,
}

impl Call for ReportUsage {
    const KEY: i16 = CallKey::ReportUsage as i16;
    type Reply = Result<(), ControlError>;
}

impl ControlCall for ReportUsage {
    type Output = ();
}

/// Has a broker gather all that a plan is made from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SurveyBrokers;

impl Call for SurveyBrokers {
    const KEY: i16 = CallKey::SurveyBrokers as i16;
    type Reply = BrokerSurvey;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrokerSurvey {
    /// Without reports of replicas.
    pub cluster: ClusterStatus,
    pub moves: Vec<MoveRecord>,
    pub usages: Usages,
}

impl BrokerSurvey {
    /// The metadata that clients may see, and the controller's moves.
    pub fn image(&self) -> Result<Image, ReplayError> {
        let mut image = Image::restore(&self.cluster.metadata)?;
        for record in &self.moves {
            image.replay(&Record::Extension(Extension::Moves(record.clone())))?;
        }
        Ok(image)
    }
}

/// Asks the active controller how its moves stand. A broker passes it on for a command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DescribeMoves;

impl Call for DescribeMoves {
    const KEY: i16 = CallKey::DescribeMoves as i16;
    type Reply = Result<MovesStatus, ControlError>;
}

impl ControlCall for DescribeMoves {
    type Output = MovesStatus;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MovesStatus {
    pub departures: BTreeMap<NodeId, Departure>,
    pub balance: Balance,
    pub rate: Option<MoveRate>,
    /// The controller's own. An operator's reassignments are in the metadata alone.
    pub running: Vec<RunningMove>,
    /// The moves that are planned or running. Absent until the controller has a plan.
    pub moves_left: Option<u64>,
    pub bytes_left: u64,
    /// What holds moves up, each as a sentence that names no topic.
    pub obstacles: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunningMove {
    pub topic: Arc<str>,
    pub planned: Move,
    /// What its receivers have yet to copy, as of the brokers' last reports.
    pub bytes_left: u64,
}

impl Moves {
    /// What the metadata alone tells.
    pub fn status(&self) -> MovesStatus {
        MovesStatus {
            departures: self.departures().map(|(id, it)| (id, it.clone())).collect(),
            balance: self.balance(),
            rate: self.rate(),
            moves_left: (!self.is_busy()).then_some(0),
            ..MovesStatus::default()
        }
    }
}

impl Image {
    /// Whether `broker` is copying the partition for one of the controller's own moves.
    pub fn is_receiving(&self, partition: PartitionId, broker: NodeId) -> bool {
        self.moves().running_on(partition).is_some()
            && self
                .partition(partition)
                .is_some_and(|state| state.adding.contains(&broker) && !state.isr.contains(&broker))
    }
}
