//! Changes the settings of a topic or a broker, or the cluster's defaults.
//!
//! A new minimum ISR needs no care beyond settling each partition in the same change. A
//! leader learns its ISR only from the metadata, so it never pairs an ISR with any other
//! minimum than the one under which the controller drew up that ISR's ELR.

use std::collections::BTreeSet;

use highwater_metadata::control::{ConfigEdit, ConfigResource};
use highwater_metadata::settings::{
    SettingsRecord, check_broker_setting, check_cluster_setting, check_connection_limits,
    check_each, check_honoured, check_level, check_pairs, check_topic_setting, default_list,
    is_of_listener, keys, without_secrets,
};
use highwater_metadata::{Configs, Extension, Record};
use highwater_protocol::{ErrorCode, NodeId, Refusal};
use highwater_security::Secret;

use super::rules::config_limits::check_room;
use super::rules::partition;
use super::{Draft, Subject, cluster, topics};

/// With `replaces_all`, the settings that no edit names are deleted.
pub(crate) fn alter(
    draft: &mut Draft,
    resource: &ConfigResource,
    edits: &[(String, ConfigEdit)],
    replaces_all: bool,
    validate_only: bool,
) -> Result<(), Refusal> {
    let edit = |before: &Configs, check| match replaces_all {
        true => edited(Configs::new(), edits, check),
        false => edited(before.clone(), edits, check),
    };
    match resource {
        ConfigResource::Cluster => {
            let configs = edit(draft.image().configs(), check_cluster_setting)?;
            let level = draft.image().feature_level();
            (configs.keys()).try_for_each(|name| check_level(name, false, level))?;
            check_honoured(&configs, level)?;
            check_defaults(draft, &configs)?;
            if !validate_only && configs != *draft.image().configs() {
                cluster::set_configs(draft, configs);
            }
        }
        &ConfigResource::Broker(id) => {
            let mut before = draft.image().broker_configs(id).clone();
            before.extend(draft.image().listener_configs(id).clone());
            let configs = edit(&before, check_broker_setting)?;
            check_broker(draft, &configs)?;
            if !validate_only {
                set_brokers_own(draft, id, configs);
            }
        }
        ConfigResource::Topic(name) => {
            let topic = topics::named(draft.image(), name)?;
            let configs = edit(&topic.configs, check_topic_setting)?;
            check_honoured(&configs, draft.image().feature_level())?;
            check_pairs(&configs, draft.image().configs(), draft.file())?;
            check_room(draft.image(), &topic.configs, &configs)?;
            if !validate_only && configs != topic.configs {
                draft.note(
                    Subject::Topic(&topic.name),
                    format!("the settings of topic {name} are now {configs:?}"),
                );
                draft.push(Record::TopicConfigs(topic.id, configs));
                let topic = topics::named(draft.image(), name)?;
                draft.revise_topic(&topic, |state, rules| Some(partition::settle(state, rules)));
            }
        }
    }
    Ok(())
}

fn check_broker(draft: &Draft, configs: &Configs) -> Result<(), Refusal> {
    let image = draft.image();
    (configs.keys()).try_for_each(|name| check_level(name, true, image.feature_level()))?;
    check_connection_limits(&[configs, image.configs()])?;
    let mut defaults = image.configs().clone();
    defaults.extend(configs.clone());
    check_pairs(&Configs::new(), &defaults, draft.file())
}

/// Clients get `Record::BrokerConfigs` with the cluster's status, so no secret goes in there.
fn set_brokers_own(draft: &mut Draft, id: NodeId, configs: Configs) {
    let (of_listeners, others): (Configs, Configs) =
        (configs.into_iter()).partition(|(name, _)| is_of_listener(name));
    if others != *draft.image().broker_configs(id) {
        draft.note(
            Subject::Cluster,
            format!("the settings of broker {id} are now {others:?}"),
        );
        draft.push(Record::BrokerConfigs(id, others));
    }
    if of_listeners != *draft.image().listener_configs(id) {
        let shown = without_secrets(&of_listeners);
        let text = format!("the settings of broker {id}'s listeners are now {shown:?}");
        draft.note(Subject::Cluster, text);
        let record = SettingsRecord::Listeners(id, Secret::new(of_listeners));
        draft.push(Record::Extension(Extension::Settings(record)));
    }
}

pub(crate) fn note_log_levels(draft: &mut Draft, id: NodeId, levels: &Configs) {
    let text = format!("the settings of broker {id}'s loggers are now {levels:?}");
    draft.note(Subject::Cluster, text);
}

fn check_defaults(draft: &Draft, configs: &Configs) -> Result<(), Refusal> {
    let (before, minimum) = (draft.image().configs(), keys::MIN_ISR.name());
    if before.contains_key(minimum) && !configs.contains_key(minimum) {
        let message = format!("The cluster's {minimum} can be changed but not removed.");
        return Err(invalid(message));
    }
    check_connection_limits(&[configs])?;
    check_pairs(&Configs::new(), configs, draft.file())?;
    draft.image().topics().try_for_each(|topic| {
        check_pairs(&topic.configs, configs, draft.file())
            .map_err(|fault| invalid(format!("For topic {}, {fault}", topic.name)))
    })
}

pub(super) fn edited(
    mut configs: Configs,
    edits: &[(String, ConfigEdit)],
    check: fn(&str, &str) -> Result<String, Refusal>,
) -> Result<Configs, Refusal> {
    let named = edits.iter().map(|(name, edit)| (name, edit));
    check_each(named, |name, edit| {
        let current = configs.remove(name);
        let list = || {
            let default = default_list(name);
            let default = default.ok_or_else(|| invalid(format!("{name:?} is not a list.")))?;
            Ok::<_, Refusal>(current.as_deref().unwrap_or(default))
        };
        let value = match edit {
            ConfigEdit::Delete => return Ok(()),
            ConfigEdit::Set(value) => value.clone(),
            ConfigEdit::Append(given) => distinct(items(list()?).chain(items(given)), ""),
            ConfigEdit::Subtract(given) => distinct(items(list()?), given),
        };
        configs.insert(name.clone(), check(name, &value)?);
        Ok(())
    })?;
    Ok(configs)
}

/// A list of each of `all` that is not in the list `except`, once.
fn distinct<'a>(all: impl Iterator<Item = &'a str>, except: &'a str) -> String {
    let mut seen: BTreeSet<_> = items(except).collect();
    Vec::from_iter(all.filter(|item| seen.insert(item))).join(",")
}

fn invalid(message: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidConfig, message)
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}
