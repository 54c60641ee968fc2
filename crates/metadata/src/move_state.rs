//! The moves that the controller makes by itself, to empty a broker or to balance the cluster.
//!
//! The metadata holds what is wanted and the moves that are under way. The plan is not stored:
//! whichever controller is active makes it anew.

use highwater_protocol::{DirectoryId, NodeId, PartitionId};
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::{Configs, ImageVersion, Registration};

/// The setting of a registration that holds the broker's release.
const RELEASE_SETTING: &str = "highwater.release";

/// Why a broker is to hold no replicas.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Departure {
    /// It gets nothing new, and is unregistered once it is empty.
    Decommissioning,
    /// It has been fenced for long, so its replicas are copied elsewhere until it is back.
    Gone,
    /// It was emptied and unregistered, and may not register again with these directories.
    Decommissioned(Vec<DirectoryId>),
}

impl Departure {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Decommissioning => "decommissioning",
            Self::Gone => "gone",
            Self::Decommissioned(_) => "decommissioned",
        }
    }
}

/// How the latest balance stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Balance {
    /// It is finished, or there has been none.
    #[default]
    Idle,
    /// It was asked for at this metadata version.
    Running(ImageVersion),
    Cancelled,
}

/// A change to one partition's replicas. The first of them is the preferred leader.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub partition: PartitionId,
    pub from: Vec<NodeId>,
    pub to: Vec<NodeId>,
    /// The size of one replica when the move was planned.
    pub bytes: u64,
    /// The broker that it empties. Without one, it is part of a balance.
    pub empties: Option<NodeId>,
}

impl Move {
    /// The brokers that have to copy the partition. None if only the leader changes.
    pub fn receivers(&self) -> impl Iterator<Item = NodeId> {
        let to = self.to.iter().copied();
        to.filter(|id| !self.from.contains(id))
    }

    pub fn copies(&self) -> u64 {
        self.receivers().count() as u64
    }
}

/// The most bytes per second that a broker sends, and receives, for the controller's moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveRate {
    /// An operator gave it, so it is never raised.
    Fixed(u64),
    /// The controller raises it if a move falls behind its partition's writes.
    Automatic(u64),
}

impl MoveRate {
    pub fn bytes_per_second(self) -> u64 {
        let (Self::Fixed(rate) | Self::Automatic(rate)) = self;
        rate
    }
}

/// Stored by position: add a variant at the end, and never change one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum MoveRecord {
    Departure(NodeId, Option<Departure>),
    /// Also forgets which partitions were spared.
    Balance(Balance),
    /// An operator has placed the partition, so the running balance leaves it alone.
    Spared(PartitionId),
    Started(Move),
    /// The move is complete, undone, or an operator's from now on.
    Ended(PartitionId),
    Rate(Option<MoveRate>),
}

/// What those records add up to. Cloning it is cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Moves {
    departures: OrdMap<NodeId, Departure>,
    balance: Balance,
    spared: OrdSet<PartitionId>,
    running: OrdMap<PartitionId, Move>,
    rate: Option<MoveRate>,
}

impl Moves {
    pub(crate) fn replay(&mut self, record: &MoveRecord) {
        match record {
            MoveRecord::Departure(id, Some(departure)) => {
                self.departures.insert(*id, departure.clone());
            }
            MoveRecord::Departure(id, None) => {
                self.departures.remove(id);
            }
            MoveRecord::Balance(balance) => (self.balance, self.spared) = (*balance, OrdSet::new()),
            MoveRecord::Spared(id) => {
                self.spared.insert(*id);
            }
            MoveRecord::Started(started) => {
                self.running.insert(started.partition, started.clone());
            }
            MoveRecord::Ended(id) => {
                self.running.remove(id);
            }
            MoveRecord::Rate(rate) => self.rate = *rate,
        }
    }

    /// The records that build it from nothing.
    pub fn records(&self) -> Vec<MoveRecord> {
        let departures = self.departures();
        let departures = departures.map(|(id, it)| MoveRecord::Departure(id, Some(it.clone())));
        let mut records = Vec::from_iter(departures);
        records
            .extend((self.balance != Balance::Idle).then_some(MoveRecord::Balance(self.balance)));
        records.extend(self.spared.iter().copied().map(MoveRecord::Spared));
        records.extend(self.running().cloned().map(MoveRecord::Started));
        records.extend(self.rate.map(|rate| MoveRecord::Rate(Some(rate))));
        records
    }

    pub fn departures(&self) -> impl Iterator<Item = (NodeId, &Departure)> {
        self.departures
            .iter()
            .map(|(id, departure)| (*id, departure))
    }

    pub fn departure(&self, id: NodeId) -> Option<&Departure> {
        self.departures.get(&id)
    }

    /// Whether the broker's replicas are being moved away.
    pub fn is_leaving(&self, id: NodeId) -> bool {
        matches!(
            self.departure(id),
            Some(Departure::Decommissioning | Departure::Gone)
        )
    }

    pub fn leaving(&self) -> impl Iterator<Item = NodeId> {
        let ids = self.departures.keys().copied();
        ids.filter(|&id| self.is_leaving(id))
    }

    pub fn is_decommissioning(&self, id: NodeId) -> bool {
        self.departure(id) == Some(&Departure::Decommissioning)
    }

    pub fn balance(&self) -> Balance {
        self.balance
    }

    pub fn is_balancing(&self) -> bool {
        matches!(self.balance, Balance::Running(_))
    }

    pub fn is_spared(&self, id: PartitionId) -> bool {
        self.spared.contains(&id)
    }

    /// The controller's own reassignments. Any other is an operator's.
    pub fn running(&self) -> impl Iterator<Item = &Move> {
        self.running.values()
    }

    pub fn running_on(&self, id: PartitionId) -> Option<&Move> {
        self.running.get(&id)
    }

    pub fn rate(&self) -> Option<MoveRate> {
        self.rate
    }

    /// Whether anything is wanted or under way.
    pub fn is_busy(&self) -> bool {
        self.is_balancing() || !self.running.is_empty() || self.leaving().next().is_some()
    }
}

/// Writes this release's version into the settings of a registration.
pub fn declare_release(settings: &mut Configs) {
    let version = env!("CARGO_PKG_VERSION");
    settings.insert(RELEASE_SETTING.to_owned(), version.to_owned());
}

impl Registration {
    /// The version of Highwater that the broker runs. The first release does not tell.
    pub fn release(&self) -> Option<&str> {
        self.settings.get(RELEASE_SETTING).map(String::as_str)
    }
}
