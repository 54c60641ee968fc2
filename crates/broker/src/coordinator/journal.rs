//! Appends each change of a shard to its log. A change is one batch, whatever its size, so no
//! crash leaves a part of it.

use std::sync::Arc;
use std::time::Duration;

use highwater_groups::{CHANGE_BYTES_MAX, Event, GroupRecord, Journal, Moment};
use highwater_protocol::batch::{BatchBuilder, Rules, ValidBatch};
use highwater_protocol::{ErrorCode, LeaderEpoch};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use crate::partition::{Partition, Write};

const OVERSIZE_LOG_INTERVAL: Duration = Duration::from_secs(10);
const LOGGED_ID_BYTES_MAX: usize = 200;

/// The log of one offsets partition, for one leader epoch.
pub(super) struct ShardLog {
    pub partition: Arc<Partition>,
    pub epoch: LeaderEpoch,
    pub quiet_until: Mutex<Option<Instant>>,
}

/// What a step writes, which decides how large that may be.
#[derive(Clone, Copy)]
pub(super) enum Content {
    /// One client chooses how many to commit at once, and `max.message.bytes` holds as in Kafka.
    Offsets,
    /// No one client can make a group smaller.
    Members,
}

impl Content {
    pub fn of(event: Event<'_>) -> Self {
        match event {
            Event::Commit(_) => Self::Offsets,
            _ => Self::Members,
        }
    }
}

pub(super) struct Appender<'a> {
    pub log: &'a ShardLog,
    pub moment: Moment<'a>,
    pub content: Content,
}

impl Appender<'_> {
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

        let (now, mut quiet_until) = (Instant::now(), self.log.quiet_until.lock());
        if *quiet_until <= Some(now) {
            *quiet_until = Some(now + OVERSIZE_LOG_INTERVAL);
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

impl Journal for Appender<'_> {
    fn append(&mut self, records: &[GroupRecord]) -> Result<(), ErrorCode> {
        let Some(first) = records.first() else {
            return Ok(());
        };
        let mut builder = BatchBuilder::new(self.moment.wall_clock_ms);
        for record in records {
            builder.push(Some(&record.key), record.value.as_deref());
        }
        self.check_size(builder.size(), first)?;
        let batch = ValidBatch::new(builder.finish(None), &Rules::default(), &mut 0);

        let write = Write {
            batch: batch.map_err(|_| ErrorCode::UnknownServerError)?,
            pinned_bytes: 0,
            awaits_isr: true,
            epoch: Some(self.log.epoch),
        };
        let appended = self.log.partition.append(self.moment.image, write);
        appended
            .map(drop)
            .map_err(|refusal| coordinator_error(refusal.error_code()))
    }
}

/// Clients understand only the coordinator's own errors.
pub(super) fn coordinator_error(error: ErrorCode) -> ErrorCode {
    match error {
        ErrorCode::NotEnoughReplicas | ErrorCode::RequestTimedOut => {
            ErrorCode::CoordinatorNotAvailable
        }
        _ => ErrorCode::NotCoordinator,
    }
}
