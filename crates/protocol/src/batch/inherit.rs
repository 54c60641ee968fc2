//! Makes a batch of another cluster fit one of our logs. Its records stay as they are.

use super::header::LOG_APPEND_TIME_BIT;
use super::{Batch, BatchHeader, Producer};
use crate::LeaderEpoch;

/// No cluster hands out a producer id as high as this. Each copy adds it to a batch's id, so
/// inherited producers stay apart from ours and from each other, also along a chain of copies.
const INHERITED_IDS: i64 = 1 << 56;

impl Producer {
    /// The id under which a copy holds the batches that had `id` at the source.
    pub fn inherited_id(id: i64) -> Option<i64> {
        id.checked_add(INHERITED_IDS)
    }

    /// Whether the id is only found in copies, so that no coordinator here knows it.
    pub fn is_inherited_id(id: i64) -> bool {
        id >= INHERITED_IDS
    }
}

impl BatchHeader {
    /// Whether its time is a broker's, and so differs each time that it is sent.
    pub fn has_log_append_time(&self) -> bool {
        self.has(LOG_APPEND_TIME_BIT)
    }
}

impl Batch<'_> {
    /// Appends the batch to `output` under our leader epoch and an inherited producer id. It gets
    /// a new checksum, so verify it first. `None` if its id has been inherited too often.
    pub fn inherit(&self, leader_epoch: LeaderEpoch, output: &mut Vec<u8>) -> Option<()> {
        let producer = match self.header.producer.filter(|it| !it.is_forgotten()) {
            Some(producer) => Some(Producer {
                id: Producer::inherited_id(producer.id)?,
                ..producer
            }),
            None => None,
        };
        let start = output.len();
        output.extend_from_slice(self.bytes);
        let header = BatchHeader {
            leader_epoch,
            producer,
            ..self.header
        };
        header.write(&mut output[start..]);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{HEADER_BYTES, Marker, TransactionResult};

    #[test]
    fn an_inherited_marker_ends_the_inherited_producer_and_keeps_its_record() {
        let marker = Marker {
            producer_id: 7,
            producer_epoch: 2,
            result: TransactionResult::Abort,
            coordinator_epoch: 5,
        };
        let (original, mut once, mut twice) = (marker.to_batch(1000), Vec::new(), Vec::new());
        let original = original.as_batch();
        original.inherit(LeaderEpoch(3), &mut once).unwrap();
        let copy = Batch::first(&once).unwrap();
        copy.inherit(LeaderEpoch(0), &mut twice).unwrap();

        assert_eq!(copy.verify(), Ok(()));
        assert_eq!(copy.header.leader_epoch, LeaderEpoch(3));
        assert_eq!(copy.bytes[HEADER_BYTES..], original.bytes[HEADER_BYTES..]);
        let id = |bytes: &[u8]| Batch::first(bytes).unwrap().marker().unwrap().producer_id;
        assert_eq!(Some(id(&once)), Producer::inherited_id(7));
        assert!(Producer::is_inherited_id(id(&once)) && id(&twice) > id(&once));
        assert_eq!(Producer::inherited_id(i64::MAX - 1), None);
    }
}
