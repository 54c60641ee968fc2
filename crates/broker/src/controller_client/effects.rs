//! How each change that a client can ask for shows in the metadata.

use std::collections::BTreeSet;

use highwater_metadata::control::*;
use highwater_metadata::link::{AlterLinks, LinkEdit};
use highwater_metadata::moves::{Balance, GiveOrder, Order, OrderMoves};
use highwater_metadata::quotas::{AlterQuotas, QuotaEdit};
use highwater_metadata::scram::{AlterScramUsers, ScramChange};
use highwater_metadata::settings::{
    AlterSettings, SettingsEdit, check_broker_setting, check_cluster_setting, check_topic_setting,
    group,
};
use highwater_metadata::{Configs, Image, PartitionState, Topic};
use highwater_protocol::{NodeId, PartitionId, Refusal, TopicId};
use highwater_security::acl::AclChange;

/// The metadata on either side of a committed change.
#[derive(Clone, Copy)]
pub(crate) struct Step<'a> {
    pub before: &'a Image,
    pub after: &'a Image,
}

impl<'a> Step<'a> {
    fn topic(self, name: &str) -> Option<(&'a Topic, &'a Topic)> {
        let before = self.before.topic_named(name)?;
        Some((before, self.after.topic(before.id)?))
    }

    fn partition(self, id: PartitionId) -> Option<(&'a PartitionState, &'a PartitionState)> {
        Some((self.before.partition(id)?, self.after.partition(id)?))
    }
}

/// A call whose items each ask for a change.
pub(crate) trait Effects: ControlCall<Output = Decided<Self::Done>> {
    type Item: Send;
    type Done: Send;

    fn items(&mut self) -> &mut Vec<Self::Item>;

    /// The item's result, if `step` did what it asks for.
    fn effect(&self, item: &Self::Item, step: Step) -> Option<Self::Done>;

    /// Replaces names by the ids that they have in `image`, where the call can carry ids.
    fn pin(&mut self, _image: &Image) {}

    /// The existing topic that the item can only name.
    fn topic_name(_item: &Self::Item) -> Option<&str> {
        None
    }
}

impl Effects for CreateTopics {
    type Item = NewTopic;
    type Done = CreatedTopic;

    fn items(&mut self) -> &mut Vec<NewTopic> {
        &mut self.topics
    }

    fn effect(&self, new: &NewTopic, step: Step) -> Option<CreatedTopic> {
        let topic = step.after.topic(new.id)?;
        Some(CreatedTopic {
            partitions: topic.partitions.len() as i32,
            replication_factor: topic.partitions.first()?.replicas.len() as i16,
            configs: topic.configs.clone(),
        })
    }
}

impl Effects for DeleteTopics {
    type Item = TopicSelector;
    type Done = (TopicId, String);

    fn items(&mut self) -> &mut Vec<TopicSelector> {
        &mut self.topics
    }

    fn effect(&self, selector: &TopicSelector, step: Step) -> Option<(TopicId, String)> {
        let &TopicSelector::Id(id) = selector else {
            return None;
        };
        let topic = step.before.topic(id)?;
        let is_gone = step.after.topic(id).is_none();
        is_gone.then(|| (id, topic.name.to_string()))
    }

    /// Even a copy that the network delays then cannot delete a later topic of that name.
    /// An unknown name becomes the nil id, which no topic has.
    fn pin(&mut self, image: &Image) {
        for selector in &mut self.topics {
            if let TopicSelector::Name(name) = selector {
                let id = image.topic_named(name).map(|topic| topic.id);
                *selector = TopicSelector::Id(id.unwrap_or(TopicId(Default::default())));
            }
        }
    }
}

impl Effects for CreatePartitions {
    type Item = MorePartitions;
    type Done = ();

    fn items(&mut self) -> &mut Vec<MorePartitions> {
        &mut self.topics
    }

