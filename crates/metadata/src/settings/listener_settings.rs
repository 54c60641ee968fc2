//! The `listener.name.*` settings of a running broker, some of which are secrets.

use std::collections::BTreeSet;

use super::catalogue::{Kind, Scope, Setting};
use super::describe::{Described, SOURCE_BROKER, SOURCE_CLUSTER, SOURCE_NODE, described};
use super::keys;
use super::lookup::split_listener;
use crate::Configs;

/// Whether it says where a key store or a trust store is, or what opens it.
pub(super) fn is_store(setting: &Setting) -> bool {
    let name = setting.name;
    name.starts_with("ssl.keystore.")
        || name.starts_with("ssl.truststore.")
        || name == keys::SSL_KEY_PASSWORD.name()
}

/// A broker's settings of this kind are stored where no client can get them.
pub fn is_of_listener(name: &str) -> bool {
    listener_of(name).is_some()
}

/// The listener that a setting's prefix names, as it is written there.
pub fn listener_of(name: &str) -> Option<&str> {
    split_listener(name).map(|(listener, _)| listener)
}

/// For an event or a line of the log.
pub fn without_secrets(configs: &Configs) -> Configs {
    let mut shown = configs.clone();
    for (name, value) in &mut shown {
        let setting = Setting::named_for_listener(name);
        if setting.is_some_and(|setting| matches!(setting.kind, Kind::Password)) {
            "[hidden]".clone_into(value);
        }
    }
    shown
}

/// Each that is set, after its full name, which its synonyms have too.
pub fn describe_listeners(
    broker: &Configs,
    cluster: &Configs,
    node: &Configs,
) -> Vec<(String, Described)> {
    let places = [
        (broker, SOURCE_BROKER),
        (cluster, SOURCE_CLUSTER),
        (node, SOURCE_NODE),
    ];
    let names = BTreeSet::from_iter(places.iter().flat_map(|(configs, _)| configs.keys()));
    let describe = |name: &String| {
        let setting = Setting::named_for_listener(name)?;
        let synonyms = places.iter().filter_map(|(configs, source)| {
            Some((setting.name, configs.get(name)?.clone(), *source))
        });
        let mut described = described(setting, setting.name, synonyms);
        described.read_only = setting.scope == Scope::File && !is_store(setting);
        Some((name.clone(), described))
    };
    names.into_iter().filter_map(describe).collect()
}
