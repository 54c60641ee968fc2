//! The records of a consumer group: two for the group, and three for each member.

use std::sync::Arc;

use bytes::Bytes;
use highwater_protocol::StrBytes;

use super::member::{read_target, write_target};
use super::{
    Current, GroupRecord, NEVER_FLEXIBLE, Partitions, Profile, Reader, RecordError, TooLong, Writer,
};

const GROUP_EPOCH_KEY: i16 = 3;
const PROFILE_KEY: i16 = 5;
const ASSIGNMENT_EPOCH_KEY: i16 = 6;
const TARGET_KEY: i16 = 7;
const CURRENT_KEY: i16 = 8;
pub(super) const KEYS: [i16; 5] = [
    GROUP_EPOCH_KEY,
    PROFILE_KEY,
    ASSIGNMENT_EPOCH_KEY,
    TARGET_KEY,
    CURRENT_KEY,
];

/// Each value has only this version, which is flexible.
const VERSION: i16 = 0;

/// Kafka's `ConsumerGroupMetadataValue`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct GroupEpoch {
    pub number: i32,
    /// Stands for the subscribed topics and their sizes, as they were when the epoch began.
    pub topics_hash: i64,
}

/// An absent value is a tombstone. The name is a member's id.
pub(crate) enum ConsumerRecord {
    GroupEpoch(Option<GroupEpoch>),
    AssignmentEpoch(Option<i32>),
    Profile(StrBytes, Option<Arc<Profile>>),
    Target(StrBytes, Option<Arc<Partitions>>),
    Current(StrBytes, Option<Arc<Current>>),
}

impl ConsumerRecord {
    /// Takes a key whose group id has been read.
    pub(super) fn decode(
        kind: i16,
        mut key: Reader<'_>,
        value: Option<&[u8]>,
    ) -> Result<Self, RecordError> {
        Ok(match kind {
            GROUP_EPOCH_KEY => Self::GroupEpoch(read(value, |value| {
                let number = value.int32()?;
                let hash = value.tagged_fields()?;
                let topics_hash = hash.map_or(Ok(0), |hash| Reader::nested(hash).int64())?;
                Ok(GroupEpoch {
                    number,
                    topics_hash,
                })
            })?),
            ASSIGNMENT_EPOCH_KEY => Self::AssignmentEpoch(read(value, |value| {
                let epoch = value.int32()?;
                value.tagged_fields().map(|_| epoch)
            })?),
            PROFILE_KEY => Self::Profile(key.string()?, read(value, Profile::read)?.map(Arc::new)),
            TARGET_KEY => Self::Target(key.string()?, read(value, read_target)?.map(Arc::new)),
            CURRENT_KEY => Self::Current(key.string()?, read(value, Current::read)?.map(Arc::new)),
            _ => return Err(RecordError::UnknownType(kind)),
        })
    }

    pub fn encode(&self, group: &StrBytes) -> Result<GroupRecord, TooLong> {
        let (kind, member, value) = match self {
            Self::GroupEpoch(epoch) => {
                let value = write(epoch.as_ref(), |epoch, value| {
                    value.int32(epoch.number);
                    value.tagged_fields(Some(&epoch.topics_hash.to_be_bytes()));
                    Ok(())
                });
                (GROUP_EPOCH_KEY, None, value)
            }
            Self::AssignmentEpoch(epoch) => {
                let value = write(epoch.as_ref(), |epoch, value| {
                    value.int32(*epoch);
                    value.tagged_fields(None);
                    Ok(())
                });
                (ASSIGNMENT_EPOCH_KEY, None, value)
            }
            Self::Profile(id, profile) => (
                PROFILE_KEY,
                Some(id),
                write(profile.as_deref(), Profile::write),
            ),
            Self::Target(id, target) => {
                (TARGET_KEY, Some(id), write(target.as_deref(), write_target))
            }
            Self::Current(id, current) => (
                CURRENT_KEY,
                Some(id),
                write(current.as_deref(), Current::write),
            ),
        };
        let mut key = Writer::open(kind, NEVER_FLEXIBLE);
        key.string(group)?;
        member.map_or(Ok(()), |id| key.string(id))?;
        Ok(GroupRecord {
            key: key.finish(),
            value: value?,
        })
    }
}

fn read<T>(
    value: Option<&[u8]>,
    fields: impl FnOnce(&mut Reader<'_>) -> Result<T, RecordError>,
) -> Result<Option<T>, RecordError> {
    match value
        .map(|value| Reader::open(value, VERSION))
        .transpose()?
    {
        None => Ok(None),
        Some((VERSION, mut value)) => fields(&mut value).map(Some),
        Some((version, _)) => Err(RecordError::UnknownVersion(version)),
    }
}

fn write<T>(
    content: Option<&T>,
    fields: impl FnOnce(&T, &mut Writer) -> Result<(), TooLong>,
) -> Result<Option<Bytes>, TooLong> {
    let written = content.map(|content| {
        let mut value = Writer::open(VERSION, VERSION);
        fields(content, &mut value).map(|()| value.finish())
    });
    written.transpose()
}