    fn effect(&self, more: &MorePartitions, step: Step) -> Option<()> {
        let (before, after) = step.topic(&more.topic)?;
        let count = usize::try_from(more.count).ok()?;
        let added = after.partitions.get(before.partitions.len()..count)?;
        let replicas = added.iter().map(|state| &state.replicas);
        let is_as_asked = (more.assignment.as_ref()).is_none_or(|asked| replicas.eq(asked));
        (!self.validate_only && !added.is_empty() && is_as_asked).then_some(())
    }

    fn topic_name(more: &MorePartitions) -> Option<&str> {
        Some(&more.topic)
    }
}

/// Gives a setting's value in the form in which it is stored.
type Check = fn(&str, &str) -> Result<String, Refusal>;

impl Effects for AlterConfigs {
    type Item = (ConfigResource, Vec<(String, ConfigEdit)>);
    type Done = ();

    fn items(&mut self) -> &mut Vec<Self::Item> {
        &mut self.resources
    }

    fn effect(&self, (resource, edits): &Self::Item, step: Step) -> Option<()> {
        let of_broker;
        let (before, after, check): (_, _, Check) = match resource {
            ConfigResource::Cluster => (
                step.before.configs(),
                step.after.configs(),
                check_cluster_setting,
            ),
            &ConfigResource::Broker(id) => {
                of_broker = [step.before, step.after].map(|image| {
                    let mut configs = image.broker_configs(id).clone();
                    configs.extend(image.listener_configs(id).clone());
                    configs
                });
                (&of_broker[0], &of_broker[1], check_broker_setting)
            }
            ConfigResource::Topic(name) => {
                let (before, after) = step.topic(name)?;
                (&before.configs, &after.configs, check_topic_setting)
            }
        };
        let is_named = |name: &String| edits.iter().any(|(edited, _)| edited == name);
        let is_done = !self.validate_only
            && before != after
            && (edits.iter()).all(|(name, edit)| shows_edit(after, name, edit, check))
            && (!self.replaces_all || after.keys().all(is_named));
        is_done.then_some(())
    }

    fn topic_name((resource, _): &Self::Item) -> Option<&str> {
        match resource {
            ConfigResource::Topic(name) => Some(name),
            ConfigResource::Cluster | ConfigResource::Broker(_) => None,
        }
    }
}

impl Effects for AlterSettings {
    type Item = SettingsEdit;
    type Done = ();

    fn items(&mut self) -> &mut Vec<SettingsEdit> {
        &mut self.edits
    }

    fn effect(&self, edit: &SettingsEdit, step: Step) -> Option<()> {
        // An event that is sent again does no harm.
        let SettingsEdit::Group(id, edits) = edit else {
            return None;
        };
        let after = step.after.group_configs(id);
        let is_named = |name: &String| edits.iter().any(|(edited, _)| edited == name);
        let is_done = !self.validate_only
            && step.before.group_configs(id) != after
            && (edits.iter())
                .all(|(name, edit)| shows_edit(after, name, edit, group::check_setting))
            && (!self.replaces_all || after.keys().all(is_named));
        is_done.then_some(())
    }
}

fn shows_edit(configs: &Configs, name: &str, edit: &ConfigEdit, check: Check) -> bool {
    let Some(value) = configs.get(name) else {
        return *edit == ConfigEdit::Delete;
    };
    match edit {
        ConfigEdit::Delete => false,
        ConfigEdit::Set(given) => check(name, given).is_ok_and(|stored| stored == *value),
        ConfigEdit::Append(given) => list(given).is_subset(&list(value)),
        ConfigEdit::Subtract(given) => list(given).is_disjoint(&list(value)),
    }
}

fn list(written: &str) -> BTreeSet<&str> {
    let items = written.split(',').map(str::trim);
    items.filter(|item| !item.is_empty()).collect()
}

impl Effects for AlterScramUsers {
    type Item = ScramChange;
    type Done = ();

    fn items(&mut self) -> &mut Vec<ScramChange> {
        &mut self.0
    }

    fn effect(&self, change: &ScramChange, step: Step) -> Option<()> {
        let shows = |image: &Image| {
            let stored = image.scram_users().get(&change.user);
            (change.credentials.iter())
                .all(|(mechanism, new)| stored.and_then(|it| it.get(mechanism)) == new.as_ref())
        };
        (!shows(step.before) && shows(step.after)).then_some(())
    }
}

