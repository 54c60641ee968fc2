//! Writes uncompressed batches, for the offsets topic and the command-line producer.

use bytes::{BufMut, BytesMut};

use super::header::{LEADER_EPOCH_AT, MAGIC, write_checksum};
use super::{HEADER_BYTES, Producer};
use crate::wire::put_varint;

/// A batch under construction, whose records all carry one timestamp.
#[derive(Debug)]
pub struct BatchBuilder {
    bytes: BytesMut,
    scratch: Vec<u8>,
    timestamp: i64,
    count: i32,
}

impl BatchBuilder {
    pub fn new(timestamp: i64) -> Self {
        Self {
            bytes: BytesMut::zeroed(HEADER_BYTES),
            scratch: Vec::new(),
            timestamp,
            count: 0,
        }
    }

    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) {
        let record = &mut self.scratch;
        record.clear();
        record.put_u8(0); // Attributes.
        put_signed(record, 0); // Timestamp delta.
        put_signed(record, self.count.into());
        put_bytes(record, key);
        put_bytes(record, value);
        put_signed(record, 0); // Header count.
        put_bytes(&mut self.bytes, Some(record));
        self.count += 1;
    }

    pub fn record_count(&self) -> i32 {
        self.count
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn finish(mut self, producer: Option<Producer>) -> BytesMut {
        let length = self.bytes.len() - LEADER_EPOCH_AT;
        let mut header = &mut self.bytes[..HEADER_BYTES];
        header.put_i64(0); // Base offset.
        header.put_i32(length as i32);
        header.put_i32(-1); // Leader epoch.
        header.put_i8(MAGIC);
        header.put_u32(0); // Checksum.
        header.put_i16(0); // Attributes.
        header.put_i32(self.count - 1);
        header.put_i64(self.timestamp);
        header.put_i64(self.timestamp);
        header.put_i64(producer.map_or(-1, |producer| producer.id));
        header.put_i16(producer.map_or(-1, |producer| producer.epoch));
        header.put_i32(producer.map_or(-1, |producer| producer.sequence));
        header.put_i32(self.count);
        write_checksum(&mut self.bytes);
        self.bytes
    }
}

fn put_signed(output: &mut impl BufMut, value: i64) {
    put_varint(output, ((value << 1) ^ (value >> 63)) as u64);
}

fn put_bytes(output: &mut impl BufMut, bytes: Option<&[u8]>) {
    put_signed(output, bytes.map_or(-1, |bytes| bytes.len() as i64));
    output.put_slice(bytes.unwrap_or_default());
}
