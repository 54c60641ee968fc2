//! Places a new topic's replicas: on as many racks as possible, with leaders spread
//! evenly, and with each broker's successors spread over the others.

use std::collections::BTreeMap;

use highwater_metadata::{Broker, Image};
use highwater_protocol::{ErrorCode, NodeId, Refusal};

/// `start` is any random number.
pub(crate) fn place(
    image: &Image,
    partitions: usize,
    replication_factor: usize,
    start: usize,
) -> Result<Vec<Vec<NodeId>>, Refusal> {
    let ring = alternate_racks(image);
    let leaders: Vec<_> = (0..ring.len())
        .filter(|&position| ring[position].is_active())
        .collect();
    if replication_factor > ring.len() || leaders.is_empty() {
        let (registered, active) = (ring.len(), leaders.len());
        let leaving = match image.brokers().count() - registered {
            0 => String::new(),
            count => format!(", not counting {count} being decommissioned"),
        };
        let message = format!(
            "Replication factor {replication_factor} cannot be reached: {registered} broker(s) are registered, and {active} active{leaving}."
        );
        return Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message));
    }

    let place_one = |turn: usize| {
        let leader = leaders[turn % leaders.len()];
        let mut others: Vec<_> = (1..ring.len())
            .map(|step| ring[(leader + step) % ring.len()])
            .collect();
        let shift = turn / leaders.len() % others.len().max(1);
        others.rotate_left(shift);

        let chosen = spread_over_racks(
            vec![ring[leader]],
            others,
            replication_factor,
            |broker| &broker.registration.rack,
            |broker| !broker.is_active(),
        );
        chosen.iter().map(|broker| broker.registration.id).collect()
    };
    Ok((start..start + partitions).map(place_one).collect())
}

/// Adds `candidates` to `chosen` until there are `replication_factor`, or none is left.
///
/// Each is taken from a rack that has the fewest so far. Among those the lowest `cost` wins, and
/// then the earliest candidate.
pub fn spread_over_racks<Id: Copy, Rack: PartialEq, Cost: Ord>(
    mut chosen: Vec<Id>,
    mut candidates: Vec<Id>,
    replication_factor: usize,
    rack: impl Fn(Id) -> Rack,
    cost: impl Fn(Id) -> Cost,
) -> Vec<Id> {
    while chosen.len() < replication_factor {
        let best = candidates
            .iter()
            .enumerate()
            .min_by_key(|&(_, &candidate)| {
                let in_rack = chosen
                    .iter()
                    .filter(|&&other| rack(other) == rack(candidate));
                (in_rack.count(), cost(candidate))
            });
        let Some((position, _)) = best else { break };
        chosen.push(candidates.remove(position));
    }
    chosen
}

/// The first broker of each rack, then the second of each, and so on. Those that are being
/// decommissioned are left out.
fn alternate_racks(image: &Image) -> Vec<&Broker> {
    let mut seen = BTreeMap::new();
    let mut ring: Vec<_> = image
        .brokers()
        .filter(|broker| !image.moves().is_decommissioning(broker.registration.id))
        .map(|broker| {
            let rack = &broker.registration.rack;
            (
                *seen
                    .entry(rack)
                    .and_modify(|count| *count += 1)
                    .or_insert(0),
                rack,
                broker,
            )
        })
        .collect();
    ring.sort_by_key(|&(place_in_rack, rack, _)| (place_in_rack, rack));
    ring.into_iter().map(|(.., broker)| broker).collect()
}
