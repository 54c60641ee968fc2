//! Creates, extends and deletes topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use highwater_metadata::control::{CreatedTopic, Layout, MorePartitions, NewTopic, TopicSelector};
use highwater_metadata::settings::{
    check_each, check_honoured, check_pairs, check_topic_setting, keys,
};
use highwater_metadata::{
    Configs, Image, OFFSETS_TOPIC, PartitionState, Record, Topic, check_topic_name,
};
use highwater_protocol::{ErrorCode, NodeId, Refusal, TopicId};

use super::rules::config_limits::check_room;
use super::rules::placement;
use super::{Draft, Subject, orders};

/// Kafka's tools ask for the metadata log by this name.
const RESERVED_NAME: &str = "__cluster_metadata";

/// What file systems allow. A replica's directory is named `TOPIC-N`.
const DIRECTORY_NAME_BYTES_MAX: usize = 255;

pub(crate) fn create(
    draft: &mut Draft,
    new: &NewTopic,
    validate_only: bool,
) -> Result<CreatedTopic, Refusal> {
    if let Some(repeated) = draft.image().topic(new.id) {
        return Ok(summary(repeated));
    }
    check_name(draft.image(), &new.name)?;
    let mut configs = Configs::new();
    check_each(&new.configs, |name, value| {
        configs.insert(name.clone(), check_topic_setting(name, value)?);
        Ok(())
    })?;

    check_honoured(&configs, draft.image().feature_level())?;
    check_pairs(&configs, draft.image().configs(), draft.file())?;
    check_room(draft.image(), &Configs::new(), &configs)?;

    let topic = Topic {
        id: new.id,
        name: new.name.as_str().into(),
        configs,
        partitions: new_partitions(draft.image(), assignment(draft, new)?),
        producers_forgotten_below: draft.image().producers_forgotten_below(),
    };
    let created = summary(&topic);
    if !validate_only {
        let (partitions, replicas) = (created.partitions, created.replication_factor);
        draft.note(
            Subject::Topic(&topic.name),
            format!(
                "created topic {} with {partitions} partition(s) of {replicas} replica(s)",
                topic.name
            ),
        );
        draft.push(Record::Topic(Arc::new(topic)));
    }
    Ok(created)
}

pub(crate) fn add_partitions(
    draft: &mut Draft,
    more: &MorePartitions,
    validate_only: bool,
) -> Result<(), Refusal> {
    let topic = named(draft.image(), &more.topic)?;
    draft
        .image()
        .links()
        .check_unlinked(topic.id, &topic.name)?;
    extend(draft, more, validate_only)
}

/// Also to a linked topic.
pub(super) fn extend(
    draft: &mut Draft,
    more: &MorePartitions,
    validate_only: bool,
) -> Result<(), Refusal> {
    let topic = named(draft.image(), &more.topic)?;
    let (name, existing, count) = (&topic.name, topic.partitions.len(), more.count);
    let has_transactions = draft.image().feature_level().has_transactions();
    if topic.is_internal() && (has_transactions || &**name == OFFSETS_TOPIC) {
        let parted = match &**name {
            OFFSETS_TOPIC => "groups from their offsets",
            _ => "transactional ids from their state",
        };
        let message = format!("More partitions in {name} would part {parted}.");
        return Err(Refusal::new(ErrorCode::InvalidRequest, message));
    }
    let added = (count.max(0) as usize).saturating_sub(existing);
    if added == 0 {
        let message =
            format!("Topic {name} already has {existing} partition(s), and {count} is no more.");
        return Err(Refusal::new(ErrorCode::InvalidPartitions, message));
    }
    check_partition_count(draft, added)?;
    check_directory_names(name, existing + added)?;

    let (image, factor) = (draft.image(), topic.partitions[0].target().count());
    let assignment = match &more.assignment {
        Some(given) if given.len() != added => {
            let message = format!(
                "{added} partition(s) are to be added, and {} are assigned.",
                given.len()
            );
            return Err(Refusal::new(ErrorCode::InvalidReplicaAssignment, message));
        }
        Some(given) => check_assignment(image, given, factor).map(|()| given.clone())?,
        None => placement::place(image, added, factor, first_turn(topic.id) + existing)?,
    };
    let partitions = new_partitions(image, assignment);
    if !validate_only {
        draft.note(
            Subject::Topic(&topic.name),
            format!("topic {name} now has {count} partitions"),
        );
        draft.push(Record::PartitionsAdded(topic.id, partitions));
    }
    Ok(())
}

/// Where a topic's placement starts. Partitions that are added later continue from there.
fn first_turn(topic: TopicId) -> usize {
    usize::from(topic.0.as_u128() as u16)
}

fn new_partitions(image: &Image, assignment: Vec<Vec<NodeId>>) -> Vec<Arc<PartitionState>> {
    let partitions = assignment.into_iter().map(|replicas| {
        let mut isr = replicas.clone();
        isr.retain(|&id| image.is_active(id));
        Arc::new(PartitionState {
            leader: isr.first().copied(),
            isr,
            replicas,
            ..PartitionState::default()
        })
    });
    partitions.collect()
}

fn summary(topic: &Topic) -> CreatedTopic {
    CreatedTopic {
        partitions: topic.partitions.len() as i32,
        replication_factor: topic
            .partitions
            .first()
            .map_or(0, |first| first.replicas.len() as i16),
        configs: topic.configs.clone(),
    }
}

