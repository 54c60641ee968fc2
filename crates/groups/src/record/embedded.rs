//! The subscriptions and assignments that consumers put inside the classic protocol.
//!
//! Each version only adds fields at the end, so a newer one reads as the newest that is known.

use std::collections::BTreeSet;

use bytes::Bytes;
use highwater_metadata::Image;
use highwater_protocol::{PartitionId, StrBytes, text};

use super::{NEVER_FLEXIBLE, Partitions, Reader, RecordError, TooLong, Writer, by_topic};

/// The protocol type of groups whose members use these formats.
pub(crate) const CONSUMER: &str = "consumer";

const OWNED_SINCE: i16 = 1;
const RACK_SINCE: i16 = 3;
const NEWEST: i16 = 3;
const NO_USER_DATA: i32 = -1;

pub(crate) struct Subscription {
    pub version: i16,
    pub topics: BTreeSet<StrBytes>,
    pub owned: Partitions,
    pub rack_id: Option<StrBytes>,
}

#[derive(Default)]
pub(crate) struct Assignment {
    pub partitions: Partitions,
    /// An assignor of the application's own has put something beside the partitions.
    pub has_user_data: bool,
}

fn open(bytes: &[u8]) -> Result<(i16, Reader<'_>), RecordError> {
    match Reader::open(bytes, NEVER_FLEXIBLE)? {
        (version @ (..0 | NEVER_FLEXIBLE), _) => Err(RecordError::UnknownVersion(version)),
        opened => Ok(opened),
    }
}

pub(crate) fn subscribed_topics(subscription: &[u8]) -> Result<Vec<StrBytes>, RecordError> {
    open(subscription)?.1.array(Reader::string)
}

impl Subscription {
    pub fn decode(bytes: &[u8], image: &Image) -> Result<Self, RecordError> {
        let (version, mut fields) = open(bytes)?;
        let mut subscription = Self {
            version,
            topics: fields.array(Reader::string)?,
            owned: Partitions::new(),
            rack_id: None,
        };
        let _user_data = fields.nullable_bytes()?;
        if version >= OWNED_SINCE {
            subscription.owned = read_partitions(&mut fields, image)?;
        }
        if version >= RACK_SINCE {
            let _generation = fields.int32()?;
            subscription.rack_id = fields.nullable_string()?.filter(|rack| !rack.is_empty());
        }
        Ok(subscription)
    }
}

impl Assignment {
    pub fn decode(bytes: &[u8], image: &Image) -> Result<Self, RecordError> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let (_, mut fields) = open(bytes)?;
        Ok(Self {
            partitions: read_partitions(&mut fields, image)?,
            has_user_data: !fields.nullable_bytes()?.is_empty(),
        })
    }

    /// Writes it for a member whose subscription is of `version`.
    pub fn encode<'a>(
        partitions: impl IntoIterator<Item = &'a PartitionId>,
        version: i16,
        image: &Image,
    ) -> Result<Bytes, TooLong> {
        let topics = by_topic(partitions).into_iter();
        let topics =
            Vec::from_iter(topics.filter_map(|(id, indexes)| Some((image.topic(id)?, indexes))));

        let mut fields = Writer::open(version.min(NEWEST), NEVER_FLEXIBLE);
        fields.length(topics.len())?;
        for (topic, indexes) in topics {
            fields.string(&text(&topic.name))?;
            fields.int32s(indexes.into_iter())?;
        }
        fields.int32(NO_USER_DATA);
        Ok(fields.finish())
    }
}

/// Leaves out the partitions that do not exist.
fn read_partitions(fields: &mut Reader<'_>, image: &Image) -> Result<Partitions, RecordError> {
    let mut partitions = Partitions::new();
    for _ in 0..fields.length()? {
        let topic = image.topic_named(&fields.string()?);
        for _ in 0..fields.length()? {
            let index = fields.int32()?;
            let topic = topic.filter(|topic| topic.partition(index).is_some());
            partitions.extend(topic.map(|topic| PartitionId {
                topic: topic.id,
                index,
            }));
        }
    }
    Ok(partitions)
}
