//! Whether some brokers do much more than others.

use std::collections::BTreeMap;

use highwater_metadata::Image;
use highwater_metadata::history::with_commas;
use highwater_protocol::NodeId;

/// A smaller difference comes from placing a few topics at random.
const DIFFERENCE_MIN: u64 = 6;

/// Compares the active brokers' leaders. Replicas are compared only within a rack, since a rack
/// with fewer brokers must give each of them more, unless a broker has none at all.
pub(crate) fn describe(image: &Image, server_option: &str) -> Option<String> {
    let active = || image.brokers().filter(|broker| broker.is_active());
    let mut leaders = BTreeMap::from_iter(active().map(|it| (it.registration.id, 0)));
    let mut replicas = leaders.clone();
    for state in image.topics().flat_map(|topic| &topic.partitions) {
        for id in state.target() {
            replicas.entry(id).and_modify(|count| *count += 1);
        }
        if let Some(id) = state.leader {
            leaders.entry(id).and_modify(|count| *count += 1);
        }
    }

    let rack = |id: NodeId| image.broker(id).map(|broker| &broker.registration.rack);
    let of_replicas = replicas.iter().find_map(|(&least, &count)| {
        let comparable = replicas
            .iter()
            .filter(|(id, _)| count == 0 || rack(**id) == rack(least));
        contrast("holds", "replicas", comparable, (least, count))
    });
    let fewest = leaders.iter().min_by_key(|(_, count)| **count)?;
    let of_leaders = contrast(
        "leads",
        "partitions",
        leaders.iter(),
        (*fewest.0, *fewest.1),
    );
    let findings = Vec::from_iter(of_replicas.into_iter().chain(of_leaders));
    (!findings.is_empty()).then(|| {
        let findings = findings.join(" ");
        format!("{findings} To see how to even that out: highwater balance{server_option}")
    })
}

/// A sentence, if the busiest of `counts` has half as many again as the given broker.
fn contrast<'a>(
    verb: &str,
    noun: &str,
    counts: impl Iterator<Item = (&'a NodeId, &'a u64)>,
    (idle, fewest): (NodeId, u64),
) -> Option<String> {
    let (busy, &most) = counts.max_by_key(|(_, count)| **count)?;
    (most >= fewest + DIFFERENCE_MIN.max(fewest / 2)).then(|| {
        let (most, fewest) = (with_commas(most), with_commas(fewest));
        format!("Broker {busy} {verb} {most} {noun}, and broker {idle} {verb} {fewest}.")
    })
}
