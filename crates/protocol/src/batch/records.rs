//! Walks the records of a batch without allocating.

use std::borrow::Cow;

use super::header::LOG_APPEND_TIME_BIT;
use super::{BatchError, BatchHeader};
use crate::Offset;
use crate::primitives::get_varint;

const MALFORMED: BatchError = BatchError::Invalid("a record is malformed");

/// A record. Its headers are checked and then skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// A header's name and its value. Clients write names in UTF-8, but no broker checks that.
pub type RecordHeader<'a> = (&'a [u8], Option<&'a [u8]>);

/// The uncompressed records of one batch.
#[derive(Debug)]
pub struct Records<'a> {
    header: BatchHeader,
    plain: Cow<'a, [u8]>,
}

impl<'a> Records<'a> {
    pub(super) fn new(header: BatchHeader, plain: Cow<'a, [u8]>) -> Self {
        Self { header, plain }
    }

    /// All the records, back to back.
    pub(super) fn plain(&self) -> &[u8] {
        &self.plain
    }

    /// How many bytes decompression made.
    pub fn inflated_bytes(&self) -> usize {
        match &self.plain {
            Cow::Borrowed(_) => 0,
            Cow::Owned(plain) => plain.len(),
        }
    }

    /// Yields the records in order, and ends after the first error.
    pub fn iter(&self) -> impl Iterator<Item = Result<Record<'_>, BatchError>> {
        self.with_bytes()
            .map(|record| record.map(|(record, _)| record))
    }

    /// As `iter`, with each record's headers.
    pub fn with_headers(
        &self,
    ) -> impl Iterator<Item = Result<(Record<'_>, Vec<RecordHeader<'_>>), BatchError>> {
        self.with_first_headers(usize::MAX)
    }

    /// As `with_headers`, for a broker: a list of millions takes far more memory than its bytes.
    pub fn with_first_headers(
        &self,
        most: usize,
    ) -> impl Iterator<Item = Result<(Record<'_>, Vec<RecordHeader<'_>>), BatchError>> {
        self.with_bytes().map(move |found| {
            let (record, encoded) = found?;
            Ok((record, read_headers(encoded, most).ok_or(MALFORMED)?))
        })
    }

    /// As `iter`, with each record's encoding.
    pub(super) fn with_bytes(
        &self,
    ) -> impl Iterator<Item = Result<(Record<'_>, &[u8]), BatchError>> {
        let mut rest = &self.plain[..];
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let before = rest;
            let record = read_record(&self.header, &mut rest)
                .map(|record| (record, &before[..before.len() - rest.len()]));
            if record.is_none() {
                rest = &[];
            }
            Some(record.ok_or(MALFORMED))
        })
    }
}

#[inline]
fn read_record<'a>(header: &BatchHeader, input: &mut &'a [u8]) -> Option<Record<'a>> {
    let fields = &mut read_bytes(input)??;
    let _attributes = fields.split_off_first()?;
    let timestamp_delta = read_signed(fields)?;
    let record = Record {
        timestamp: if header.has(LOG_APPEND_TIME_BIT) {
            header.max_timestamp
        } else {
            header.base_timestamp.wrapping_add(timestamp_delta)
        },
        offset: header.base_offset + i64::from(read_int(fields)?),
        key: read_bytes(fields)?,
        value: read_bytes(fields)?,
    };
    for _ in 0..u32::try_from(read_int(fields)?).ok()? {
        let _name = read_bytes(fields)??;
        let _value = read_bytes(fields)?;
    }
    fields.is_empty().then_some(record)
}

fn read_headers(mut record: &[u8], most: usize) -> Option<Vec<RecordHeader<'_>>> {
    let fields = &mut read_bytes(&mut record)??;
    let _attributes = fields.split_off_first()?;
    let _deltas = (read_signed(fields)?, read_int(fields)?);
    let _key_and_value = (read_bytes(fields)?, read_bytes(fields)?);
    let count = read_int(fields)?;
    let headers = (0..count)
        .take(most)
        .map(|_| Some((read_bytes(fields)??, read_bytes(fields)?)));
    headers.collect()
}

#[inline]
fn read_signed(input: &mut &[u8]) -> Option<i64> {
    let zigzag = get_varint(input)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Java's consumer cannot read past a 32-bit varint that is padded beyond five bytes.
#[inline]
fn read_int(input: &mut &[u8]) -> Option<i32> {
    let before = input.len();
    let value = i32::try_from(read_signed(input)?).ok()?;
    (before - input.len() <= 5).then_some(value)
}

/// The outer `None` is a malformed field, and the inner one a null.
#[inline]
fn read_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match read_int(input)? {
        -1 => Some(None),
        length => input.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}
