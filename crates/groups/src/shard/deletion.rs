//! The ways in which offsets and groups end: by request, by age, and with their topic.

use std::collections::BTreeSet;

use highwater_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use highwater_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use highwater_protocol::{ErrorCode, StrBytes};

use super::Shard;
use super::groups::Group;
use crate::membership::Membership;
use crate::record::INHERITED_EPOCH;
use crate::{Context, GroupRecord, Journal, Moment, precheck, refuse};

/// Tombstones are appended in batches of about this size, well below any limit on a batch.
const TOMBSTONE_BATCH_BYTES: usize = 64 * 1024;
const TOMBSTONE_BYTES_BESIDE_GROUP_MAX: usize = 300;

impl<W> Shard<W> {
    /// The group goes last, so that a deletion which fails half way can be asked for again.
    pub fn delete_group(
        &mut self,
        context: &Context<'_>,
        id: &str,
        journal: &mut dyn Journal,
    ) -> Result<(), ErrorCode> {
        let emptied = self.groups.update(id, context.now, |group| {
            if !group.membership.is_empty() {
                return Err(ErrorCode::NonEmptyGroup);
            }
            group.forget(&group.offsets.partitions(), journal)
        });
        emptied.unwrap_or(Err(ErrorCode::GroupIdNotFound))?;
        self.drop_group(id, journal)
    }

    /// Takes a group without members or offsets.
    pub(super) fn drop_group(
        &mut self,
        id: &str,
        journal: &mut dyn Journal,
    ) -> Result<(), ErrorCode> {
        if let Some(group) = self.groups.get(id) {
            let tombstones = group.membership.tombstones()?;
            if !tombstones.is_empty() {
                journal.append(&tombstones)?;
            }
            self.groups.remove(id);
        }
        Ok(())
    }

    /// The partitions of the request in which its group has an offset.
    pub fn committed_among<'a>(
        &self,
        request: &'a OffsetDeleteRequest,
    ) -> BTreeSet<(&'a str, i32)> {
        let Some(group) = self.groups.get(&request.group_id) else {
            return BTreeSet::new();
        };
        let named = request.topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions.map(move |partition| (&topic.name.0, partition.partition_index))
        });
        let committed = named.filter(|(topic, index)| group.offsets.contains(topic, *index));
        committed
            .map(|(topic, index)| (topic.as_str(), index))
            .collect()
    }

    pub fn delete_offsets(
        &mut self,
        context: &Context<'_>,
        request: &OffsetDeleteRequest,
        journal: &mut dyn Journal,
    ) -> OffsetDeleteResponse {
        let outcome = precheck::group_id(&request.group_id).and_then(|()| {
            let outcome = self.groups.update(&request.group_id, context.now, |group| {
                group.delete_offsets(context, request, journal)
            });
            outcome.unwrap_or(Err(ErrorCode::GroupIdNotFound))
        });
        outcome.unwrap_or_else(refuse::delete_offsets)
    }

    /// An offset lasts while a member subscribes to its topic, and otherwise for the retention
    /// time since it was committed or since the group emptied, whichever is later.
    ///
    /// What the journal refuses is left for the next check.
    pub(super) fn expire_offsets(
        &mut self,
        id: &str,
        moment: Moment<'_>,
        journal: &mut dyn Journal,
    ) {
        let retention_ms = self.settings.offsets_retention.as_millis();
        let retention_ms = i64::try_from(retention_ms).unwrap_or(i64::MAX);
        let has_ended = self.groups.update(id, moment.now, |group| {
            if let Membership::Classic(classic) = &group.membership
                && !(classic.is_stable() || classic.is_vacant())
            {
                return None;
            }
            let subscribed = group.membership.subscribed_topics(moment.image)?;
            let emptied_at_ms = group.membership.emptied_at_ms().unwrap_or(i64::MIN);
            let expired = group.offsets.select_stable(|topic, offset| {
                let by_age = offset
                    .committed_at_ms
                    .max(emptied_at_ms)
                    .saturating_add(retention_ms);
                // While the source is away, nothing renews what it has given.
                let is_linked = (offset.topic_id)
                    .and_then(|id| moment.image.links().topic(id))
                    .is_some();
                let follows_source = is_linked && offset.leader_epoch == INHERITED_EPOCH;
                !subscribed.contains(topic)
                    && !follows_source
                    && offset.expires_at_ms.unwrap_or(by_age) <= moment.wall_clock_ms
            });
            group.forget(&expired, journal).ok()?;
            Some(group.holds_nothing())
        });
        if has_ended == Some(Some(true)) {
            let _ = self.drop_group(id, journal);
        }
    }

    /// Deletes the offsets of topics that are gone, or were created again under a new id.
    ///
    /// This reads every offset. What the journal refuses is left for the next call.
    pub fn forget_deleted_topics(&mut self, moment: Moment<'_>, journal: &mut dyn Journal) {
        for id in self.groups.ids() {
            let outcome = self.groups.update(&id, moment.now, |group| {
                group.forget(&group.offsets.orphans(moment.image), journal)
            });
            if let Some(Err(_)) = outcome {
                return;
            }
        }
    }
}

impl<W> Group<W> {
    fn delete_offsets(
        &mut self,
        context: &Context<'_>,
        request: &OffsetDeleteRequest,
        journal: &mut dyn Journal,
    ) -> Result<OffsetDeleteResponse, ErrorCode> {
        if let Membership::Classic(classic) = &self.membership
            && !(classic.is_empty() || classic.has_consumers())
        {
            return Err(ErrorCode::NonEmptyGroup);
        }

        let subscribed = self.membership.subscribed_topics(context.image);
        let (mut doomed, mut topics) = (BTreeSet::new(), Vec::new());
        for topic in &request.topics {
            let (name, known) = (&topic.name.0, context.image.topic_named(&topic.name));
            let is_in_use = subscribed.as_ref().is_none_or(|names| names.contains(name));
            let partitions = topic.partitions.iter().map(|partition| {
                let index = partition.partition_index;
                let error = match known.and_then(|known| known.partition(index)) {
                    None => Some(ErrorCode::UnknownTopicOrPartition),
                    Some(_) => is_in_use.then_some(ErrorCode::GroupSubscribedToTopic),
                };
                if error.is_none() && self.offsets.contains(name, index) {
                    doomed.insert((name.clone(), index));
                }
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(error.map_or(0, |error| error.code()))
            });
            let answer = OffsetDeleteResponseTopic::default().with_name(topic.name.clone());
            topics.push(answer.with_partitions(partitions.collect()));
        }
        self.forget(&Vec::from_iter(doomed), journal)?;
        Ok(OffsetDeleteResponse::default().with_topics(topics))
    }

    fn forget(
        &mut self,
        partitions: &[(StrBytes, i32)],
        journal: &mut dyn Journal,
    ) -> Result<(), ErrorCode> {
        let id = self.membership.id();
        let batch_length =
            TOMBSTONE_BATCH_BYTES.div_ceil(id.len() + TOMBSTONE_BYTES_BESIDE_GROUP_MAX);
        for batch in partitions.chunks(batch_length) {
            let tombstones = batch
                .iter()
                .map(|(topic, index)| GroupRecord::offset(id, topic, *index, None));
            journal.append(&tombstones.collect::<Result<Vec<_>, _>>()?)?;
            for (topic, index) in batch {
                self.offsets.remove(topic, *index);
            }
        }
        Ok(())
    }
}
