//! The settings that a topic can override, and the cluster-wide defaults behind them.

use highwater_protocol::{ErrorCode, Refusal};

use super::catalogue::{Kind, Setting, suggestion};
use super::{foreign, keys};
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
}

impl TopicSettings {
    /// Takes each value from the topic, else the cluster, else the node, else the default.
    pub fn resolve(topic: &Configs, cluster: &Configs, node: &Configs) -> Self {
        let policies = keys::CLEANUP_POLICY.resolve(topic, cluster, node);
        let has_policy = |wanted| policies.iter().any(|policy| policy == wanted);
        Self {
            batch_bytes_max: keys::BATCH_BYTES_MAX.resolve(topic, cluster, node),
            segment_bytes: keys::SEGMENT_BYTES.resolve(topic, cluster, node),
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
        }
    }
}

/// Checks one setting of a topic, and returns the value to store.
pub fn check_topic_setting(name: &str, value: &str) -> Result<String, Refusal> {
    if let Some(
        setting @ Setting {
            topic: Some((_, kind)),
            ..
        },
    ) = Setting::named_for_topic(name)
    {
        return check(setting, name, *kind, value, ErrorCode::InvalidConfig);
    }
    if foreign::matches(foreign::LACKING_FOR_TOPICS, name) {
        return Err(invalid(format!(
            "Highwater does not support the topic setting {name} yet."
        )));
    }

    let hint = match Setting::named(name).and_then(Setting::topic_name) {
        Some(meant) => format!(" (on a topic it is called {meant})"),
        None => suggestion(name, keys::CATALOGUE.iter().filter_map(Setting::topic_name)),
    };
    Err(invalid(format!("Unknown topic config name: {name}{hint}")))
}

/// Checks one cluster-wide default, under its broker-level name, and returns the value to store.
pub fn check_cluster_setting(name: &str, value: &str) -> Result<String, Refusal> {
    match Setting::named(name) {
        Some(setting) if setting.topic.is_some() => check(
            setting,
            name,
            setting.kind,
            value,
            ErrorCode::InvalidRequest,
        ),
        Some(_) => Err(Refusal::new(
            ErrorCode::InvalidRequest,
            format!("{name} cannot change while the cluster runs: set it in each node's file."),
        )),
        None => {
            let dynamic = keys::CATALOGUE
                .iter()
                .filter(|setting| setting.topic.is_some());
            let hint = match Setting::named_for_topic(name) {
                Some(setting) => format!(" (for the cluster it is called {})", setting.name),
                None => suggestion(name, dynamic.map(|setting| setting.name)),
            };
            Err(invalid(format!(
                "{name} is not a cluster-wide setting of Highwater{hint}"
            )))
        }
    }
}

/// Whether items can be appended to and subtracted from the setting, under either of its names.
pub fn is_list(name: &str) -> bool {
    let setting = Setting::named_for_topic(name).or_else(|| Setting::named(name));
    setting.is_some_and(|setting| matches!(setting.kind, Kind::List | Kind::ListOf(_)))
}

/// Kafka refuses a `malformed` value with one code for a topic, and another for the cluster.
fn check(
    setting: &Setting,
    name: &str,
    kind: Kind,
    value: &str,
    malformed: ErrorCode,
) -> Result<String, Refusal> {
    let value = kind.normalise(value).map_err(|expected| {
        Refusal::new(
            malformed,
            format!("Invalid value {value} for configuration {name}: it must be {expected}."),
        )
    })?;
    match setting.shortfall_at(&value) {
        None => Ok(value),
        Some(shortfall) => Err(invalid(format!(
            "{name}={value} cannot be honoured: {}. The only value accepted is {}.",
            shortfall.reason(),
            setting.default.unwrap_or_default()
        ))),
    }
}

fn invalid(message: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidConfig, message)
}
