//! The keys and values of `__consumer_offsets`, in Kafka's formats.

mod codec;
mod consumer;
pub(crate) mod embedded;
mod group;
mod member;
mod offset;

use bytes::{Bytes, TryGetError};
use highwater_protocol::StrBytes;
use highwater_protocol::primitives::FieldError;

pub(crate) use codec::TooLong;
use codec::{Reader, Writer};
pub(crate) use consumer::{ConsumerRecord, GroupEpoch};
pub(crate) use group::{Protocol, StoredGroup, StoredMember};
pub(crate) use member::{ClassicTerms, Current, Holdings, Partitions, Profile, Progress, by_topic};
pub(crate) use offset::{CommittedOffset, INHERITED_EPOCH};

pub(crate) const STRING_BYTES_MAX: usize = i16::MAX as usize;

const LEGACY_OFFSET_KEY: i16 = 0;
const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
const NEVER_FLEXIBLE: i16 = i16::MAX;
/// Both kinds of value became flexible at this version, and have grown by tagged fields since.
const FLEXIBLE_VALUE: i16 = 4;

/// A record of `__consumer_offsets`. One without a value deletes its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRecord {
    pub key: Bytes,
    pub value: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("the record ends in the middle of a field")]
    Truncated,
    #[error("the record holds {0}")]
    Malformed(&'static str),
    #[error("the record's key is of the unknown type {0}")]
    UnknownType(i16),
    #[error("the record's value is of the unknown version {0}")]
    UnknownVersion(i16),
}

impl From<FieldError> for RecordError {
    fn from(error: FieldError) -> Self {
        match error {
            FieldError::VarintTooLong => Self::Malformed("an overlong varint"),
            _ => Self::Truncated,
        }
    }
}

impl From<TryGetError> for RecordError {
    fn from(_: TryGetError) -> Self {
        Self::Truncated
    }
}

pub(crate) enum Record {
    Offset {
        group: StrBytes,
        topic: StrBytes,
        index: i32,
        value: Option<CommittedOffset>,
    },
    Group {
        group: StrBytes,
        value: Option<StoredGroup>,
    },
    Consumer {
        group: StrBytes,
        record: ConsumerRecord,
    },
}

impl Record {
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self, RecordError> {
        let (kind, mut key) = Reader::open(key, NEVER_FLEXIBLE)?;
        match kind {
            LEGACY_OFFSET_KEY | OFFSET_KEY => Ok(Self::Offset {
                group: key.string()?,
                topic: key.string()?,
                index: key.int32()?,
                value: value.map(CommittedOffset::decode).transpose()?,
            }),
            GROUP_KEY => Ok(Self::Group {
                group: key.string()?,
                value: value.map(StoredGroup::decode).transpose()?,
            }),
            _ if consumer::KEYS.contains(&kind) => Ok(Self::Consumer {
                group: key.string()?,
                record: ConsumerRecord::decode(kind, key, value)?,
            }),
            _ => Err(RecordError::UnknownType(kind)),
        }
    }
}

impl GroupRecord {
    /// The group that it belongs to, with which every kind of key begins.
    pub fn group_id(&self) -> Result<StrBytes, RecordError> {
        Reader::open(&self.key, NEVER_FLEXIBLE)?.1.string()
    }

    pub(crate) fn offset(
        group: &StrBytes,
        topic: &StrBytes,
        index: i32,
        value: Option<&CommittedOffset>,
    ) -> Result<Self, TooLong> {
        let mut key = Writer::open(OFFSET_KEY, NEVER_FLEXIBLE);
        key.string(group)?;
        key.string(topic)?;
        key.int32(index);
        Ok(Self {
            key: key.finish(),
            value: value.map(CommittedOffset::encode).transpose()?,
        })
    }

    pub(crate) fn group(group: &StrBytes, value: Option<&StoredGroup>) -> Result<Self, TooLong> {
        let mut key = Writer::open(GROUP_KEY, NEVER_FLEXIBLE);
        key.string(group)?;
        Ok(Self {
            key: key.finish(),
            value: value.map(StoredGroup::encode).transpose()?,
        })
    }
}

fn open_value(value: &[u8]) -> Result<(i16, Reader<'_>), RecordError> {
    match Reader::open(value, FLEXIBLE_VALUE)? {
        opened @ (0..=FLEXIBLE_VALUE, _) => Ok(opened),
        (version, _) => Err(RecordError::UnknownVersion(version)),
    }
}
