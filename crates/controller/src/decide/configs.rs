//! Changes the settings of a topic, or the cluster's defaults.
//!
//! A new minimum ISR needs no care beyond settling each partition in the same change. A
//! leader learns its ISR only from the metadata, so it never pairs an ISR with any other
//! minimum than the one under which the controller drew up that ISR's ELR.

use std::collections::BTreeSet;

use highwater_metadata::control::{ConfigEdit, ConfigResource};
use highwater_metadata::settings::{check_cluster_setting, check_topic_setting, is_list, keys};
use highwater_metadata::{Configs, Record};
use highwater_protocol::{ErrorCode, Refusal};

use super::{Draft, cluster, partition, topics};

pub(crate) fn alter(
    draft: &mut Draft,
    resource: &ConfigResource,
    edits: &[(String, ConfigEdit)],
    validate_only: bool,
) -> Result<(), Refusal> {
    match resource {
        ConfigResource::Cluster => {
            let (before, minimum) = (draft.image().configs(), keys::MIN_ISR.name());
            let configs = edited(before, edits, check_cluster_setting)?;
            if before.contains_key(minimum) && !configs.contains_key(minimum) {
                let message = format!("The cluster's {minimum} can be changed but not removed.");
                return Err(Refusal::new(ErrorCode::InvalidConfig, message));
            }
            if !validate_only && configs != *before {
                cluster::set_configs(draft, configs);
            }
        }
        ConfigResource::Topic(name) => {
            let topic = topics::named(draft.image(), name)?;
            let configs = edited(&topic.configs, edits, check_topic_setting)?;
            if !validate_only && configs != topic.configs {
                draft.note(format!("the settings of topic {name} are now {configs:?}"));
                draft.push(Record::TopicConfigs(topic.id, configs));
                let topic = topics::named(draft.image(), name)?;
                draft.revise_topic(&topic, |state, rules| Some(partition::settle(state, rules)));
            }
        }
    }
    Ok(())
}

fn edited(
    before: &Configs,
    edits: &[(String, ConfigEdit)],
    check: fn(&str, &str) -> Result<String, Refusal>,
) -> Result<Configs, Refusal> {
    let mut configs = before.clone();
    for (name, edit) in edits {
        let current = configs.remove(name).unwrap_or_default();
        let kept_beside = |given: &str| -> Vec<_> {
            let given: BTreeSet<_> = items(given).collect();
            items(&current)
                .filter(|item| !given.contains(item))
                .collect()
        };
        let value = match edit {
            ConfigEdit::Delete => continue,
            ConfigEdit::Set(value) => value.clone(),
            _ if !is_list(name) => {
                return Err(Refusal::new(
                    ErrorCode::InvalidConfig,
                    format!("{name:?} is not a list."),
                ));
            }
            ConfigEdit::Append(given) => [kept_beside(given), items(given).collect()]
                .concat()
                .join(","),
            ConfigEdit::Subtract(given) => kept_beside(given).join(","),
        };
        configs.insert(name.clone(), check(name, &value)?);
    }
    Ok(configs)
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}
