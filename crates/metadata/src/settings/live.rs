//! Checks the settings that change while the cluster runs. Each check of one setting
//! returns the value to store.

use highwater_protocol::{ErrorCode, FeatureLevel, Refusal};
use highwater_security::quota::parse_address_counts;

use super::catalogue::{Key, Kind, Scope, Setting};
use super::lookup::suggestion;
use super::value::Value;
use super::{Settings, check_each, foreign, idle, keys, listener_settings};
use crate::{Configs, Image};

/// The longest value that every version of the protocol can show.
const VALUE_BYTES_MAX: usize = i16::MAX as usize;

pub fn check_topic_setting(name: &str, value: &str) -> Result<String, Refusal> {
    if let Some(setting) = Setting::named_for_topic(name)
        && let Some((_, kind)) = setting.topic
    {
        return check(setting, name, kind, value, ErrorCode::InvalidConfig);
    }

    let hint = match Setting::named(name).and_then(Setting::topic_name) {
        Some(meant) => format!(" (on a topic it is called {meant})"),
        None => suggestion(name, keys::catalogue().filter_map(Setting::topic_name)),
    };
    Err(invalid(format!("Unknown topic config name: {name}{hint}")))
}

/// Checks one cluster-wide default, under its broker-level name.
pub fn check_cluster_setting(name: &str, value: &str) -> Result<String, Refusal> {
    let is_live = |setting: &&Setting| setting.scope != Scope::File;
    let malformed = ErrorCode::InvalidRequest;
    let refuse = |message| Err(Refusal::new(ErrorCode::InvalidRequest, message));
    if name == keys::CONNECTIONS_MAX.name() && value.trim().parse() == Ok(0_u32) {
        return refuse(format!(
            "{name}=0 would let nobody in, not even to undo it."
        ));
    }
    if let Some(setting) = Setting::named_for_listener(name) {
        return match listener_settings::is_store(setting) {
            true => refuse(format!(
                "{name} is each broker's own: use --entity-name with a broker's id."
            )),
            false if is_live(&setting) => check(setting, name, setting.kind, value, malformed),
            false => refuse(format!(
                "{name} cannot change while the cluster runs: set it in each node's file."
            )),
        };
    }
    match Setting::named(name).or_else(|| idle::named(name)) {
        Some(setting) if listener_settings::is_store(setting) => refuse(format!(
            "{name} can change only for one listener of one broker, as listener.name.NAME.{name}."
        )),
        Some(setting) if is_live(&setting) => check(setting, name, setting.kind, value, malformed),
        Some(_) => {
            let coarse = keys::COARSE_TIMES.iter();
            let mut coarse = coarse.filter(|(coarse, ..)| coarse.name() == name);
            let advice = match coarse.next() {
                Some((_, _, fine)) => format!("set {}", fine.name()),
                None => "set it in each node's file".to_owned(),
            };
            let message = format!("{name} cannot change while the cluster runs: {advice}.");
            Err(Refusal::new(ErrorCode::InvalidRequest, message))
        }
        None if name.starts_with("config.providers") => refuse(format!(
            "{name} cannot change while the cluster runs: providers apply only to a node's file."
        )),
        None if foreign::is_known(name) => refuse(format!(
            "{name} cannot change while the cluster runs, and has no effect on Highwater."
        )),
        None => {
            let live = Setting::of_nodes().filter(is_live);
            let hint = match Setting::named_for_topic(name) {
                Some(setting) if setting.scope == Scope::Topic => " (only a topic has it)".into(),
                Some(setting) => format!(" (for the cluster it is called {})", setting.name),
                None => suggestion(name, live.map(|setting| setting.name)),
            };
            Err(invalid(format!(
                "{name} is not a cluster-wide setting of Highwater{hint}"
            )))
        }
    }
}

/// Checks one live setting of a single broker.
pub fn check_broker_setting(name: &str, value: &str) -> Result<String, Refusal> {
    let of_listener = Setting::named_for_listener(name);
    if let Some(store) = of_listener.filter(|it| listener_settings::is_store(it)) {
        return check(store, name, store.kind, value, ErrorCode::InvalidRequest);
    }
    // The controller applies these, and so no broker can have its own.
    let is_decided = [keys::MIN_ISR.name(), keys::UNCLEAN_ELECTION.name()].contains(&name);
    match Setting::named(name) {
        Some(setting)
            if is_decided || setting.scope == Scope::Cluster && setting.topic.is_none() =>
        {
            Err(invalid(format!(
                "{name} cannot change for one broker. Change the cluster's default (--entity-default) or the topic."
            )))
        }
        _ => check_cluster_setting(name, value),
    }
}

