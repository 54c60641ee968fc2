//! Plans the moves that empty a broker or balance the cluster.
//!
//! The controller carries a plan out, and the commands show one first. Nothing here performs I/O,
//! reads a clock or draws lots, so the same metadata and sizes give the same plan.
//!
//! | Step | What it does |
//! |---|---|
//! | `racks` | replaces the replicas on brokers that are leaving, and spreads each partition over the racks |
//! | `replicas` | evens out how many replicas the brokers hold |
//! | `bytes` | swaps large replicas for small ones |
//! | `leaders` | evens out the preferred leaders, which copies nothing |
//!
//! No step undoes what an earlier one reached. A plan keeps each partition's replication factor,
//! and puts it on fewer racks only if the brokers that stay leave no choice.

mod bytes;
mod layout;
mod leaders;
mod level;
mod racks;
mod replicas;

use std::collections::BTreeMap;
use std::fmt;

use highwater_metadata::Image;
use highwater_metadata::history::count;
use highwater_metadata::moves::{Move, Usage, Usages};
use highwater_protocol::NodeId;

use layout::Layout;

/// Moves leave one part in this many of each broker's disks free.
const RESERVE_DIVISOR: u64 = 10;

/// Each includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Goal {
    /// No replica stays on a broker that is leaving.
    Evacuate,
    /// Racks, the counts of replicas and preferred leaders, and every preferred replica leads.
    /// These do not drift as clients write.
    EvenCounts,
    /// Bytes too.
    EvenEverything,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The most urgent first: those that empty a broker, by how few copies are in sync.
    pub moves: Vec<Move>,
    /// Each broker's load before and after. A running reassignment counts as complete in both.
    pub loads: BTreeMap<NodeId, [Load; 2]>,
    /// How many replicas of each leaving broker have nowhere to go for now, and why.
    pub stranded: BTreeMap<(NodeId, Stranded), u64>,
    /// How many partitions end up on fewer racks.
    pub on_fewer_racks: u64,
    /// The brokers that stay short of their share of the bytes for lack of free disk.
    pub short_of_room: Vec<NodeId>,
}

impl Plan {
    /// A sentence for each kind of stranded replica.
    pub fn obstacles(&self) -> impl Iterator<Item = String> {
        self.stranded.iter().map(|((id, cause), &replicas)| {
            format!(
                "{} cannot leave broker {id}: {cause}.",
                count(replicas, "replica")
            )
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load {
    pub replicas: u64,
    pub leaders: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Stranded {
    TooFewBrokers,
    ReceiversDown,
    NoRoom,
    Reassigning,
}

impl fmt::Display for Stranded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::TooFewBrokers => "every other broker already has a replica; add a broker",
            Self::ReceiversDown => "the brokers that could take over are down",
            Self::NoRoom => "the brokers that could take over have too little free disk",
            Self::Reassigning => "an operator's reassignment has to finish first",
        })
    }
}

/// The brokers that keep a balance waiting: those that are neither active nor leaving.
pub fn missing_brokers(image: &Image) -> Vec<NodeId> {
    let inactive = image.brokers().filter(|broker| !broker.is_active());
    let ids = inactive.map(|broker| broker.registration.id);
    ids.filter(|&id| !image.moves().is_leaving(id)).collect()
}

/// The bytes that moves may still bring to a broker.
pub fn room(usage: &Usage) -> u64 {
    usage.space.map_or(u64::MAX, |(total, usable)| {
        usable.saturating_sub(total / RESERVE_DIVISOR)
    })
}

/// While a broker is missing, the plan only evacuates.
pub fn plan(image: &Image, usages: &Usages, goal: Goal) -> Plan {
    let goal = match missing_brokers(image).is_empty() {
        true => goal,
        false => Goal::Evacuate,
    };
    let mut layout = Layout::new(image, usages);
    let stranded = racks::evacuate(&mut layout);
    let mut short_of_room = Vec::new();
    if goal >= Goal::EvenCounts {
        racks::spread(&mut layout);
        replicas::even_out(&mut layout);
        if goal == Goal::EvenEverything {
            bytes::even_out(&mut layout);
            short_of_room = bytes::short_of_room(&layout);
        }
        leaders::even_out(&mut layout);
    }
    Plan {
        stranded,
        short_of_room,
        ..layout.into_plan(goal >= Goal::EvenCounts)
    }
}
