//! One shard: its loading, its timers and its log.
//!
//! A shard's state changes as soon as its records are in the leader's log. What keeps
//! that safe is that no answer leaves until the log, as it then stood, is committed.

use std::sync::Arc;
use std::time::Duration;

use highwater_groups::{GroupRecord, Journal, Moment};
use highwater_metadata::Image;
use highwater_protocol::batch::{BatchBuilder, INFLATED_BYTES_MAX, Rules, ValidBatch, batches};
use highwater_protocol::{ErrorCode, LeaderEpoch, Offset};
use highwater_storage::Read;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::warn;

use super::Groups;
use crate::node::Node;
use crate::partition::{Partition, Write};

const LOAD_BYTES_PER_READ: usize = 1 << 20;
const LOAD_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// One offsets partition, for one leader epoch.
pub(crate) struct Led {
    partition: Arc<Partition>,
    pub(super) epoch: LeaderEpoch,
    commit_timeout: Duration,
    /// Before loading ends, and after leadership does, the error to answer with.
    groups: Mutex<Result<Groups, ErrorCode>>,
    /// Rung when the next deadline moves closer.
    rescheduled: Notify,
}

impl Led {
    pub(super) fn new(
        partition: Arc<Partition>,
        epoch: LeaderEpoch,
        commit_timeout: Duration,
    ) -> Self {
        Self {
            partition,
            epoch,
            commit_timeout,
            groups: Mutex::new(Err(ErrorCode::CoordinatorLoadInProgress)),
            rescheduled: Notify::new(),
        }
    }

    /// Dropping the state answers the members that wait with NOT_COORDINATOR.
    pub(super) fn resign(&self) {
        *self.groups.lock() = Err(ErrorCode::NotCoordinator);
    }

    /// Runs one step of the state machine, and passes on the answers that it makes due.
    pub fn step<T>(
        &self,
        node: &Node,
        step: impl FnOnce(&mut Groups, Moment<'_>, &mut dyn Journal) -> T,
    ) -> Result<T, ErrorCode> {
        let mut groups = self.groups.lock();
        let groups = groups.as_mut().map_err(|error| *error)?;
        let deadline = groups.next_deadline();
        // Taken under the lock, so that a shard never sees the metadata go back.
        let image = &node.image();
        let moment = Moment {
            now: highwater_host::now(),
            wall_clock_ms: node.host.wall_clock_ms(),
            image,
        };
        let result = step(
            groups,
            moment,
            &mut Appender {
                led: self,
                node,
                image,
            },
        );
        for (waiter, response) in groups.take_responses() {
            let _ = waiter.send(response);
        }
        if groups
            .next_deadline()
            .is_some_and(|next| deadline.is_none_or(|deadline| next < deadline))
        {
            self.rescheduled.notify_one();
        }
        Ok(result)
    }

    /// Waits until all that the shard has written so far is committed.
    pub fn committed(&self) -> impl Future<Output = Result<(), ErrorCode>> + use<> {
        let commit = self.partition.commit_of_log(self.epoch);
        let deadline = Instant::now() + self.commit_timeout;
        async move {
            commit
                .map_err(coordinator_error)?
                .wait(deadline)
                .await
                .map_err(coordinator_error)
        }
    }

    pub(super) async fn run(self: Arc<Self>, node: Arc<Node>) {
        // Whatever interrupts the reading, it goes on until the shard resigns and this task ends.
        let (mut groups, mut next) = (Groups::new(node.coordinator.settings.clone()), Offset(0));
        while self.load(&node, &mut groups, &mut next).await.is_err() {
            sleep(LOAD_RETRY_INTERVAL).await;
        }
        groups.loaded(highwater_host::now());
        {
            let mut slot = self.groups.lock();
            if matches!(*slot, Err(ErrorCode::CoordinatorLoadInProgress)) {
                *slot = Ok(groups);
            }
        }
        tokio::join!(biased; self.expire(&node), self.forget_deleted_topics(&node));
    }

    async fn expire(&self, node: &Node) {
        let expire = |groups: &mut Groups, moment: Moment<'_>, journal: &mut dyn Journal| {
            groups.expire(moment, journal);
            groups.next_deadline()
        };
        while let Ok(deadline) = self.step(node, expire) {
            match deadline {
                Some(deadline) => {
                    drop(timeout_at(deadline.into(), self.rescheduled.notified()).await)
                }
                None => self.rescheduled.notified().await,
            }
        }
    }

    async fn forget_deleted_topics(&self, node: &Node) {
        let mut deletions = node.topic_deletions.subscribe();
        loop {
            let _ = self.step(node, Groups::forget_deleted_topics);
            let _ = deletions.changed().await;
        }
    }

    async fn load(
        &self,
        node: &Node,
        groups: &mut Groups,
        next: &mut Offset,
    ) -> Result<(), ErrorCode> {
        while let Some(read) = self
            .partition
            .read_own(self.epoch, *next, LOAD_BYTES_PER_READ)?
        {
            let read = match read {
                Read::Ready(read) => read,
                Read::Cold(read) => {
                    let read = self.partition.read_disk(&node.host, move || read.run());
                    let Some(read) = read.await? else { continue };
                    read
                }
            };
            *next = read.next;
            let read_batches = read
                .buffers
                .iter()
                .flat_map(|buffer| batches(buffer))
                .flatten();
            for records in read_batches.filter_map(|batch| batch.records(INFLATED_BYTES_MAX).ok()) {
                for record in records.iter().flatten() {
                    if let Err(error) = groups.replay(
                        record.key.unwrap_or_default(),
                        record.value,
                        record.timestamp,
                    ) {
                        warn!(
                            "{}: skipping the record at offset {}: {error}",
                            self.partition, record.offset
                        );
                    }
                }
            }
        }
        Ok(())
    }
}

struct Appender<'a> {
    led: &'a Led,
    node: &'a Node,
    image: &'a Image,
}

impl Journal for Appender<'_> {
    fn append(&mut self, records: &[GroupRecord]) -> Result<(), ErrorCode> {
        let mut builder = BatchBuilder::new(self.node.host.wall_clock_ms());
        records
            .iter()
            .for_each(|record| builder.push(Some(&record.key), record.value.as_deref()));
        let partition = &self.led.partition;
        let rules = Rules {
            batch_bytes_max: partition.settings().batch_bytes_max,
            ..Rules::default()
        };
        let batch = ValidBatch::new(builder.finish(None), &rules, &mut 0);
        let batch = batch.map_err(|_| ErrorCode::InvalidCommitOffsetSize)?;

        let write = Write {
            batch,
            pinned_bytes: 0,
            awaits_isr: true,
            epoch: Some(self.led.epoch),
        };
        let appended = partition.append(self.image, write);
        appended
            .map(drop)
            .map_err(|refusal| coordinator_error(refusal.error_code()))
    }
}

/// Clients understand only the coordinator's own errors.
fn coordinator_error(error: ErrorCode) -> ErrorCode {
    match error {
        ErrorCode::NotEnoughReplicas | ErrorCode::RequestTimedOut => {
            ErrorCode::CoordinatorNotAvailable
        }
        _ => ErrorCode::NotCoordinator,
    }
}
