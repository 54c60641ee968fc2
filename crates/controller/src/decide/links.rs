//! Creates, changes and promotes links, and applies what brokers learn of their sources.

use std::sync::Arc;

use highwater_metadata::control::{ConfigEdit, ConfigResource, Layout, MorePartitions, NewTopic};
use highwater_metadata::link::{
    Checkpoint, FollowSource, Link, LinkChange, LinkEdit, LinkRecord, LinkedTopic, Progress,
    SourceTopic, SourceUpdate, check_link_name,
};
use highwater_metadata::settings::keys;
use highwater_metadata::{Era, Extension, FeatureLevel, Record};
use highwater_protocol::{ErrorCode, LeaderEpoch, PartitionId, Refusal, TopicId};
use highwater_security::acl::{AclChange, Requester};

use super::{Draft, Subject, acls, configs, topics};

/// Each has connections and tasks on every broker.
const LINKS_MAX: usize = 32;

fn push(draft: &mut Draft, record: LinkRecord) {
    draft.push(Record::Extension(Extension::Link(record)));
}

pub(crate) fn alter(draft: &mut Draft, edit: &LinkEdit) -> Result<(), Refusal> {
    match edit {
        LinkEdit::Create(link) => create(draft, link),
        LinkEdit::Change(name, wanted) => change(draft, name, wanted),
        LinkEdit::Promote {
            link,
            topics,
            is_forced,
        } => {
            let link = draft.image().links().require(link)?.name.clone();
            (topics.iter()).for_each(|&id| promote(draft, &link, id, *is_forced));
            Ok(())
        }
    }
}

fn create(draft: &mut Draft, link: &Arc<Link>) -> Result<(), Refusal> {
    let (links, name) = (draft.image().links(), &link.name);
    if draft.image().feature_level() == FeatureLevel::FIRST {
        let message = "Links need feature level 1. Raise it with: highwater upgrade";
        return Err(Refusal::new(ErrorCode::UnsupportedVersion, message));
    }
    check_link_name(name)?;
    if let Some(existing) = links.named(name) {
        let message = format!("Link {name} already exists.");
        let refusal = Refusal::new(ErrorCode::DuplicateResource, message);
        return (existing.id == link.id).then_some(()).ok_or(refusal);
    }
    if links.iter().count() >= LINKS_MAX {
        let message = format!("A cluster may have {LINKS_MAX} links.");
        return Err(Refusal::new(ErrorCode::PolicyViolation, message));
    }

    // A producer that moves over without a restart keeps the id that the source gave it.
    if let Some(first) = Era::producer_ids_apart(draft.image().next_producer_id(), link.id) {
        draft.push(Record::NextProducerId(first));
        // This makes the brokers drop the ids that they have in stock.
        draft.push(Record::ProducersForgotten(first));
    }
    let text = format!("created link {name}, from {}", link.source);
    draft.note(Subject::Cluster, text);
    push(draft, LinkRecord::Link(link.clone()));
    Ok(())
}

fn change(draft: &mut Draft, name: &str, change: &LinkChange) -> Result<(), Refusal> {
    let before = draft.image().links().require(name)?.clone();
    let record = match change.applied_to(&before) {
        Some(after) if after == *before => return Ok(()),
        Some(after) => LinkRecord::Link(Arc::new(after)),
        None => {
            for id in draft.image().links().topics_of(name) {
                promote(draft, &before.name, id, true);
            }
            LinkRecord::Deleted(before.name.clone())
        }
    };
    let text = match change {
        LinkChange::Pause => format!("paused link {name}"),
        LinkChange::Resume => format!("resumed link {name}"),
        LinkChange::Throttle(None) => format!("removed the throttle of link {name}"),
        LinkChange::Throttle(Some(rate)) => {
            format!("throttled link {name} to {rate} bytes a second for each broker")
        }
        LinkChange::Source(source) => format!("link {name} now reaches its source at {source}"),
        LinkChange::Delete => format!("deleted link {name}"),
    };
    draft.note(Subject::Cluster, text);
    push(draft, record);
    Ok(())
}

/// Each leader stops copying in the step in which it starts to take writes.
fn promote(draft: &mut Draft, link: &Arc<str>, id: TopicId, is_forced: bool) {
    let image = draft.image();
    let linked = image.links().topic(id).filter(|it| it.link == *link);
    let Some(topic) = linked.and(image.topic(id)).map(|it| it.name.clone()) else {
        return;
    };
    let manner = if is_forced { " by force" } else { "" };
    let text = format!("promoted topic {topic} of link {link}{manner}");
    draft.note(Subject::Topic(&topic), text);
    push(draft, LinkRecord::Unlinked(id));
    let link = link.clone();
    push(draft, LinkRecord::Promoted { link, topic });
}

/// `broker` is the node that calls, if this controller has an authorizer.
pub(crate) fn follow(
    draft: &mut Draft,
    call: FollowSource,
    broker: Option<&Requester>,
) -> Vec<Result<(), Refusal>> {
    let (name, link) = (&call.link, draft.image().links().named(&call.link));
    if link.is_none_or(|link| link.id != call.link_id || link.is_paused) {
        let message = format!("Link {name} was paused or deleted.");
        return vec![Err(Refusal::new(ErrorCode::ResourceNotFound, message)); call.updates.len()];
    }
    let results = call.updates.into_iter().map(|update| match update {
        SourceUpdate::Topic(topic) => follow_topic(draft, name, &topic),
        SourceUpdate::Acls(changes) => follow_acls(draft, name, changes, broker),
        SourceUpdate::Progress(id, epoch, progress) => record(draft, name, id, epoch, progress),
    });
    results.collect()
}

