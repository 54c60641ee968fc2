//! Appends as the leader, and waits for the watermark to pass.

use std::sync::atomic::Ordering;
use std::time::Duration;

use highwater_metadata::Image;
use highwater_protocol::batch::ValidBatch;
use highwater_protocol::{ErrorCode, LeaderEpoch, Offset, Refusal};
use highwater_replication::Leadership;
use highwater_storage::{Log, Written};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use super::Partition;
use super::admission::check_batch;
use super::guards::{Guard, Guards};

const REFUSAL_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// The writes that a broker has refused for want of replicas, and not yet logged.
#[derive(Default)]
pub(crate) struct Refusals {
    count: u64,
    quiet_until: Option<Instant>,
}

impl Refusals {
    /// Counts one more. Returns them all if it is time for a line in the log.
    fn count_if_due(&mut self) -> Option<u64> {
        self.count += 1;
        let now = Instant::now();
        (self.quiet_until <= Some(now)).then(|| {
            self.quiet_until = Some(now + REFUSAL_LOG_INTERVAL);
            std::mem::take(&mut self.count)
        })
    }
}

pub(crate) struct Write {
    pub batch: ValidBatch,
    /// The size of the allocation that the batch is part of.
    pub pinned_bytes: usize,
    /// `acks=all`: refused below the minimum ISR, and awaited until it is committed.
    pub awaits_isr: bool,
    /// Set by a writer whose state is good for one leader epoch only.
    pub epoch: Option<LeaderEpoch>,
    /// What a batch needs to open a transaction.
    pub guard: Option<Guard>,
}

pub(crate) struct Appended {
    pub written: Written,
    pub log_start: Offset,
    pub commit: Commit,
}

/// The wait for some offset to be committed, or synced, under the present leader.
pub(crate) enum Commit {
    Done,
    Awaited(oneshot::Receiver<()>),
}

impl Commit {
    /// After an error the records may or may not end up committed.
    pub async fn wait(self, deadline: Instant) -> Result<(), ErrorCode> {
        let Self::Awaited(committed) = self else {
            return Ok(());
        };
        match timeout_at(deadline, committed).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) => Err(ErrorCode::NotLeaderOrFollower),
            Err(_) => Err(ErrorCode::RequestTimedOut),
        }
    }
}

impl Partition {
    pub fn append(&self, image: &Image, write: Write) -> Result<Appended, Refusal> {
        let guard = write.guard;
        self.append_checked(image, write, |log, guards, batch| {
            check_batch(image, self.id.topic, log, guards, batch, guard)
        })
    }

    /// `check` runs under the lock. It may refuse the batch, or find an earlier copy of it.
    pub(super) fn append_checked(
        &self,
        image: &Image,
        write: Write,
        check: impl FnOnce(&Log, &mut Guards, &ValidBatch) -> Result<Option<Written>, Refusal>,
    ) -> Result<Appended, Refusal> {
        let mut replica = self.replica.lock();
        self.schedule_isr_check(&mut replica);
        if replica.is_linked {
            // Its caller went by other metadata, and is told why when it tries again.
            return Err(self.not_leader());
        }
        let (log, leader) = (replica.as_leader(write.epoch)).map_err(|_| self.not_leader())?;
        let rules = &mut leader.rules;
        if write.awaits_isr && rules.is_below_min_isr() {
            return Err(self.refuse_below_minimum(rules));
        }

        let earlier_copy = check(log, &mut leader.guards, &write.batch)?;
        let signals = &self.context.signals;
        let written = match earlier_copy {
            Some(written) => written,
            None if signals.is_reserve_spent.load(Ordering::Relaxed) && signals.cannot_write() => {
                return Err(self.storage_refusal());
            }
            None => {
                let header = write.batch.header();
                let (bytes, records) = (header.size as u64, header.record_count as u64);
                let appended = log.append(
                    write.batch,
                    rules.epoch(),
                    rules.high_watermark(),
                    write.pinned_bytes,
                );
                let written = appended.map_err(|error| {
                    signals.write_failed(error);
                    self.storage_refusal()
                })?;
                self.traffic.count_in(bytes, records);
                self.sync_if_due(log);
                self.with_leader_context(image, log, |context| {
                    rules.record_append(written.base, context)
                });
                written
            }
        };

        let log_start = log.start();
        let commit = if write.awaits_isr {
            leader.commit_of(written.end)
        } else {
            leader.awaiting_sync.add(written.end, self.durable_end(log))
        };
        if earlier_copy.is_none() {
            replica.watchers.log_grew();
            replica.publish_watermark();
        }
        Ok(Appended {
            written,
            log_start,
            commit,
        })
    }

    pub(super) fn not_leader(&self) -> Refusal {
        let message = format!("This broker does not lead {self}.");
        Refusal::new(ErrorCode::NotLeaderOrFollower, message)
    }

    fn storage_refusal(&self) -> Refusal {
        let message = format!("The disk refused a write to {self}.");
        Refusal::new(ErrorCode::KafkaStorageError, message)
    }

    pub(super) fn refuse_below_minimum(&self, rules: &Leadership) -> Refusal {
        let (isr, minimum, missing) = (rules.isr(), rules.min_isr(), rules.missing());
        let message = format!(
            "The ISR of {self} is {isr:?}, and min.insync.replicas is {minimum}. Missing brokers: {missing:?}."
        );
        let count = self.context.refusals.lock().count_if_due();
        if let Some(count) = count {
            warn!(
                "refused {count} write(s) with NOT_ENOUGH_REPLICAS since the last such line. {message}"
            );
        }
        Refusal::new(ErrorCode::NotEnoughReplicas, message)
    }

    /// The wait for all that is in the log now.
    pub fn commit_of_log(&self, epoch: LeaderEpoch) -> Result<Commit, ErrorCode> {
        let mut replica = self.replica.lock();
        let (log, leader) = replica.as_leader(Some(epoch))?;
        Ok(leader.commit_of(log.end()))
    }
}
