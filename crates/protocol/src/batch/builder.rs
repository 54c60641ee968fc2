//! Writes batches, for the offsets topic and the command-line producer.

use bytes::{BufMut, BytesMut};

use super::header::TRANSACTIONAL_BIT;
use super::{BatchHeader, Compression, HEADER_BYTES, Producer, RecordHeader};
use crate::primitives::put_varint;

/// A batch under construction.
#[derive(Debug)]
pub struct BatchBuilder {
    bytes: BytesMut,
    scratch: Vec<u8>,
    timestamp: i64,
    max_timestamp: Option<i64>,
    count: i32,
}

impl BatchBuilder {
    pub fn new(timestamp: i64) -> Self {
        Self {
            bytes: BytesMut::zeroed(HEADER_BYTES),
            scratch: Vec::new(),
            timestamp,
            max_timestamp: None,
            count: 0,
        }
    }

    /// Adds a record with the batch's timestamp and no headers.
    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_record(self.timestamp, key, value, &[]);
    }

    pub fn push_record(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[RecordHeader<'_>],
    ) {
        self.max_timestamp = self.max_timestamp.max(Some(timestamp));
        let record = &mut self.scratch;
        record.clear();
        record.put_u8(0); // Attributes.
        put_signed(record, timestamp.wrapping_sub(self.timestamp));
        put_signed(record, self.count.into());
        put_bytes(record, key);
        put_bytes(record, value);
        put_signed(record, headers.len() as i64);
        for &(name, value) in headers {
            put_bytes(record, Some(name));
            put_bytes(record, value);
        }
        put_bytes(&mut self.bytes, Some(record));
        self.count += 1;
    }

    pub fn record_count(&self) -> i32 {
        self.count
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(self, producer: Option<Producer>) -> BytesMut {
        self.finish_with(producer, 0).1
    }

    /// Leaves the records as they are if the codec would not make them smaller.
    pub fn finish_compressed(
        mut self,
        producer: Option<Producer>,
        compression: Compression,
    ) -> BytesMut {
        let Some(compressed) = self.compressed(compression) else {
            return self.finish(producer);
        };
        self.bytes = compressed[..].into();
        self.finish_with(producer, compression.id()).1
    }

    /// The size that [`Self::finish_compressed`] would give, at the cost of compressing.
    pub fn compressed_size(&self, compression: Compression) -> usize {
        (self.compressed(compression)).map_or(self.size(), |bytes| bytes.len())
    }

    fn compressed(&self, compression: Compression) -> Option<Vec<u8>> {
        if compression == Compression::None {
            return None;
        }
        let mut bytes = vec![0; HEADER_BYTES];
        let deflated = compression.deflate(&self.bytes[HEADER_BYTES..], &mut bytes);
        (deflated.is_ok() && bytes.len() < self.size()).then_some(bytes)
    }

    /// Makes the batch part of the producer's transaction.
    pub fn finish_transactional(self, producer: Producer) -> BytesMut {
        self.finish_with(Some(producer), TRANSACTIONAL_BIT).1
    }

    pub(super) fn finish_with(
        mut self,
        producer: Option<Producer>,
        attributes: i16,
    ) -> (BatchHeader, BytesMut) {
        let mut header = BatchHeader {
            size: self.bytes.len(),
            attributes,
            last_offset_delta: self.count - 1,
            base_timestamp: self.timestamp,
            max_timestamp: self.max_timestamp.unwrap_or(self.timestamp),
            producer,
            record_count: self.count,
            ..BatchHeader::blank()
        };
        header.crc = header.write(&mut self.bytes);
        (header, self.bytes)
    }
}

fn put_signed(output: &mut impl BufMut, value: i64) {
    put_varint(output, ((value << 1) ^ (value >> 63)) as u64);
}

fn put_bytes(output: &mut impl BufMut, bytes: Option<&[u8]>) {
    put_signed(output, bytes.map_or(-1, |bytes| bytes.len() as i64));
    output.put_slice(bytes.unwrap_or_default());
}
