//! Checks a producer's batch, before any lock is taken.

use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};

use super::header::{
    ATTRIBUTES_AT, CONTROL_BIT, LEADER_EPOCH_AT, LOG_APPEND_TIME_BIT, MAX_TIMESTAMP_AT,
    NO_TIMESTAMP, overwrite, write_checksum,
};
use super::{
    Batch, BatchError, BatchHeader, Codec, INFLATED_BYTES_MAX, RecordFault, Records, Rejection,
};
use crate::primitives::get_varint;
use crate::{LeaderEpoch, Offset};

/// What a topic demands of a batch.
#[derive(Clone, Debug)]
pub struct Rules {
    pub batch_bytes_max: usize,
    pub requires_keys: bool,
    pub timestamps: RangeInclusive<i64>,
    /// Set when the topic stamps records with the broker's clock.
    pub log_append_time: Option<i64>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            batch_bytes_max: usize::MAX,
            requires_keys: false,
            timestamps: i64::MIN..=i64::MAX,
            log_append_time: None,
        }
    }
}

/// How a topic's batches are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredForm {
    /// `None` keeps whichever the producer chose.
    pub codec: Option<Codec>,
    /// The largest record that a compressed batch may hold.
    pub inflated_record_bytes_max: Option<usize>,
}

impl StoredForm {
    /// The codec that the batch must be rewritten in, unless it can be stored as it is.
    pub fn codec_for(&self, header: &BatchHeader) -> Option<Codec> {
        (self.codec).filter(|codec| header.compression() != Ok(codec.compression()))
    }
}

/// One batch that every consumer can read, waiting only for its place in the log.
#[derive(Debug)]
pub struct ValidBatch {
    pub(super) header: BatchHeader,
    pub(super) bytes: BytesMut,
}

/// Who wrote a batch, which decides what its header may say.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Producer,
    TransactionalProducer,
    Coordinator,
}

impl ValidBatch {
    /// Checks the checksum and every record. What decompression makes is taken from
    /// `inflate_budget`, which the batches of one request share.
    pub fn new(
        bytes: BytesMut,
        rules: &Rules,
        inflate_budget: &mut usize,
    ) -> Result<Self, BatchError> {
        Self::check(bytes, Origin::Producer, rules, inflate_budget)
    }

    /// As `new`, but the batch may be part of a transaction.
    pub fn in_transaction(
        bytes: BytesMut,
        rules: &Rules,
        inflate_budget: &mut usize,
    ) -> Result<Self, BatchError> {
        Self::check(bytes, Origin::TransactionalProducer, rules, inflate_budget)
    }

    /// As `in_transaction`, for what a coordinator writes in a producer's name, which has
    /// no sequence number.
    pub fn from_coordinator(
        bytes: BytesMut,
        rules: &Rules,
        inflate_budget: &mut usize,
    ) -> Result<Self, BatchError> {
        Self::check(bytes, Origin::Coordinator, rules, inflate_budget)
    }

    /// As `new` or `in_transaction`, but it gives the batch its topic's form, and names the
    /// records that break the rules.
    pub fn produced(
        bytes: BytesMut,
        is_in_transaction: bool,
        rules: &Rules,
        form: StoredForm,
        inflate_budget: &mut usize,
    ) -> Result<Self, Rejection> {
        let origin = match is_in_transaction {
            true => Origin::TransactionalProducer,
            false => Origin::Producer,
        };
        Self::check_and_convert(bytes, origin, rules, form, inflate_budget)
    }

    fn check(
        bytes: BytesMut,
        origin: Origin,
        rules: &Rules,
        inflate_budget: &mut usize,
    ) -> Result<Self, BatchError> {
        Self::check_and_convert(bytes, origin, rules, StoredForm::default(), inflate_budget)
            .map_err(|rejection| rejection.error)
    }

