//! Turns `KAFKA_*` and `KAFKA_CFG_*` variables into the names of settings.

use super::written::{Written, variable};
use super::{apache, bitnami, mounts};
use crate::settings::catalogue::Setting;
use crate::settings::foreign::matches;
use crate::settings::keys;
use crate::settings::listeners::{controller_names, read_named};
use crate::settings::source::{Entry, read_jaas_option};

/// Variables of Kafka's scripts and of Kubernetes' service links.
const NOT_SETTINGS: &[&str] = &[
    "KAFKA_DEBUG",
    "KAFKA_GC_LOG_OPTS",
    "KAFKA_HEAP_OPTS",
    "KAFKA_HOME",
    "KAFKA_JMX_*",
    "KAFKA_JVM_PERFORMANCE_OPTS",
    "KAFKA_LOG",
    "KAFKA_LOG4J_*",
    "KAFKA_OPTS",
    "KAFKA_PORT",
    "KAFKA_PORT_*",
    "KAFKA_SERVICE_*",
    "KAFKA_TOOLS_LOG4J_*",
    "KAFKA_VERSION",
];

/// Of two variables for one setting, the one with Bitnami's prefix comes later, and so counts.
pub(in crate::settings) fn read_environment(environment: &[(String, String)]) -> Vec<Entry> {
    let mut variables: Vec<_> = environment.iter().collect();
    variables.sort_by_key(|&(variable, _)| (variable.starts_with(bitnami::PREFIX), variable));

    let entry = |(variable, value): &(String, String)| {
        Some(Entry::new(
            setting_of(variable)?,
            value,
            Some(variable.clone()),
        ))
    };
    let entries = variables.into_iter().filter_map(entry);
    entries.chain(read_jaas_option(environment)).collect()
}

/// Follows Kafka's image: `_` is a dot, `__` an underscore and `___` a dash.
fn setting_of(variable: &str) -> Option<String> {
    if variable == "CLUSTER_ID" {
        return Some(keys::CLUSTER_ID.name().to_owned());
    }
    if matches(NOT_SETTINGS, variable) || apache::is_own(variable) || bitnami::is_own(variable) {
        return None;
    }
    let rest = (variable.strip_prefix(bitnami::PREFIX)).or(variable.strip_prefix("KAFKA_"))?;
    let dotted = rest.to_lowercase().replace('_', ".");
    Some(dotted.replace("...", "-").replace("..", "_"))
}

/// A warning for each setting that is given two values, with and without Bitnami's prefix.
pub(super) fn conflicts(environment: &[(String, String)]) -> Vec<String> {
    let conflict = |(name, value): &(String, String)| {
        let plain = format!("KAFKA_{}", name.strip_prefix(bitnami::PREFIX)?);
        let other = variable(environment, &plain)?;
        (other != value.trim() && other != mounts::OWN_DATA)
            .then(|| format!("{plain} is ignored, since {name} is set too"))
    };
    environment.iter().filter_map(conflict).collect()
}

/// In a variable, the `_` or `-` in a listener's or a mechanism's name easily turns into a dot.
/// Left like that, a setting that was meant to protect the listener would do nothing.
pub(super) fn restore_prefixes(written: &mut Written<'_>) {
    let configs = written.configs();
    let bound = read_named(&configs, &keys::LISTENERS).unwrap_or_default();
    let mapped = keys::PROTOCOL_MAP.get(&configs);
    let mapped = mapped.iter().filter_map(|pair| pair.split(':').next());
    let mut listeners = Vec::from_iter(mapped.map(|name| name.trim().to_owned()));
    listeners.extend(bound.into_iter().map(|(name, _)| name));
    listeners.extend(controller_names(&configs));
    // One name may begin another, as with SASL and SASL_SSL.
    listeners.sort_by_key(|name| std::cmp::Reverse(name.len()));
    let restored = |name: &str| {
        let mut candidates = listeners.iter().filter_map(|listener| {
            let listener = listener.to_ascii_lowercase();
            let dotted = format!("listener.name.{}.", listener.replace(['_', '-'], "."));
            let rest = with_mechanism(name.strip_prefix(&dotted)?);
            Some(format!("listener.name.{listener}.{rest}"))
        });
        candidates.find(|name| Setting::named_for_listener(name).is_some())
    };
    for entry in &mut written.entries {
        let is_variable = (entry.place.as_ref()).is_some_and(|it| it.starts_with("KAFKA_"));
        if is_variable && let Some(name) = restored(&entry.name) {
            entry.name = name;
        }
    }
}

fn with_mechanism(rest: &str) -> String {
    match rest.strip_prefix("scram.sha.") {
        Some(after) => format!("scram-sha-{after}"),
        None => rest.to_owned(),
    }
}