impl Effects for AlterLinks {
    type Item = LinkEdit;
    type Done = ();

    fn items(&mut self) -> &mut Vec<LinkEdit> {
        &mut self.0
    }

    fn effect(&self, edit: &LinkEdit, step: Step) -> Option<()> {
        let (before, after) = (step.before.links(), step.after.links());
        let is_shown = match edit {
            LinkEdit::Create(link) => after.named(&link.name)?.id == link.id,
            LinkEdit::Change(name, change) => {
                let wanted = change.applied_to(before.named(name)?);
                wanted.as_ref() == after.named(name).map(|link| &**link)
            }
            LinkEdit::Promote { topics, .. } => topics.iter().all(|&id| after.topic(id).is_none()),
        };
        is_shown.then_some(())
    }
}

impl Effects for AlterQuotas {
    type Item = QuotaEdit;
    type Done = ();

    fn items(&mut self) -> &mut Vec<QuotaEdit> {
        &mut self.edits
    }

    fn effect(&self, edit: &QuotaEdit, step: Step) -> Option<()> {
        let is_shown = |image: &Image| {
            let rates = image.quotas().get(&edit.entity);
            edit.applied_to(rates) == rates.cloned().unwrap_or_default()
        };
        (!self.validate_only && !is_shown(step.before) && is_shown(step.after)).then_some(())
    }
}

impl Effects for ElectLeaders {
    type Item = PartitionId;
    type Done = ();

    fn items(&mut self) -> &mut Vec<PartitionId> {
        &mut self.partitions
    }

    fn effect(&self, &id: &PartitionId, step: Step) -> Option<()> {
        let (before, after) = step.partition(id)?;
        let is_led = |state: &PartitionState| match self.is_unclean {
            true => state.leader.is_some(),
            false => state.leader.as_ref() == state.replicas.first(),
        };
        (!is_led(before) && is_led(after)).then_some(())
    }
}

impl Effects for Reassign {
    type Item = (PartitionId, Option<Vec<NodeId>>);
    type Done = ();

    fn items(&mut self) -> &mut Vec<Self::Item> {
        &mut self.partitions
    }

    fn effect(&self, (id, target): &Self::Item, step: Step) -> Option<()> {
        let (before, after) = step.partition(*id)?;
        let is_done = match target {
            Some(target) => after.target().eq(target.iter().copied()),
            None => {
                let original = (before.replicas.iter()).filter(|id| !before.adding.contains(id));
                before.is_reassigning() && !after.is_reassigning() && original.eq(&after.replicas)
            }
        };
        is_done.then_some(())
    }
}

impl Effects for AlterAcls {
    type Item = AclChange;
    type Done = ();

    fn items(&mut self) -> &mut Vec<AclChange> {
        &mut self.0
    }

    fn effect(&self, change: &AclChange, step: Step) -> Option<()> {
        step.after.acls().shows(change).then_some(())
    }
}

impl Effects for OrderMoves {
    type Item = GiveOrder;
    type Done = ();

    fn items(&mut self) -> &mut Vec<GiveOrder> {
        &mut self.0
    }

    fn effect(&self, given: &GiveOrder, step: Step) -> Option<()> {
        let shows = |image: &Image| match given.order {
            Order::Decommission(id) => image.moves().is_decommissioning(id),
            Order::CancelDecommission(id) => image.moves().departure(id).is_none(),
            Order::Balance => image.moves().is_balancing(),
            Order::CancelBalance => image.moves().balance() == Balance::Cancelled,
        };
        (!shows(step.before) && shows(step.after)).then_some(())
    }
}

impl Effects for UnregisterBrokers {
    type Item = NodeId;
    type Done = ();

    fn items(&mut self) -> &mut Vec<NodeId> {
        &mut self.0
    }

    fn effect(&self, &id: &NodeId, step: Step) -> Option<()> {
        (step.before.broker(id).is_some() && step.after.broker(id).is_none()).then_some(())
    }
}