    fn check_and_convert(
        mut bytes: BytesMut,
        origin: Origin,
        rules: &Rules,
        form: StoredForm,
        inflate_budget: &mut usize,
    ) -> Result<Self, Rejection> {
        let batch = Batch::first(&bytes)?;
        let mut header = batch.header;
        if header.size < bytes.len() {
            return Err(BatchError::Invalid("a partition takes one batch per request").into());
        }
        if header.size > rules.batch_bytes_max {
            let (size, limit) = (header.size, rules.batch_bytes_max);
            return Err(BatchError::TooLarge { size, limit }.into());
        }
        batch.verify()?;
        check_header(&header, origin)?;
        let records = inflate(&batch, inflate_budget)?;
        if let Some(limit) = form.inflated_record_bytes_max {
            check_record_sizes(&records, limit)?;
        }
        let max_timestamp = check_records(&records, header.record_count, rules)?;

        // Some clients leave the maximum unset, and the time index depends on it.
        header.max_timestamp = rules.log_append_time.unwrap_or(max_timestamp);
        if rules.log_append_time.is_some() {
            header.attributes |= LOG_APPEND_TIME_BIT;
        }
        if let Some(codec) = form.codec_for(&header) {
            let (header, bytes) = codec.rewrite(header, records.plain(), rules.batch_bytes_max)?;
            return Ok(Self { header, bytes });
        }
        if header != batch.header {
            let max_timestamp = header.max_timestamp;
            overwrite(&mut bytes, ATTRIBUTES_AT, header.attributes.to_be_bytes());
            overwrite(&mut bytes, MAX_TIMESTAMP_AT, max_timestamp.to_be_bytes());
            header.crc = write_checksum(&mut bytes);
        }
        Ok(Self { header, bytes })
    }

    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    pub fn as_batch(&self) -> Batch<'_> {
        Batch {
            header: self.header,
            bytes: &self.bytes,
        }
    }

    /// Gives the batch its place. Neither field is under the checksum.
    pub fn stamp(mut self, base_offset: Offset, epoch: LeaderEpoch) -> (BatchHeader, Bytes) {
        self.header.base_offset = base_offset;
        self.header.leader_epoch = epoch;
        overwrite(&mut self.bytes, 0, base_offset.0.to_be_bytes());
        overwrite(&mut self.bytes, LEADER_EPOCH_AT, epoch.0.to_be_bytes());
        (self.header, self.bytes.freeze())
    }
}

fn check_header(header: &BatchHeader, origin: Origin) -> Result<(), BatchError> {
    let producer = header.producer;
    let fault = if header.base_offset != Offset(0) {
        "its base offset is not 0"
    } else if header.record_count <= 0 {
        "it has no records"
    } else if header.last_offset_delta != header.record_count - 1 {
        "its offsets do not match its record count"
    } else if header.has(CONTROL_BIT) {
        "clients may not write control records"
    } else if header.is_transactional() && origin == Origin::Producer {
        return Err(BatchError::Transactional);
    } else if header.is_transactional() && producer.is_none_or(|it| it.epoch < 0) {
        "it is part of a transaction, and has no producer id or epoch"
    } else if origin != Origin::Coordinator && producer.is_some_and(|it| it.sequence < 0) {
        "its sequence number is negative"
    } else if header.has(LOG_APPEND_TIME_BIT) {
        return Err(BatchError::Timestamp(header.max_timestamp));
    } else {
        return Ok(());
    };
    Err(BatchError::Invalid(fault))
}

fn inflate<'a>(batch: &Batch<'a>, budget: &mut usize) -> Result<Records<'a>, BatchError> {
    // A batch that fails to inflate may have cost all that it was allowed.
    let limit = INFLATED_BYTES_MAX.min(*budget);
    let records = batch
        .produced_records(limit)
        .inspect_err(|_| *budget -= limit)?;
    *budget -= records.inflated_bytes();
    Ok(records)
}

/// As in Kafka, a record's size leaves out its length, and counts only if it was compressed.
fn check_record_sizes(records: &Records, limit: usize) -> Result<(), BatchError> {
    if records.inflated_bytes() <= limit {
        return Ok(());
    }
    for record in records.with_bytes() {
        let (_, mut encoded) = record?;
        get_varint(&mut encoded);
        if encoded.len() > limit {
            return Err(BatchError::Invalid(
                "a record is larger than max.decompressed.message.bytes",
            ));
        }
    }
    Ok(())
}

