//! The metrics of a broker's topics, disks, errors, connections and rebalances.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_broker::{Monitor, StorageMetrics, TopicTraffic};
use highwater_protocol::ErrorCode;
use highwater_protocol::messages::ApiKey;
use prometheus_client::metrics::counter::ConstCounter;

use super::Metrics;
use crate::client::error_name;

/// The refusals of a write that neither the producer nor a change of leader is to blame for.
const WRITE_FAILURES: [ErrorCode; 4] = [
    ErrorCode::NotEnoughReplicas,
    ErrorCode::RequestTimedOut,
    ErrorCode::KafkaStorageError,
    ErrorCode::UnknownServerError,
];

impl Metrics {
    /// Those that no disk can hold up.
    pub(super) fn activity(&mut self, broker: &Monitor) {
        self.traffic(&broker.topic_traffic());
        self.errors(&broker.errors());
        let connections = broker.connections().into_iter();
        self.sums(
            "connections",
            "Open connections, of clients and of other nodes",
            ["listener"],
            connections.map(|(listener, open)| ([listener], open as i64)),
        );
        let rebalances = broker.rebalances().into_iter();
        self.totals(
            "rebalances",
            "Rebalances of the groups that this broker coordinates, by what started them",
            ["cause"],
            rebalances.map(|(cause, count)| ([cause.name().to_owned()], count)),
        );
    }

    fn traffic(&mut self, topics: &[TopicTraffic]) {
        let each = |total: fn(&TopicTraffic) -> u64| {
            (topics.iter()).map(move |it| ([it.topic.to_string()], total(it)))
        };
        self.totals(
            "topic_produced_bytes",
            "Bytes that this broker has appended as a leader",
            ["topic"],
            each(|it| it.bytes_in),
        );
        self.totals(
            "topic_produced_records",
            "Records that this broker has appended as a leader",
            ["topic"],
            each(|it| it.records_in),
        );
        self.totals(
            "topic_fetched_bytes",
            "Bytes of records that this broker has sent to consumers",
            ["topic"],
            each(|it| it.bytes_out),
        );
    }

    fn errors(&mut self, errors: &[(ApiKey, ErrorCode, u64)]) {
        let labelled = (errors.iter())
            .map(|&(api, error, count)| ([format!("{api:?}"), error_name(error)], count));
        self.totals(
            "request_errors",
            "Errors in responses, one for each partition or other item",
            ["api", "error"],
            labelled,
        );
        let failed = (errors.iter())
            .filter(|(api, error, _)| *api == ApiKey::Produce && WRITE_FAILURES.contains(error));
        self.0.register(
            "failed_writes",
            "Batches that failed for want of replicas or of a disk",
            ConstCounter::new(failed.map(|(_, _, count)| count).sum::<u64>()),
        );
    }

    pub(super) fn storage(&mut self, of: &StorageMetrics) {
        let by_topic = |bytes: &BTreeMap<Arc<str>, u64>| {
            let each = bytes.iter();
            Vec::from_iter(each.map(|(topic, &bytes)| ([topic.to_string()], bytes as i64)))
        };
        self.sums(
            "topic_size_bytes",
            "The size of this broker's replicas",
            ["topic"],
            by_topic(&of.sizes),
        );
        self.sums(
            "compaction_backlog_bytes",
            "Bytes in closed segments of this broker's replicas that have yet to be compacted",
            ["topic"],
            by_topic(&of.uncompacted),
        );
        let directories = || of.directories.iter();
        self.sums(
            "log_directory_size_bytes",
            "The size of the file system that holds a log directory",
            ["directory"],
            directories().map(|(path, total, _)| ([path.clone()], *total as i64)),
        );
        self.sums(
            "log_directory_free_bytes",
            "The space that the broker can still use there",
            ["directory"],
            directories().map(|(path, _, usable)| ([path.clone()], *usable as i64)),
        );
    }

    pub(super) fn group_rebalances(&mut self, counts: Vec<(String, u64)>) {
        self.totals(
            "group_rebalances",
            "Rebalances of a group, since this broker has coordinated it",
            ["group"],
            counts.into_iter().map(|(group, count)| ([group], count)),
        );
    }
}
