//! The moves that safety calls for: off the brokers that are leaving, and onto more racks.

use std::collections::{BTreeMap, BTreeSet};

use highwater_protocol::NodeId;

use crate::Stranded;
use crate::layout::Layout;

/// The largest partitions go first, so that the small ones can even out what those leave.
pub(crate) fn evacuate(layout: &mut Layout) -> BTreeMap<(NodeId, Stranded), u64> {
    let mut stranded = BTreeMap::new();
    for partition in (0..layout.partitions.len()).rev() {
        let mut has_moved = false;
        for place in 0..layout.partitions[partition].replicas.len() {
            let from = layout.partitions[partition].replicas[place];
            if !layout.brokers[from].is_leaving {
                continue;
            }
            match successor(layout, partition, from) {
                Ok(to) => {
                    layout.relocate(partition, from, to);
                    has_moved = true;
                }
                Err(cause) => {
                    *stranded
                        .entry((layout.brokers[from].id, cause))
                        .or_default() += 1
                }
            }
        }

        let found = &layout.partitions[partition];
        if has_moved && layout.brokers[found.original[0]].is_leaving {
            let cost = |&it: &usize| {
                let broker = &layout.brokers[it];
                let others = broker.load.leaders - u64::from(it == found.replicas[0]);
                (!broker.is_member, !broker.is_active, others)
            };
            if let Some(leader) = found.replicas.iter().copied().min_by_key(cost) {
                layout.prefer(partition, leader);
            }
        }
    }
    stranded
}

/// A rack is not given up because the broker that would keep it is down or full just now.
fn successor(layout: &Layout, partition: usize, from: usize) -> Result<usize, Stranded> {
    if layout.partitions[partition].is_reassigning {
        return Err(Stranded::Reassigning);
    }
    let crowd = |broker: usize| layout.neighbours(partition, from, layout.brokers[broker].rack);
    let others = (layout.members.iter().copied()).filter(|&it| !layout.holds(it, partition));
    let mut candidates = Vec::from_iter(others.map(|it| (crowd(it), it)));
    let &(least, _) = candidates.iter().min().ok_or(Stranded::TooFewBrokers)?;

    let tolerated = least.max(crowd(from));
    candidates.retain(|&(crowd, it)| crowd <= tolerated && layout.brokers[it].is_active);
    if candidates.is_empty() {
        return Err(Stranded::ReceiversDown);
    }
    candidates.retain(|&(_, it)| layout.has_room(it, partition));
    lightest(layout, candidates).ok_or(Stranded::NoRoom)
}

/// Of brokers that each come after the number of replicas that would share their rack.
fn lightest(
    layout: &Layout,
    candidates: impl IntoIterator<Item = (usize, usize)>,
) -> Option<usize> {
    let cost = |&(crowd, broker): &(usize, usize)| {
        let load = layout.brokers[broker].load;
        (crowd, load.replicas, load.bytes)
    };
    let best = candidates.into_iter().min_by_key(cost);
    best.map(|(_, broker)| broker)
}

/// Moves replicas out of the racks that hold more of a partition than they need to.
pub(crate) fn spread(layout: &mut Layout) {
    let racks = BTreeSet::from_iter(layout.members.iter().map(|&it| layout.brokers[it].rack));
    for partition in (0..layout.partitions.len()).rev() {
        while layout.is_movable(partition)
            && let Some((from, to)) = better_spread(layout, partition, &racks)
        {
            layout.relocate(partition, from, to);
        }
    }
}

fn better_spread(
    layout: &Layout,
    partition: usize,
    racks: &BTreeSet<usize>,
) -> Option<(usize, usize)> {
    let crowded = layout.partitions[partition].replicas.iter().map(|&it| {
        let broker = &layout.brokers[it];
        let crowd = layout.neighbours(partition, it, broker.rack);
        (crowd, broker.load.replicas, it)
    });
    let (worst, _, from) = crowded.max().filter(|&(crowd, ..)| crowd > 0)?;
    let crowd = |rack| layout.neighbours(partition, from, rack);
    racks.iter().find(|&&rack| crowd(rack) < worst)?;

    let candidates = (layout.members.iter())
        .map(|&it| (crowd(layout.brokers[it].rack), it))
        .filter(|&(crowd, it)| crowd < worst && layout.may_move(partition, from, it));
    Some((from, lightest(layout, candidates)?))
}
