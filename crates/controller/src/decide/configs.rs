//! Changes the settings of a topic or a broker, or the cluster's defaults.
//!
//! A new minimum ISR needs no care beyond settling each partition in the same change. A
//! leader learns its ISR only from the metadata, so it never pairs an ISR with any other
//! minimum than the one under which the controller drew up that ISR's ELR.

use std::collections::BTreeSet;

use highwater_metadata::control::{ConfigEdit, ConfigResource};
use highwater_metadata::settings::{
    check_broker_setting, check_cluster_setting, check_connection_limits, check_each, check_pairs,
    check_topic_setting, default_list, keys,
};
use highwater_metadata::{Configs, Record};
use highwater_protocol::{ErrorCode, Refusal};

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
            check_defaults(draft, &configs)?;
            if !validate_only && configs != *draft.image().configs() {
                cluster::set_configs(draft, configs);
            }
        }
        &ConfigResource::Broker(id) => {
            let before = draft.image().broker_configs(id);
            let configs = edit(before, check_broker_setting)?;
            check_connection_limits(&[&configs, draft.image().configs()])?;
            if !validate_only && configs != *before {
                draft.note(
                    Subject::Cluster,
                    format!("the settings of broker {id} are now {configs:?}"),
                );
                draft.push(Record::BrokerConfigs(id, configs));
            }
        }
        ConfigResource::Topic(name) => {
            let topic = topics::named(draft.image(), name)?;
            let configs = edit(&topic.configs, check_topic_setting)?;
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

fn edited(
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
