//! Record batches in format 2, read in place.

mod builder;
mod compact;
mod compression;
mod header;
mod inherit;
mod lz4;
mod marker;
mod recompress;
mod records;
mod rejection;
mod validate;

pub use builder::BatchBuilder;
pub use compact::empty_batch;
pub use compression::{Compression, INFLATED_BYTES_MAX};
pub use header::{BatchHeader, HEADER_BYTES, Producer};
pub use marker::{Marker, TransactionResult};
pub use recompress::Codec;
pub use records::{Record, RecordHeader, Records};
pub use rejection::{RecordFault, Rejection};
pub use validate::{Rules, StoredForm, ValidBatch};

use crate::{ErrorCode, Refusal};

/// Why bytes are not an acceptable batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short")]
    CutShort,
    #[error("the batch is corrupt: {0}")]
    Corrupt(&'static str),
    #[error("the batch has record format {0}, and only format 2 is supported")]
    Format(i8),
    #[error("the batch is invalid: {0}")]
    Invalid(&'static str),
    #[error("the batch has {size} bytes, more than max.message.bytes ({limit})")]
    TooLarge { size: usize, limit: usize },
    #[error("the batch decompresses to more than the {0} bytes allowed")]
    InflatesTooFar(usize),
    #[error("timestamp {0} is outside the range that the topic accepts")]
    Timestamp(i64),
    #[error("the batch is part of a transaction, and its request names none")]
    Transactional,
}

impl From<BatchError> for Refusal {
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::Corrupt(_) => ErrorCode::CorruptMessage,
            BatchError::CutShort | BatchError::Format(_) | BatchError::Invalid(_) => {
                ErrorCode::InvalidRecord
            }
            BatchError::TooLarge { .. } | BatchError::InflatesTooFar(_) => {
                ErrorCode::MessageTooLarge
            }
            BatchError::Timestamp(_) => ErrorCode::InvalidTimestamp,
            BatchError::Transactional => ErrorCode::TransactionalIdAuthorizationFailed,
        };
        Self::new(code, error.to_string())
    }
}

/// One whole batch. Its checksum is not verified until [`Batch::verify`] is called.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    pub bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Reads the batch at the start of `bytes`.
    pub fn first(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        let bytes = bytes.get(..header.size).ok_or(BatchError::CutShort)?;
        Ok(Self { header, bytes })
    }

    /// The checksum does not cover the base offset, the length or the leader epoch.
    pub fn verify(&self) -> Result<(), BatchError> {
        if crc32c(&self.bytes[header::ATTRIBUTES_AT..]) == self.header.crc {
            Ok(())
        } else {
            Err(BatchError::Corrupt("its checksum does not match"))
        }
    }

    /// Decompresses the records, if they need it, to at most `inflated_bytes_max` bytes.
    pub fn records(&self, inflated_bytes_max: usize) -> Result<Records<'a>, BatchError> {
        let (codec, body) = (self.header.compression()?, &self.bytes[HEADER_BYTES..]);
        let plain = codec.inflate_stored(body, inflated_bytes_max)?;
        Ok(Records::new(self.header, plain))
    }

    /// As `records`, but only if they are in a form that a producer may send.
    fn produced_records(&self, inflated_bytes_max: usize) -> Result<Records<'a>, BatchError> {
        let (codec, body) = (self.header.compression()?, &self.bytes[HEADER_BYTES..]);
        let plain = codec.inflate(body, inflated_bytes_max)?;
        Ok(Records::new(self.header, plain))
    }
}

/// Walks batches that lie back to back, and ends after the first error.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        let batch = Batch::first(bytes);
        bytes = batch
            .as_ref()
            .map_or(&[], |batch| &bytes[batch.header.size..]);
        Some(batch)
    })
}

pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}