/// Refuses a live value that a node of the first release would pass over, while there may be one.
pub fn check_level(name: &str, is_of_one_broker: bool, level: FeatureLevel) -> Result<(), Refusal> {
    let is_new = Setting::named(name).is_none_or(|setting| {
        setting.is_live_from_level_1 || is_of_one_broker && setting.scope == Scope::Cluster
    });
    if !is_new || level > FeatureLevel::FIRST {
        return Ok(());
    }
    let message =
        format!("Changing {name} needs feature level 1. Raise it with: highwater upgrade");
    Err(Refusal::new(ErrorCode::UnsupportedVersion, message))
}

/// The topic settings that a broker of the first release takes to be at their defaults.
const HONOURED_FROM_LEVEL_1: &[Setting] = &[
    keys::COMPRESSION.setting(),
    keys::FLUSH_MS.setting(),
    keys::INFLATED_RECORD_BYTES_MAX.setting(),
    keys::INTERNAL_SEGMENT_BYTES.setting(),
    keys::SEGMENT_JITTER_MS.setting(),
];

/// Refuses the checked values, of a topic or of the cluster, that only some brokers might honour.
///
/// The code is not UNSUPPORTED_VERSION, after which Kafka Connect carries on without its topic.
pub fn check_honoured(configs: &Configs, level: FeatureLevel) -> Result<(), Refusal> {
    if level > FeatureLevel::FIRST {
        return Ok(());
    }
    check_each(configs, |name, value| {
        let (name, value) = (name.as_str(), value.as_str());
        let is_passed_over = |setting: &Setting| {
            (setting.name == name || setting.topic_name() == Some(name))
                && setting.default != Some(value)
        };
        match HONOURED_FROM_LEVEL_1.iter().any(is_passed_over) {
            true => Err(invalid(format!(
                "{name}={value} needs feature level 1. Raise it with: highwater upgrade"
            ))),
            false => Ok(()),
        }
    })
}

impl Settings {
    /// The broker's live value, else the cluster's, else that of its file, else the default.
    pub fn live<T: Value>(&self, key: &Key<T>, image: &Image) -> T {
        let live = first(key, &[image.broker_configs(self.node_id), image.configs()]);
        live.unwrap_or_else(|| self.get(key))
    }
}

/// Checks the settings that limit one another, as they apply to a topic.
pub fn check_pairs(topic: &Configs, cluster: &Configs, node: &Configs) -> Result<(), Refusal> {
    let least = keys::COMPACTION_LAG_MIN_MS.resolve(topic, cluster, node);
    let most = keys::COMPACTION_LAG_MAX_MS.resolve(topic, cluster, node);
    if least <= most {
        return Ok(());
    }
    Err(invalid(format!(
        "min.compaction.lag.ms ({least}) must not exceed max.compaction.lag.ms ({most})."
    )))
}

/// Refuses limits that would let nobody in, not even to undo them. The first place that has a
/// setting counts.
pub fn check_connection_limits(places: &[&Configs]) -> Result<(), Refusal> {
    let key = &keys::CONNECTIONS_PER_IP_MAX;
    let overrides = first(&keys::CONNECTIONS_PER_IP_OVERRIDES, places);
    let overrides = overrides.and_then(|list| parse_address_counts(&list));
    let lets_some_in = overrides.is_some_and(|counts| counts.values().any(|&count| count > 0));
    if first(key, places) != Some(0) || lets_some_in {
        return Ok(());
    }
    Err(invalid(format!(
        "{} can be 0 only if max.connections.per.ip.overrides lets some address in.",
        key.name()
    )))
}

pub(super) fn first<T: Value>(key: &Key<T>, places: &[&Configs]) -> Option<T> {
    places.iter().find_map(|configs| key.find(configs))
}

/// The default of a list setting, under either of its names. `None` if it is no list.
pub fn default_list(name: &str) -> Option<&'static str> {
    let setting = Setting::named_for_topic(name).or_else(|| Setting::named(name))?;
    let default = setting.default.unwrap_or_default();
    setting.kind.is_list().then_some(default)
}

/// Kafka refuses a `malformed` value with one code for a topic, and another for the cluster.
pub(super) fn check(
    setting: &Setting,
    name: &str,
    kind: Kind,
    value: &str,
    malformed: ErrorCode,
) -> Result<String, Refusal> {
    if value.len() > VALUE_BYTES_MAX {
        let message = format!("The value of {name} is longer than {VALUE_BYTES_MAX} bytes.");
        return Err(invalid(message));
    }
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
