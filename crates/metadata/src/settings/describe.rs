//! Answers DescribeConfigs: each setting's value, and where that value came from.

use highwater_protocol::NodeId;

use super::catalogue::{Kind, Scope, Setting};
use super::idle;
use super::keys::{COARSE_TIMES, MIN_ISR, catalogue};
use crate::{Configs, Image};

const SOURCE_TOPIC: i8 = 1;
pub(super) const SOURCE_BROKER: i8 = 2;
pub(super) const SOURCE_CLUSTER: i8 = 3;
pub(super) const SOURCE_NODE: i8 = 4;
const SOURCE_DEFAULT: i8 = 5;

const TYPE_BOOLEAN: i8 = 1;
const TYPE_STRING: i8 = 2;
const TYPE_INT: i8 = 3;
const TYPE_SHORT: i8 = 4;
const TYPE_LONG: i8 = 5;
const TYPE_DOUBLE: i8 = 6;
const TYPE_LIST: i8 = 7;
const TYPE_PASSWORD: i8 = 9;

/// A name, its value and that value's source.
pub(super) type Synonym = (&'static str, String, i8);

/// One setting in a DescribeConfigs answer, with Kafka's numbers for source and type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub name: &'static str,
    pub value: Option<String>,
    pub source: i8,
    pub read_only: bool,
    pub kind: i8,
    pub documentation: &'static str,
    /// Every place that sets it, the one that wins first.
    pub synonyms: Vec<Synonym>,
}

impl Described {
    /// Whether it is a password or a key, whose values are left out.
    pub fn is_sensitive(&self) -> bool {
        self.kind == TYPE_PASSWORD
    }
}

/// Every setting of a topic.
pub fn describe_topic(topic: &Configs, cluster: &Configs, node: &Configs) -> Vec<Described> {
    let describe = |setting: &Setting| {
        // As in Kafka, an internal setting shows only once it is set.
        let is_shown = |name: &&str| !name.starts_with("internal.") || topic.contains_key(*name);
        let name = setting.topic_name().filter(is_shown)?;
        let own = synonym(name, topic, SOURCE_TOPIC).into_iter();
        let places = own.chain(inherited(setting, cluster, node));
        let mut described = described(setting, name, places);
        match setting.scope {
            // Its default is not that of any broker setting.
            Scope::Topic => described
                .synonyms
                .retain(|&(.., source)| source == SOURCE_TOPIC),
            _ => restore_units(&mut described.synonyms, node),
        }
        Some(described)
    };
    catalogue().filter_map(describe).collect()
}

/// As [`describe_topic`], on a broker whose own live settings outrank the cluster's.
pub fn describe_topic_on(
    broker: NodeId,
    topic: &Configs,
    image: &Image,
    node: &Configs,
) -> Vec<Described> {
    let mut all = describe_topic(topic, image.configs(), node);
    for described in &mut all {
        let setting = Setting::named_for_topic(described.name);
        let own =
            setting.and_then(|it| synonym(it.name, image.broker_configs(broker), SOURCE_BROKER));
        let Some(own) = own else { continue };
        let is_overridden = described.source == SOURCE_TOPIC;
        if !is_overridden {
            (described.value, described.source) = (Some(own.1.clone()), SOURCE_BROKER);
        }
        described.synonyms.insert(usize::from(is_overridden), own);
    }
    all
}

/// Every setting of the broker whose live settings are `broker`, and whose file is `node`.
pub fn describe_broker(broker: &Configs, cluster: &Configs, node: &Configs) -> Vec<Described> {
    let describe = |setting: &Setting| {
        let own = synonym(setting.name, broker, SOURCE_BROKER).into_iter();
        let places = own.chain(inherited(setting, cluster, node));
        let mut described = described(setting, setting.name, places);
        restore_units(&mut described.synonyms, node);
        described
    };
    let is_set = |it: &&Setting| broker.contains_key(it.name) || cluster.contains_key(it.name);
    let all = Setting::of_nodes().chain(idle::SETTINGS.iter().filter(is_set));
    all.map(describe).collect()
}

/// The cluster-wide defaults that are set.
pub fn describe_cluster(cluster: &Configs) -> Vec<Described> {
    let describe = |setting: &Setting| {
        let set = synonym(setting.name, cluster, SOURCE_CLUSTER)?;
        Some(described(setting, setting.name, [set]))
    };
    let all = Setting::of_nodes().chain(idle::SETTINGS);
    all.filter_map(describe).collect()
}

pub(super) fn synonym(name: &'static str, configs: &Configs, source: i8) -> Option<Synonym> {
    Some((name, configs.get(name)?.clone(), source))
}

pub(super) fn inherited(
    setting: &Setting,
    cluster: &Configs,
    node: &Configs,
) -> impl Iterator<Item = Synonym> {
    let name = setting.name;
    let from_cluster = synonym(name, cluster, SOURCE_CLUSTER);
    // A file only seeds the minimum ISR, so its value may not be the one in force.
    let from_node = synonym(name, node, SOURCE_NODE).filter(|_| name != MIN_ISR.name());
    let default = setting
        .default
        .map(|value| (name, value.to_owned(), SOURCE_DEFAULT));
    [from_cluster, from_node, default].into_iter().flatten()
}

/// Shows a time that comes from a file or a default under the name and unit that it has there.
fn restore_units(synonyms: &mut [Synonym], node: &Configs) {
    let no_file = Configs::new();
    for (name, value, source) in synonyms {
        for (coarse, unit_ms, fine) in COARSE_TIMES {
            let count = match *source {
                SOURCE_NODE => coarse.find(node),
                SOURCE_DEFAULT => Some(coarse.get(&no_file)),
                _ => None,
            };
            if let Some(count) = count
                && *name == fine.name()
                && value.parse() == Ok((count * unit_ms).max(-1))
            {
                (*name, *value) = (coarse.name(), count.to_string());
            }
        }
    }
}

pub(super) fn described(
    setting: &Setting,
    name: &'static str,
    synonyms: impl IntoIterator<Item = Synonym>,
) -> Described {
    let mut synonyms = Vec::from_iter(synonyms);
    let is_shown = !matches!(setting.kind, Kind::Password);
    if !is_shown {
        synonyms.iter_mut().for_each(|(_, value, _)| value.clear());
    }
    let winner = synonyms.first();
    Described {
        name,
        value: (winner.filter(|_| is_shown)).map(|(_, value, _)| value.clone()),
        source: winner.map_or(SOURCE_DEFAULT, |(_, _, source)| *source),
        read_only: setting.scope == Scope::File,
        kind: match setting.kind {
            Kind::Boolean => TYPE_BOOLEAN,
            Kind::Text | Kind::Choice(_) | Kind::AddressCounts => TYPE_STRING,
            Kind::Password => TYPE_PASSWORD,
            Kind::Int(_) | Kind::Between(..) | Kind::GzipLevel => TYPE_INT,
            Kind::Short(_) => TYPE_SHORT,
            Kind::Long(_) => TYPE_LONG,
            Kind::Ratio => TYPE_DOUBLE,
            Kind::List | Kind::ListOf(_) | Kind::Replicas => TYPE_LIST,
        },
        documentation: setting.description,
        synonyms,
    }
}
