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
        let message = format!(
            "Replication factor {replication_factor} cannot be reached: {registered} broker(s) are registered, and {active} active."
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

        let mut chosen = vec![ring[leader]];
        while chosen.len() < replication_factor {
            let cost = |broker: &Broker| {
                let in_rack = chosen
                    .iter()
                    .filter(|other| other.registration.rack == broker.registration.rack);
                (in_rack.count(), !broker.is_active())
            };
            let best = (0..others.len()).min_by_key(|&position| cost(others[position]));
            chosen.extend(best.map(|position| others.remove(position)));
        }
        chosen.iter().map(|broker| broker.registration.id).collect()
    };
    Ok((start..start + partitions).map(place_one).collect())
}

/// The first broker of each rack, then the second of each, and so on.
fn alternate_racks(image: &Image) -> Vec<&Broker> {
    let mut seen = BTreeMap::new();
    let mut ring: Vec<_> = image
        .brokers()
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
