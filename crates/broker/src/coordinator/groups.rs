//! Consumer groups, as a state machine on the offsets topic.

use std::time::{Duration, Instant};

use highwater_groups::{
    Assignor, CHANGE_BYTES_MAX, Event, GroupRecord, GroupSettings, Journal, RecordError, Response,
    Shard,
};
use highwater_metadata::settings::{Settings, keys};
use highwater_protocol::ErrorCode;
use highwater_protocol::batch::{BatchBuilder, BatchHeader, Marker, Record};
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::journal::{Appender, Moment};
use super::machine::StateMachine;
use crate::state::InternalTopic;

/// As good as never, and still far from overflowing a deadline.
const CHECK_INTERVAL_MAX: Duration = Duration::from_hours(100 * 365 * 24);

const LOGGED_ID_BYTES_MAX: usize = 200;

pub(crate) type Groups = Shard<oneshot::Sender<Response>>;

#[derive(Clone, Copy)]
pub(crate) enum Content {
    /// One client chooses how many to commit at once, and `max.message.bytes` holds as in Kafka.
    Offsets,
    /// No one client can make a group smaller.
    Members,
}

impl StateMachine for Groups {
    const TOPIC: InternalTopic = InternalTopic::OFFSETS;

    type Event<'a> = Event<'a>;
    type Content = Content;
    type RecordError = RecordError;

    const TIMEOUTS: Event<'static> = Event::Timeouts;
    const TOPICS_DELETED: Event<'static> = Event::WholeShard;

    fn partition_for(group_id: &str, partition_count: usize) -> i32 {
        highwater_groups::partition_for(group_id, partition_count)
    }

    fn replay(&mut self, batch: &BatchHeader, record: Record<'_>) -> Result<(), RecordError> {
        let (key, value) = (record.key.unwrap_or_default(), record.value);
        if batch.is_control() {
            let marker = Marker::from_record(batch, key, value.unwrap_or_default());
            let marker = marker.ok_or(RecordError::Malformed("an unknown kind of marker"))?;
            self.replay_marker(marker.producer_id, marker.result);
            return Ok(());
        }
        match batch.producer.filter(|_| batch.is_transactional()) {
            Some(producer) => self.replay_in_transaction(producer.id, key, value),
            None => Shard::replay(self, key, value, record.timestamp),
        }
    }

    fn loaded(&mut self, now: Instant) {
        Shard::loaded(self, now);
    }

    fn is_brief(&self, event: Event<'_>, moment: Moment<'_>) -> bool {
        Shard::is_brief(self, event, moment.into())
    }

    fn content(event: Event<'_>) -> Content {
        match event {
            Event::Commit(_) => Content::Offsets,
            _ => Content::Members,
        }
    }

    fn wake_waiters(&mut self) {
        for (waiter, response) in self.take_responses() {
            let _ = waiter.send(response);
        }
        for line in self.take_log_lines() {
            info!("{line}");
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        Shard::next_deadline(self)
    }

    fn expire(&mut self, moment: Moment<'_>, journal: &mut Appender<'_, Content>) {
        self.expire_some(moment.into(), journal);
    }

    fn forget_deleted_topics(&mut self, moment: Moment<'_>, journal: &mut Appender<'_, Content>) {
        Shard::forget_deleted_topics(self, moment.into(), journal);
    }
}

impl<'a> From<Moment<'a>> for highwater_groups::Moment<'a> {
    fn from(moment: Moment<'a>) -> Self {
        Self {
            now: moment.now,
            wall_clock_ms: moment.wall_clock_ms,
            image: moment.image,
        }
    }
}

impl Journal for Appender<'_, Content> {
    fn append(&mut self, records: &[GroupRecord]) -> Result<(), ErrorCode> {
        match self.batch_of(records)? {
            Some(builder) => self.append_batch(builder),
            None => Ok(()),
        }
    }
}

impl Appender<'_, Content> {
    /// `None` if there are no records.
    pub(super) fn batch_of(
        &self,
        records: &[GroupRecord],
    ) -> Result<Option<BatchBuilder>, ErrorCode> {
        let Some(first) = records.first() else {
            return Ok(None);
        };
        let mut builder = BatchBuilder::new(self.moment.wall_clock_ms);
        for record in records {
            builder.push(Some(&record.key), record.value.as_deref());
        }
        self.check_size(builder.size(), first)?;
        Ok(Some(builder))
    }

    fn check_size(&self, size: usize, first: &GroupRecord) -> Result<(), ErrorCode> {
        let partition = &self.log.partition;
        let setting = partition.settings().batch_bytes_max;
        let (limit, error) = match self.content {
            Content::Offsets => (setting, ErrorCode::InvalidCommitOffsetSize),
            Content::Members => (setting.max(CHANGE_BYTES_MAX), ErrorCode::MessageTooLarge),
        };
        if size <= limit {
            return Ok(());
        }

        if self.log.may_warn() {
            let group = first.group_id().unwrap_or_default();
            warn!(
                "{partition}: refused a change to group {:?}: it has {size} bytes, and the \
                 limit is {limit}. Raise max.message.bytes of {} to allow more.",
                &group[..group.floor_char_boundary(LOGGED_ID_BYTES_MAX)],
                partition.topic
            );
        }
        Err(error)
    }
}

pub(super) fn assignment_interval(settings: &Settings) -> Duration {
    settings
        .get(&keys::CONSUMER_ASSIGNMENT_INTERVAL)
        .min(CHECK_INTERVAL_MAX)
}

pub(super) fn group_settings(settings: &Settings) -> GroupSettings {
    let migration = settings.get(&keys::CONSUMER_MIGRATION).to_ascii_lowercase();
    let assignors = settings.get(&keys::CONSUMER_ASSIGNORS);
    GroupSettings {
        session_timeout_min: settings.get(&keys::GROUP_SESSION_MIN),
        session_timeout_max: settings.get(&keys::GROUP_SESSION_MAX),
        initial_rebalance_delay: settings.get(&keys::GROUP_INITIAL_REBALANCE_DELAY),
        group_size_max: settings.get(&keys::GROUP_SIZE_MAX),
        offset_metadata_bytes_max: settings.get(&keys::OFFSET_METADATA_BYTES_MAX),
        offsets_retention: Duration::from_mins(settings.get(&keys::OFFSETS_RETENTION_MINUTES)),
        retention_check_interval: settings
            .get(&keys::OFFSETS_RETENTION_INTERVAL)
            .min(CHECK_INTERVAL_MAX),
        consumer_session_timeout: settings.get(&keys::CONSUMER_SESSION_TIMEOUT),
        consumer_heartbeat_interval: settings.get(&keys::CONSUMER_HEARTBEAT_INTERVAL),
        consumer_group_size_max: settings.get(&keys::CONSUMER_GROUP_SIZE_MAX),
        assignors: assignors
            .iter()
            .filter_map(|name| Assignor::named(name))
            .collect(),
        upgrades: matches!(&*migration, "bidirectional" | "upgrade"),
        downgrades: matches!(&*migration, "bidirectional" | "downgrade"),
    }
}