/// Returns the highest timestamp.
fn check_records(records: &Records, claimed_count: i32, rules: &Rules) -> Result<i64, Rejection> {
    let checks_time = rules.log_append_time.is_none();
    let mut max_timestamp = NO_TIMESTAMP;
    let mut rejection = None;
    let mut count = 0i32;
    for record in records.iter() {
        let record = record?;
        if record.offset != Offset(count.into()) {
            return Err(BatchError::Invalid("its records' offsets are not consecutive").into());
        }
        let timestamp = record.timestamp;
        if rules.requires_keys && record.key.is_none() {
            Rejection::note(&mut rejection, count, RecordFault::NoKey);
        } else if checks_time && timestamp != NO_TIMESTAMP && !rules.timestamps.contains(&timestamp)
        {
            Rejection::note(&mut rejection, count, RecordFault::Timestamp(timestamp));
        }
        max_timestamp = max_timestamp.max(timestamp);
        count += 1;
    }
    if count != claimed_count {
        return Err(BatchError::Invalid("its record count is wrong").into());
    }
    rejection.map_or(Ok(max_timestamp), Err)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::{BatchBuilder, HEADER_BYTES};

    fn two_records() -> BytesMut {
        let mut builder = BatchBuilder::new(1000);
        builder.push(Some(b"order"), Some(b"paid"));
        builder.push(None, None);
        builder.finish(None)
    }

    fn validate(bytes: BytesMut, rules: &Rules) -> Result<ValidBatch, BatchError> {
        ValidBatch::new(bytes, rules, &mut { INFLATED_BYTES_MAX })
    }

    fn edited(edit: impl FnOnce(&mut BytesMut)) -> Result<ValidBatch, BatchError> {
        let mut bytes = two_records();
        edit(&mut bytes);
        write_checksum(&mut bytes);
        validate(bytes, &Rules::default())
    }

    #[test]
    fn a_stamped_batch_keeps_its_checksum_and_records() {
        let valid = validate(two_records(), &Rules::default()).unwrap();
        let (header, bytes) = valid.stamp(Offset(40), LeaderEpoch(3));
        let batch = Batch::first(&bytes).unwrap();
        assert_eq!((batch.header, batch.verify()), (header, Ok(())));

        let records = batch.records(0).unwrap();
        let read = records
            .iter()
            .flatten()
            .map(|record| (record.offset, record.value));
        assert!(read.eq([(Offset(40), Some(&b"paid"[..])), (Offset(41), None)]));
    }

    #[test]
    fn an_unset_maximum_timestamp_is_recomputed() {
        let valid = edited(|bytes| overwrite(bytes, MAX_TIMESTAMP_AT, (-1i64).to_be_bytes()));
        let (_, bytes) = valid.unwrap().stamp(Offset(0), LeaderEpoch(0));
        let batch = Batch::first(&bytes).unwrap();
        assert_eq!((batch.header.max_timestamp, batch.verify()), (1000, Ok(())));
    }

    #[test]
    fn a_good_checksum_does_not_excuse_bad_records() {
        assert!(matches!(
            edited(|bytes| bytes[HEADER_BYTES] += 2),
            Err(BatchError::Invalid(_))
        ));
        assert!(matches!(
            edited(|bytes| bytes[HEADER_BYTES - 1] = 3),
            Err(BatchError::Invalid(_))
        ));
    }

    #[test]
    fn the_topic_rules_apply() {
        let refusal = |rules| validate(two_records(), &rules).unwrap_err();
        let small = Rules {
            batch_bytes_max: 70,
            ..Rules::default()
        };
        assert!(matches!(
            refusal(small),
            BatchError::TooLarge { limit: 70, .. }
        ));
        let compacted = Rules {
            requires_keys: true,
            ..Rules::default()
        };
        assert!(matches!(refusal(compacted), BatchError::Invalid(_)));
        let recent = Rules {
            timestamps: 0..=999,
            ..Rules::default()
        };
        assert_eq!(refusal(recent), BatchError::Timestamp(1000));
    }

    #[test]
    fn log_append_time_replaces_every_timestamp() {
        let rules = Rules {
            log_append_time: Some(5),
            ..Rules::default()
        };
        let (_, bytes) = validate(two_records(), &rules)
            .unwrap()
            .stamp(Offset(0), LeaderEpoch(0));
        let batch = Batch::first(&bytes).unwrap();
        assert_eq!(batch.verify(), Ok(()));
        assert!(
            batch
                .records(0)
                .unwrap()
                .iter()
                .all(|record| record.unwrap().timestamp == 5)
        );
    }
}
