//! Offsets that are committed in a transaction, and wait for its marker (KIP-447).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use highwater_protocol::batch::TransactionResult;
use highwater_protocol::{ErrorCode, StrBytes};

use super::Shard;
use super::groups::Group;
use crate::RecordError;
use crate::record::Record;

/// A group's partitions, each a topic's name and an index.
type Partitions = BTreeSet<(StrBytes, i32)>;

/// Where each open transaction has offsets, by producer id. Some may have been deleted since.
#[derive(Default)]
pub(super) struct OpenTransactions(BTreeMap<i64, BTreeMap<StrBytes, Partitions>>);

impl OpenTransactions {
    pub fn add(&mut self, producer_id: i64, group: &StrBytes, topic: StrBytes, index: i32) {
        let groups = self.0.entry(producer_id).or_default();
        let partitions = groups.entry(group.clone()).or_default();
        partitions.insert((topic, index));
    }

    /// The number of a transaction's offsets in each group.
    pub fn items(&self, producer_id: i64) -> impl Iterator<Item = usize> {
        let groups = self.0.get(&producer_id).into_iter().flatten();
        groups.map(|(_, partitions)| partitions.len())
    }

    fn take(&mut self, producer_id: i64) -> BTreeMap<StrBytes, Partitions> {
        self.0.remove(&producer_id).unwrap_or_default()
    }
}

impl<W> Shard<W> {
    /// Follows the append of a transaction's marker.
    pub fn end_transaction(&mut self, producer_id: i64, result: TransactionResult, now: Instant) {
        for (id, partitions) in self.transactions.take(producer_id) {
            self.groups.update(&id, now, |group| {
                group.end_transaction(producer_id, partitions, result);
            });
        }
    }

    /// As [`replay`](Self::replay), for a record of a transactional batch.
    pub fn replay_in_transaction(
        &mut self,
        producer_id: i64,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), RecordError> {
        let Record::Offset {
            group,
            topic,
            index,
            value: Some(offset),
        } = Record::decode(key, value)?
        else {
            return Err(RecordError::Malformed(
                "something other than an offset, in a transaction",
            ));
        };
        (self.transactions).add(producer_id, &group, topic.clone(), index);
        self.groups.replay(&group, |group| {
            (group.offsets).insert_pending(producer_id, topic, index, offset);
        });
        Ok(())
    }

    /// As [`replay`](Self::replay), for a transaction's marker.
    pub fn replay_marker(&mut self, producer_id: i64, result: TransactionResult) {
        for (id, partitions) in self.transactions.take(producer_id) {
            self.groups.replay(&id, |group| {
                group.end_transaction(producer_id, partitions, result);
            });
        }
    }
}

impl<W> Group<W> {
    fn end_transaction(
        &mut self,
        producer_id: i64,
        partitions: Partitions,
        result: TransactionResult,
    ) {
        let is_commit = result == TransactionResult::Commit;
        for partition in partitions {
            (self.offsets).end_transaction(producer_id, partition, is_commit);
        }
    }
}

/// Older producers know only the errors of the classic protocol.
pub(super) fn as_producers_know_it(error: ErrorCode) -> ErrorCode {
    match error {
        ErrorCode::StaleMemberEpoch => ErrorCode::IllegalGeneration,
        _ => error,
    }
}
