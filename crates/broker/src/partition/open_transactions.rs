//! What holds a leader's `read_committed` consumers back, and how an operator ends it.

use highwater_diagnosis::hanging::Sighting;
use highwater_metadata::Image;
use highwater_metadata::transactions::Question;
use highwater_protocol::batch::{Marker, Producer, TransactionResult};
use highwater_protocol::{ErrorCode, Offset, Refusal};
use highwater_storage::{Log, OpenTransaction, ProducerState};

use super::{Commit, Partition, Replica, Role};

/// An open transaction, and its producer's state at that moment.
pub(crate) struct OpenAt {
    pub sighting: Sighting,
    producer: ProducerState,
}

impl OpenAt {
    /// It has the epochs that the log already has, so it fences no producer and no coordinator.
    pub fn abort_marker(&self) -> Marker {
        Marker {
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            result: TransactionResult::Abort,
            coordinator_epoch: self.producer.coordinator_epoch.max(0),
        }
    }

    fn check_unchanged(&self, log: &Log) -> Result<(), Refusal> {
        let is_same = log.producer(self.producer.id) == Some(self.producer);
        if is_same && log.outcomes_unknown_from().is_none() {
            return Ok(());
        }
        let message = "Nothing was aborted, because the transaction changed while the \
                       coordinators were asked. Stop its producer, and try again.";
        Err(Refusal::new(ErrorCode::InvalidTxnState, message))
    }
}

impl Replica {
    fn led_log(&self) -> Option<&Log> {
        (self.log.as_ref()).filter(|_| matches!(self.role, Role::Leader(_)))
    }
}

impl Partition {
    /// Empty unless it leads. `None` while damage may hide a marker, since a transaction that
    /// looks open may then have been committed.
    pub fn oldest_transactions(&self, count: usize) -> Option<Vec<Sighting>> {
        let replica = self.replica.peek();
        let Some(log) = replica.led_log() else {
            return Some(Vec::new());
        };
        // No coordinator here knows a source's transaction, and none of them can hang.
        let ours =
            (log.open_transactions()).filter(|it| !Producer::is_inherited_id(it.producer_id));
        let oldest = ours.take(count);
        let sightings = oldest.map(|open| self.sighting(&replica, log, open));
        (log.outcomes_unknown_from().is_none()).then(|| sightings.collect())
    }

    /// How far the last stable offset is behind the high watermark, if it leads.
    pub fn last_stable_offset_lag(&self) -> Option<i64> {
        let replica = self.replica.peek();
        let stable = replica
            .led_log()?
            .last_stable_offset(replica.high_watermark);
        Some((replica.high_watermark - stable).max(0))
    }

    pub fn transaction_at(&self, first_offset: Offset) -> Result<OpenAt, Refusal> {
        let replica = self.replica.lock();
        let log = replica.led_log().ok_or_else(|| self.not_leader())?;
        let refuse = |message| Refusal::new(ErrorCode::InvalidTxnState, message);
        if replica.is_linked {
            return Err(refuse(format!(
                "{self} follows another cluster, and its transactions can only be ended there."
            )));
        }
        if log.outcomes_unknown_from().is_some() {
            return Err(refuse(format!(
                "Damage in {self} may hide a transaction's marker. It has to be repaired or given up first."
            )));
        }
        let mut open = log.open_transactions();
        let found = open.find(|open| open.first_offset == first_offset);
        let found = found.and_then(|open| {
            Some(OpenAt {
                sighting: self.sighting(&replica, log, open),
                producer: log.producer(open.producer_id)?,
            })
        });
        found.ok_or_else(|| {
            refuse(format!(
                "No open transaction of {self} begins at offset {first_offset}."
            ))
        })
    }

    /// A producer that has written since may have begun a transaction that a coordinator knows.
    pub fn check_unchanged(&self, open: &OpenAt) -> Result<(), Refusal> {
        let replica = self.replica.lock();
        open.check_unchanged(replica.led_log().ok_or_else(|| self.not_leader())?)
    }

    /// Checks that under the same lock as it appends the marker.
    pub fn abort_if_unchanged(&self, image: &Image, open: &OpenAt) -> Result<Commit, Refusal> {
        let epoch = Some(open.sighting.question.leader_epoch);
        self.append_marker_if(image, open.abort_marker(), false, epoch, |log| {
            open.check_unchanged(log)
        })
    }

    fn sighting(&self, replica: &Replica, log: &Log, open: OpenTransaction) -> Sighting {
        let question = Question {
            partition: self.id,
            leader_epoch: replica.leader_epoch,
            producer_id: open.producer_id,
            first_offset: open.first_offset,
        };
        let waiting = replica.high_watermark - open.first_offset.max(log.start());
        Sighting {
            question,
            waiting_records: waiting.max(0) as u64,
        }
    }
}
