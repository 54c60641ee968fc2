//! The cluster of one node that runs when nothing says what a node should be.

use super::source::Entry;
use super::value::items;
use super::{SettingsError, keys};

const DEFAULTS: &[(&str, &str)] = &[
    (keys::ROLES.name(), "broker,controller"),
    (keys::NODE_ID.name(), "1"),
    (
        keys::LISTENERS.name(),
        "PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093",
    ),
    (keys::CONTROLLER_LISTENERS.name(), "CONTROLLER"),
    (keys::LOG_DIR.name(), "highwater-data/standalone"),
    (keys::NUM_PARTITIONS.name(), "3"),
    (keys::OFFSETS_REPLICATION_FACTOR.name(), "1"),
    (keys::TRANSACTIONS_REPLICATION_FACTOR.name(), "1"),
    (keys::TRANSACTIONS_MIN_ISR.name(), "1"),
];

/// Above 1, each of these speaks of other nodes.
const COUNTS: [&str; 7] = [
    keys::NODE_ID.name(),
    keys::BROKER_ID.name(),
    keys::DEFAULT_REPLICATION_FACTOR.name(),
    keys::OFFSETS_REPLICATION_FACTOR.name(),
    keys::TRANSACTIONS_REPLICATION_FACTOR.name(),
    keys::TRANSACTIONS_MIN_ISR.name(),
    keys::MIN_ISR.name(),
];

/// A name that is nearly one of these was meant to make the node part of a cluster.
const OF_A_CLUSTER: [&str; 3] = [
    keys::ROLES.name(),
    keys::VOTERS.name(),
    keys::BOOTSTRAP_SERVERS.name(),
];

/// A container's published port cannot reach its localhost.
const IN_A_CONTAINER: &[(&str, &str)] = &[
    (
        keys::LISTENERS.name(),
        "PLAINTEXT://:9092,CONTROLLER://localhost:9093",
    ),
    (
        keys::ADVERTISED_LISTENERS.name(),
        "PLAINTEXT://localhost:9092",
    ),
];

pub(super) fn defaults(is_in_container: bool, variables: &[Entry]) -> Vec<Entry> {
    // Whoever asks for protection must not get an open port on every interface in its place.
    let is_of_listeners = |entry: &Entry| {
        let signs = [
            "listeners",
            "listener.",
            "ssl.",
            "sasl.",
            "authorizer.",
            "java.security.",
        ];
        signs.iter().any(|sign| entry.name.starts_with(sign))
    };
    let is_published = is_in_container && !variables.iter().any(is_of_listeners);
    let more = IN_A_CONTAINER.iter().filter(|_| is_published);
    let entry = |(name, value): &(&str, &str)| Entry::new((*name).to_owned(), value, None);
    DEFAULTS.iter().chain(more).map(entry).collect()
}

/// Several nodes that each fell back would be several clusters, with the clients' data split
/// between them. So any sign of other nodes stops the start.
pub(super) fn check(entries: &[Entry]) -> Result<(), SettingsError> {
    let written = entries
        .iter()
        .filter(|it| it.place.is_some() && !it.value.is_empty());
    for entry in written {
        let cause = if entry.name == "zookeeper.connect" {
            "Highwater does not use ZooKeeper"
        } else if counts_other_nodes(entry) || names_other_nodes(entry) {
            "this suggests a cluster of several nodes, so the node will not run as a cluster of one"
        } else {
            continue;
        };
        let advice = "set KAFKA_PROCESS_ROLES, KAFKA_NODE_ID and KAFKA_CONTROLLER_QUORUM_VOTERS";
        return Err(SettingsError::new(
            entry.place.clone(),
            &format!("{cause}; {advice}"),
        ));
    }
    Ok(())
}

pub(super) fn counts_other_nodes(Entry { name, value, .. }: &Entry) -> bool {
    COUNTS.contains(&name.as_str()) && value.parse().is_ok_and(|count: i64| count > 1)
}

fn names_other_nodes(Entry { name, value, .. }: &Entry) -> bool {
    if name == keys::VOTERS.name() {
        return items(value).count() > 1;
    }
    let is_like =
        |meant: &&str| name.ends_with(meant) || strsim::damerau_levenshtein(name, meant) <= 2;
    OF_A_CLUSTER.iter().any(is_like)
}
