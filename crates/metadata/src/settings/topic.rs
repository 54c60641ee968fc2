//! The settings that a topic can override, and the cluster-wide defaults behind them.

use super::{ThrottledReplicas, keys};
use crate::Configs;

/// What applies to one topic on one node. The minimum ISR is not here: it must not vary
/// between nodes, so it comes from [`Image::min_isr`](crate::Image::min_isr).
#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub batch_bytes_max: usize,
    pub segment_bytes: u64,
    pub index_interval_bytes: u64,
    pub uses_log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub flush_messages: i64,
    pub segment_ms: i64,
    /// Whether `cleanup.policy` includes `delete`, without which retention does not apply.
    pub deletes: bool,
    /// `None` keeps records for ever.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub compacts: bool,
    pub tombstone_retention_ms: i64,
    pub compaction_lag_min_ms: i64,
    pub compaction_lag_max_ms: i64,
    pub dirty_ratio_min: f64,
    pub leader_throttled: ThrottledReplicas,
    pub follower_throttled: ThrottledReplicas,
}

impl TopicSettings {
    /// Takes each value from the topic, else the cluster, else the node, else the default.
    pub fn resolve(topic: &Configs, cluster: &Configs, node: &Configs) -> Self {
        let policies = keys::CLEANUP_POLICY.resolve(topic, cluster, node);
        let has_policy = |wanted| policies.iter().any(|policy| policy == wanted);
        Self {
            batch_bytes_max: keys::BATCH_BYTES_MAX.resolve(topic, cluster, node),
            segment_bytes: (keys::INTERNAL_SEGMENT_BYTES.find(topic))
                .unwrap_or_else(|| keys::SEGMENT_BYTES.resolve(topic, cluster, node)),
            index_interval_bytes: keys::INDEX_INTERVAL_BYTES.resolve(topic, cluster, node),
            uses_log_append_time: keys::TIMESTAMP_TYPE.resolve(topic, cluster, node)
                == "LogAppendTime",
            timestamp_before_max_ms: keys::TIMESTAMP_BEFORE_MAX_MS.resolve(topic, cluster, node),
            timestamp_after_max_ms: keys::TIMESTAMP_AFTER_MAX_MS.resolve(topic, cluster, node),
            flush_messages: keys::FLUSH_MESSAGES.resolve(topic, cluster, node),
            segment_ms: keys::SEGMENT_MS.resolve(topic, cluster, node),
            deletes: has_policy("delete"),
            retention_ms: Some(keys::RETENTION_MS.resolve(topic, cluster, node))
                .filter(|&ms| ms >= 0),
            retention_bytes: u64::try_from(keys::RETENTION_BYTES.resolve(topic, cluster, node))
                .ok(),
            compacts: has_policy("compact"),
            tombstone_retention_ms: keys::TOMBSTONE_RETENTION_MS.resolve(topic, cluster, node),
            compaction_lag_min_ms: keys::COMPACTION_LAG_MIN_MS.resolve(topic, cluster, node),
            compaction_lag_max_ms: keys::COMPACTION_LAG_MAX_MS.resolve(topic, cluster, node),
            dirty_ratio_min: keys::DIRTY_RATIO_MIN.resolve(topic, cluster, node),
            leader_throttled: keys::LEADER_THROTTLED.resolve(topic, cluster, node),
            follower_throttled: keys::FOLLOWER_THROTTLED.resolve(topic, cluster, node),
        }
    }
}
