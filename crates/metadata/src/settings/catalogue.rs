//! What the catalogue knows about one setting, and how a value is checked and read.

use std::marker::PhantomData;

use highwater_security::quota::parse_address_counts;

use super::ThrottledReplicas;
use super::value::{Value, items};
use crate::Configs;

/// The values that a setting takes. Numbers carry their least value.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Boolean,
    Short(i64),
    Int(i64),
    /// An int from the first to the second.
    Between(i64, i64),
    /// -1 for the default, or from 1 to 9.
    GzipLevel,
    Long(i64),
    /// From 0 to 1.
    Ratio,
    Text,
    /// Text that no message and no answer may show.
    Password,
    Choice(&'static [&'static str]),
    List,
    ListOf(&'static [&'static str]),
    /// `*`, or a list of `partition:broker`.
    Replicas,
    /// A list of `address:count`.
    AddressCounts,
}

impl Kind {
    /// Returns the one spelling of `value` that is stored, or what was expected instead.
    pub fn normalise(self, value: &str) -> Result<String, String> {
        let value = value.trim();
        match self {
            Self::Boolean => choose(value, &["true", "false"]).map(str::to_owned),
            Self::Short(least) => number(value, least, i16::MAX.into()),
            Self::Int(least) => number(value, least, i32::MAX.into()),
            Self::Between(least, most) => number(value, least, most),
            Self::GzipLevel => number(value, -1, -1)
                .or_else(|_| number(value, 1, 9))
                .map_err(|expected| format!("-1 or {expected}")),
            Self::Long(least) => number(value, least, i64::MAX),
            Self::Ratio => match value.parse::<f64>() {
                Ok(ratio) if (0.0..=1.0).contains(&ratio) => Ok(format!("{ratio:?}")),
                _ => Err("a number from 0 to 1".to_owned()),
            },
            Self::Text | Self::Password => Ok(value.to_owned()),
            Self::Choice(choices) => choose(value, choices).map(str::to_owned),
            Self::List => Ok(items(value).collect::<Vec<_>>().join(",")),
            Self::ListOf(choices) => {
                let mut chosen = Vec::new();
                for item in items(value) {
                    let item = choose(item, choices)?;
                    if !chosen.contains(&item) {
                        chosen.push(item);
                    }
                }
                Ok(chosen.join(","))
            }
            Self::AddressCounts => match parse_address_counts(value) {
                Some(_) => Self::List.normalise(value),
                None => Err("a list of IP:COUNT, without host names".to_owned()),
            },
            Self::Replicas => {
                let list = Self::List.normalise(value)?;
                let read = ThrottledReplicas::read(&list).map(|_| list);
                read.ok_or_else(|| "* or a list of PARTITION:BROKER".to_owned())
            }
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::List | Self::ListOf(_) | Self::Replicas)
    }
}

fn choose(value: &str, choices: &[&'static str]) -> Result<&'static str, String> {
    let chosen = choices
        .iter()
        .find(|choice| choice.eq_ignore_ascii_case(value));
    chosen.copied().ok_or_else(|| choices.join(" or "))
}

fn number(value: &str, least: i64, most: i64) -> Result<String, String> {
    match value.parse::<i64>() {
        Ok(number) if (least..=most).contains(&number) => Ok(number.to_string()),
        _ => Err(format!("a whole number from {least} to {most}")),
    }
}

/// What a node does when its file asks for something that Highwater does not do.
#[derive(Clone, Copy, Debug)]
pub(super) enum Shortfall {
    /// No data is at risk, so the node starts and says what happens instead.
    Warn(&'static str),
    /// The user counts on durability or protection, so the node does not start.
    Stop(&'static str),
}

impl Shortfall {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Warn(reason) | Self::Stop(reason) => reason,
        }
    }
}

/// Where a setting can be set, apart from on a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    /// In a node's file.
    File,
    /// There, and for the whole cluster while it runs.
    Cluster,
    /// In both those places, and for one running broker.
    Broker,
    /// Nowhere else.
    Topic,
}

/// One entry of the catalogue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Setting {
    /// The name in a node's file.
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub description: &'static str,
    pub scope: Scope,
    /// The name and values under which a topic overrides it, if one can.
    pub topic: Option<(&'static str, Kind)>,
    /// Present when the default is the only value that Highwater honours.
    pub shortfall: Option<Shortfall>,
    /// Whether `listener.name.<listener>.` may come before its name.
    pub is_per_listener: bool,
    /// Whether the first release reads it only from a file, and would pass over a live value.
    pub is_live_from_level_1: bool,
}

impl Setting {
    pub const fn new(name: &'static str, kind: Kind, description: &'static str) -> Self {
        Self {
            name,
            kind,
            default: None,
            description,
            scope: Scope::File,
            topic: None,
            shortfall: None,
            is_per_listener: false,
            is_live_from_level_1: false,
        }
    }

    pub const fn default(mut self, value: &'static str) -> Self {
        self.default = Some(value);
        self
    }

    pub const fn topic(self, name: &'static str) -> Self {
        self.topic_within(name, self.kind)
    }

    pub const fn topic_within(mut self, name: &'static str, kind: Kind) -> Self {
        self.topic = Some((name, kind));
        self.scope = Scope::Cluster;
        self
    }

    pub const fn topic_only(self) -> Self {
        let mut setting = self.topic(self.name);
        setting.scope = Scope::Topic;
        setting
    }

    pub const fn cluster_wide(mut self) -> Self {
        self.scope = Scope::Cluster;
        self
    }

    pub const fn per_broker(mut self) -> Self {
        self.scope = Scope::Broker;
        self
    }

    pub const fn per_broker_from_level_1(mut self) -> Self {
        self.is_live_from_level_1 = true;
        self.per_broker()
    }

    pub const fn per_listener(mut self) -> Self {
        self.is_per_listener = true;
        self
    }

    pub const fn default_only(mut self, shortfall: Shortfall) -> Self {
        self.shortfall = Some(shortfall);
        self
    }

    pub fn topic_name(&self) -> Option<&'static str> {
        self.topic.map(|(name, _)| name)
    }

    /// Why a normalised value cannot be honoured, if it cannot.
    pub fn shortfall_at(&self, value: &str) -> Option<Shortfall> {
        self.shortfall.filter(|_| self.default != Some(value))
    }
}

/// Reads one setting as a `T`.
#[derive(Debug)]
pub struct Key<T> {
    setting: Setting,
    value: PhantomData<fn() -> T>,
}

impl<T: Value> Key<T> {
    pub(super) const fn new(setting: Setting) -> Self {
        Self {
            setting,
            value: PhantomData,
        }
    }

    pub(super) const fn setting(&self) -> Setting {
        self.setting
    }

    /// The name in a node's file and among the cluster's defaults.
    pub const fn name(&self) -> &'static str {
        self.setting.name
    }

    /// The value, if `configs` sets it.
    pub fn find(&self, configs: &Configs) -> Option<T> {
        T::read(configs.get(self.name())?)
    }

    /// The value in `configs`, or else the default.
    pub fn get(&self, configs: &Configs) -> T {
        let default = || T::read(self.setting.default?);
        self.find(configs).or_else(default).unwrap_or_default()
    }

    /// The topic's own value, or else the cluster's, the node's or the default.
    pub(super) fn resolve(&self, topic: &Configs, cluster: &Configs, node: &Configs) -> T {
        let own = self.setting.topic_name().and_then(|name| topic.get(name));
        own.and_then(|value| T::read(value))
            .or_else(|| self.find(cluster))
            .unwrap_or_else(|| self.get(node))
    }
}