fn check_name(image: &Image, name: &str) -> Result<(), Refusal> {
    check_topic_name(name)?;
    if name == RESERVED_NAME {
        return Err(Refusal::new(
            ErrorCode::InvalidRequest,
            format!("The name {name} is reserved."),
        ));
    }
    if image.topic_named(name).is_some() {
        return Err(Refusal::new(
            ErrorCode::TopicAlreadyExists,
            format!("Topic '{name}' already exists."),
        ));
    }
    // Metric names cannot tell the two apart.
    match image.topic_alike(name) {
        Some(other) => {
            let message = format!(
                "Topic '{name}' differs from '{}' only in '.' and '_'.",
                other.name
            );
            Err(Refusal::new(ErrorCode::InvalidTopicException, message))
        }
        None => Ok(()),
    }
}

fn assignment(draft: &Draft, new: &NewTopic) -> Result<Vec<Vec<NodeId>>, Refusal> {
    match &new.layout {
        Layout::Assigned(assignment) => {
            check_partition_count(draft, assignment.len())?;
            check_directory_names(&new.name, assignment.len())?;
            check_assignment(draft.image(), assignment, assignment[0].len())?;
            Ok(assignment.clone())
        }
        &Layout::Counts {
            partitions,
            replication_factor,
        } => {
            let factor = replication_factor
                .unwrap_or_else(|| draft.setting(&keys::DEFAULT_REPLICATION_FACTOR));
            if factor < 1 {
                return Err(Refusal::new(
                    ErrorCode::InvalidReplicationFactor,
                    "The replication factor must be at least 1.",
                ));
            }
            let partitions = partitions
                .unwrap_or_else(|| draft.setting(&keys::NUM_PARTITIONS))
                .max(0) as usize;
            check_partition_count(draft, partitions)?;
            check_directory_names(&new.name, partitions)?;
            placement::place(
                draft.image(),
                partitions,
                factor as usize,
                first_turn(new.id),
            )
        }
    }
}

fn check_partition_count(draft: &Draft, count: usize) -> Result<(), Refusal> {
    let (existing, limit) = (
        draft.image().partition_count(),
        keys::PARTITIONS_MAX.get(draft.file()),
    );
    if count == 0 {
        Err(Refusal::new(
            ErrorCode::InvalidPartitions,
            "A topic needs at least 1 partition.",
        ))
    } else if existing + count > limit {
        let message = format!(
            "The cluster has {existing} partitions, and {count} more would pass {} ({limit}).",
            keys::PARTITIONS_MAX.name()
        );
        Err(Refusal::new(ErrorCode::PolicyViolation, message))
    } else {
        Ok(())
    }
}

fn check_directory_names(topic: &str, partitions: usize) -> Result<(), Refusal> {
    let last = partitions - 1;
    if format!("{topic}-{last}").len() <= DIRECTORY_NAME_BYTES_MAX {
        return Ok(());
    }
    let message = format!(
        "The directory of partition {last} would have a name of over {DIRECTORY_NAME_BYTES_MAX} bytes. Use fewer partitions or a shorter topic name."
    );
    Err(Refusal::new(ErrorCode::InvalidPartitions, message))
}

/// Checks the replicas of partitions that are about to be created.
fn check_assignment(
    image: &Image,
    assignment: &[Vec<NodeId>],
    replication_factor: usize,
) -> Result<(), Refusal> {
    assignment.iter().try_for_each(|replicas| {
        check_replicas(image, replicas)?;
        orders::check_receivers(image, &[], replicas)?;
        if replicas.len() != replication_factor {
            let fault = format!("the first partition has {replication_factor} replica(s)");
            Err(invalid_assignment(replicas, &fault))
        } else if !replicas.iter().any(|&id| image.is_active(id)) {
            Err(invalid_assignment(replicas, "it names no active broker"))
        } else {
            Ok(())
        }
    })
}

pub(super) fn check_replicas(image: &Image, replicas: &[NodeId]) -> Result<(), Refusal> {
    let fault = if let Some(unknown) = replicas.iter().find(|&&id| image.broker(id).is_none()) {
        format!("broker {unknown} is not registered")
    } else if replicas.iter().collect::<BTreeSet<_>>().len() < replicas.len() {
        "it names a broker twice".into()
    } else if replicas.is_empty() {
        "it names no broker".into()
    } else {
        return Ok(());
    };
    Err(invalid_assignment(replicas, &fault))
}

fn invalid_assignment(replicas: &[NodeId], fault: &str) -> Refusal {
    let message = format!("The assignment {replicas:?} is invalid: {fault}.");
    Refusal::new(ErrorCode::InvalidReplicaAssignment, message)
}

pub(crate) fn delete(
    draft: &mut Draft,
    selector: &TopicSelector,
) -> Result<(TopicId, String), Refusal> {
    if !draft.setting(&keys::DELETE_TOPIC_ENABLE) {
        return Err(Refusal::new(
            ErrorCode::TopicDeletionDisabled,
            "delete.topic.enable is false.",
        ));
    }
    let topic = match selector {
        TopicSelector::Name(name) => named(draft.image(), name)?,
        TopicSelector::Id(id) => {
            let unknown = || {
                Refusal::new(
                    ErrorCode::UnknownTopicId,
                    format!("No topic has the id {id}."),
                )
            };
            draft.image().topic(*id).cloned().ok_or_else(unknown)?
        }
    };
    draft.note(
        Subject::Topic(&topic.name),
        format!("deleted topic {}", topic.name),
    );
    draft.push(Record::TopicDeleted(topic.id));
    draft.push(Record::ProducersForgotten(draft.image().next_producer_id()));
    Ok((topic.id, topic.name.to_string()))
}

pub(super) fn named(image: &Image, name: &str) -> Result<Arc<Topic>, Refusal> {
    let unknown = || {
        Refusal::new(
            ErrorCode::UnknownTopicOrPartition,
            format!("There is no topic {name:?}."),
        )
    };
    image.topic_named(name).cloned().ok_or_else(unknown)
}