fn follow_topic(draft: &mut Draft, link: &Arc<str>, source: &SourceTopic) -> Result<(), Refusal> {
    let (image, name) = (draft.image(), &source.name);
    let before = image.links().topic(source.id).cloned();
    match &before {
        Some(before) if before.link == *link && before.source_id == source.source_id => {
            update_topic(draft, before, source)?;
        }
        _ if image.topic(source.id).is_some()
            || image.links().promoted(link).contains(name.as_str()) =>
        {
            let message = format!("Topic {name} does not follow link {link}.");
            return Err(Refusal::new(ErrorCode::TopicAlreadyExists, message));
        }
        _ => create_topic(draft, link, source)?,
    }
    let after = Arc::new(LinkedTopic {
        link: link.clone(),
        source_id: source.source_id,
        configs: source.configs.clone(),
    });
    if before.as_ref() != Some(&after) {
        push(draft, LinkRecord::Topic(source.id, after));
    }
    Ok(())
}

fn create_topic(draft: &mut Draft, link: &str, source: &SourceTopic) -> Result<(), Refusal> {
    let factor = source.replication_factor.ok_or_else(|| {
        let message = format!("Topic {} was deleted here.", source.name);
        Refusal::new(ErrorCode::UnknownTopicId, message)
    })?;
    let brokers = i16::try_from(draft.image().brokers().count()).unwrap_or(i16::MAX);
    // Brokers that have yet to join must not cost a topic the replicas that the default asks for.
    let least = draft.setting(&keys::DEFAULT_REPLICATION_FACTOR);
    let new = NewTopic {
        id: source.id,
        name: source.name.clone(),
        layout: Layout::Counts {
            partitions: Some(source.partitions),
            replication_factor: Some(factor.min(brokers).max(least)),
        },
        configs: source.configs.clone(),
    };
    topics::create(draft, &new, false)?;
    let name = Arc::from(source.name.as_str());
    let text = format!("topic {name} follows link {link}");
    draft.note(Subject::Topic(&name), text);
    Ok(())
}

fn update_topic(
    draft: &mut Draft,
    before: &LinkedTopic,
    source: &SourceTopic,
) -> Result<(), Refusal> {
    if topics::named(draft.image(), &source.name)?.partitions.len() < source.partitions as usize {
        let more = MorePartitions {
            topic: source.name.clone(),
            count: source.partitions,
            assignment: None,
        };
        topics::extend(draft, &more, false)?;
    }

    let (old, new) = (&before.configs, &source.configs);
    let removed = old.keys().filter(|name| !new.contains_key(*name));
    let mut edits = Vec::from_iter(removed.map(|name| (name.clone(), ConfigEdit::Delete)));
    let set = (new.iter()).filter(|(name, value)| old.get(*name) != Some(*value));
    edits.extend(set.map(|(name, value)| (name.clone(), ConfigEdit::Set(value.clone()))));
    let topic = ConfigResource::Topic(source.name.clone());
    configs::alter(draft, &topic, &edits, false, false)
}

fn follow_acls(
    draft: &mut Draft,
    link: &Arc<str>,
    mut changes: Vec<AclChange>,
    broker: Option<&Requester>,
) -> Result<(), Refusal> {
    let brought = draft.image().links().acls(link);
    changes.retain(|change| match change {
        AclChange::Add(acl) => !brought.contains(acl) && !draft.image().acls().shows(change),
        AclChange::Remove(acl) => brought.contains(acl),
    });
    let results = acls::alter(draft, changes.clone(), broker);
    for (change, _) in changes.into_iter().zip(&results).filter(|it| it.1.is_ok()) {
        push(draft, LinkRecord::Acl(link.clone(), change));
    }
    results.into_iter().collect()
}

/// A deposed leader is refused, so each new leader's metadata has all that any log rests on.
fn record(
    draft: &mut Draft,
    link: &Arc<str>,
    id: PartitionId,
    leader_epoch: LeaderEpoch,
    progress: Progress,
) -> Result<(), Refusal> {
    let (image, links) = (draft.image(), draft.image().links());
    let linked = links.topic(id.topic).filter(|it| it.link == *link);
    let is_leader = draft.state_of(id)?.leader_epoch == leader_epoch;
    let Some(topic) = linked.and(image.topic(id.topic)).filter(|_| is_leader) else {
        let message = "The partition has a new leader, or was promoted.";
        return Err(Refusal::new(ErrorCode::FencedLeaderEpoch, message));
    };
    let (name, before) = (topic.name.clone(), links.progress(id).cloned());
    let after = match (&before, progress) {
        (Some(Progress::Stopped(_)), _) => return Ok(()),
        // A call can come late, so nothing goes back.
        (Some(Progress::Copying(old)), Progress::Copying(new)) => Progress::Copying(Checkpoint {
            origin: old.origin,
            source_epoch: old.source_epoch.max(new.source_epoch),
            caught_up_at_ms: old.caught_up_at_ms.max(new.caught_up_at_ms),
        }),
        (_, progress) => progress,
    };
    if let Progress::Stopped(stop) = &after {
        let text = format!("stopped following link {link}, because {stop}");
        draft.note(Subject::Partition(&name, id.index), text);
    }
    if before.as_ref() != Some(&after) {
        push(draft, LinkRecord::Progress(id, after));
    }
    Ok(())
}
