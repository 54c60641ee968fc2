//! The offsets that a group has committed on the source of a link.
//!
//! They are taken over until the group is active here: until it has had a member, or a commit of
//! its own. Both show in the log, so that outlasts a failover.

use highwater_protocol::{ErrorCode, Offset, PartitionId, text};

use super::Shard;
use super::groups::Group;
use crate::record::{CommittedOffset, INHERITED_EPOCH};
use crate::{GroupRecord, Journal, Moment, precheck};

/// An unchanged offset is written again this often, so that it expires no sooner than the source's.
const RENEWAL_MS: i64 = 60 * 60 * 1000;

/// So many fit in a batch, even with the longest metadata that is allowed by default.
const OFFSETS_PER_APPEND: usize = 100;

/// What a group has committed for one partition of the source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceOffset {
    /// Of the copy.
    pub partition: PartitionId,
    pub offset: Offset,
    pub metadata: String,
    /// The copy's high watermark.
    pub copied: Offset,
}

impl<W> Group<W> {
    fn is_active_here(&self) -> bool {
        let inherited_at = self.offsets.inherited_at_ms();
        !self.membership.is_vacant()
            || self.offsets.has_own()
            || (inherited_at.is_some() && self.membership.emptied_at_ms() >= inherited_at)
    }
}

impl<W> Shard<W> {
    /// Returns false, and writes nothing, if the group is active here.
    pub fn inherit_offsets(
        &mut self,
        moment: Moment<'_>,
        group_id: &str,
        offsets: &[SourceOffset],
        journal: &mut dyn Journal,
    ) -> Result<bool, ErrorCode> {
        precheck::group_id(group_id)?;
        let group = self.groups.get(group_id);
        if group.is_some_and(Group::is_active_here) {
            return Ok(false);
        }

        let retention_ms = self.settings.offsets_retention.as_millis();
        let renewal_ms = (retention_ms / 2).min(RENEWAL_MS as u128) as i64;
        let changed = offsets.iter().filter_map(|source| {
            let PartitionId { topic, index } = source.partition;
            moment.image.links().topic(topic)?;
            let name = text(&moment.image.topic(topic)?.name);
            let before = group.and_then(|group| group.offsets.committed_for(&name, index));
            let before = before.filter(|before| before.topic_id == Some(topic));
            // A new leader's watermark may lag behind what is known to be copied.
            let copied = before.map_or(0, |it| it.offset).max(source.copied.0);
            let offset = CommittedOffset {
                offset: source.offset.0.min(copied),
                leader_epoch: INHERITED_EPOCH,
                metadata: text(&source.metadata),
                committed_at_ms: moment.wall_clock_ms,
                expires_at_ms: None,
                topic_id: Some(topic),
            };
            let is_current = before.is_some_and(|before| {
                (before.offset, &before.metadata) == (offset.offset, &offset.metadata)
                    && moment.wall_clock_ms - before.committed_at_ms < renewal_ms
            });
            (!is_current).then_some((name, index, offset))
        });

        let mut changed = Vec::from_iter(changed);
        while !changed.is_empty() {
            let some = changed.split_off(changed.len().saturating_sub(OFFSETS_PER_APPEND));
            let records = (some.iter()).map(|(name, index, it)| {
                GroupRecord::offset(&text(group_id), name, *index, Some(it))
            });
            journal.append(&records.collect::<Result<Vec<_>, _>>()?)?;
            self.groups.create_if_absent(group_id);
            self.groups.update(group_id, moment.now, |group| {
                for (name, index, offset) in some {
                    group.offsets.insert(name, index, offset);
                }
            });
        }
        Ok(true)
    }
}
