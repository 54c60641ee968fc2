//! Decodes Produce by hand, so that each batch stays writable where it was received
//! and gets its offset without a copy.

use bytes::{Buf, BytesMut};
use uuid::Uuid;

use crate::{Request, TopicId, WireError};

/// The most topics and partitions, together, that one request may name.
pub const ENTRIES_MAX: usize = 200_000;

const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;

#[derive(Debug)]
pub struct Produce {
    pub transactional_id: Option<String>,
    pub acks: i16,
    pub timeout_ms: i32,
    pub topics: Vec<TopicBatches>,
}

#[derive(Debug)]
pub struct TopicBatches {
    pub topic: TopicRef,
    /// Each partition's index and records, unchecked.
    pub partitions: Vec<(i32, BytesMut)>,
}

/// How a request names a topic, which depends on its version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopicRef {
    Name(std::sync::Arc<str>),
    Id(TopicId),
}

impl Produce {
    /// Whether the request has `acks=0` and no transactional id, without decoding the rest.
    pub fn is_unacknowledged(request: &Request) -> bool {
        let is_flexible = request.header.style().flexible;
        let null_id: &[u8] = if is_flexible { &[0] } else { &[0xff, 0xff] };
        let rest = request.body.strip_prefix(null_id);
        rest.is_some_and(|rest| rest.starts_with(&0_i16.to_be_bytes()))
    }

    /// Whether the request names more than `limit` topics and partitions together. It reads
    /// no more than that many, and leaves any fault for [`Self::decode`] to find.
    pub fn has_more_entries_than(request: &Request, limit: usize) -> bool {
        let (style, input) = (request.header.style(), &mut &request.body[..]);
        let skip = |input: &mut &[u8], bytes: usize| input.split_off(..bytes).map(drop);
        let mut entries = 0_usize;
        let mut count = |found: usize| {
            entries = entries.saturating_add(found);
            (entries <= limit).then_some(found)
        };
        let skip_tags = |input: &mut &[u8]| {
            (0..style.get_tag_count(input).ok()?).try_for_each(|_| {
                let (_, length) = style.get_tag(input).ok()?;
                skip(input, length)
            })
        };
        let mut walk = || {
            let id_bytes = style.get_string_length(input).ok()?.unwrap_or(0);
            skip(
                input,
                id_bytes.saturating_add(size_of::<i16>() + size_of::<i32>()),
            )?;
            for _ in 0..count(style.get_claimed_length(input).ok()??)? {
                let topic_bytes = match request.header.version {
                    FIRST_VERSION_WITH_TOPIC_IDS.. => size_of::<u128>(),
                    _ => style.get_string_length(input).ok()?.unwrap_or(0),
                };
                skip(input, topic_bytes)?;
                for _ in 0..count(style.get_claimed_length(input).ok()?.unwrap_or(0))? {
                    skip(input, size_of::<i32>())?;
                    let batch_bytes = style.get_claimed_length(input).ok()?.unwrap_or(0);
                    skip(input, batch_bytes)?;
                    skip_tags(input)?;
                }
                skip_tags(input)?;
            }
            Some(())
        };
        walk();
        entries > limit
    }

    pub fn decode(request: Request) -> Result<Self, WireError> {
        let style = request.header.style();
        let mut body = request.body;
        let input = &mut body;
        let mut entries = 0;
        let mut get_count = |input: &mut BytesMut| {
            let count = style.get_length(input)?.unwrap_or(0);
            entries += count;
            if entries > ENTRIES_MAX {
                let cause = format!("the request names more than {ENTRIES_MAX} partitions");
                return Err(WireError(cause));
            }
            Ok(count)
        };

        let mut produce = Self {
            transactional_id: style.get_string(input)?,
            acks: input.try_get_i16()?,
            timeout_ms: input.try_get_i32()?,
            topics: Vec::new(),
        };
        for _ in 0..get_count(input)? {
            let topic = if request.header.version >= FIRST_VERSION_WITH_TOPIC_IDS {
                TopicRef::Id(TopicId(Uuid::from_u128(input.try_get_u128()?)))
            } else {
                TopicRef::Name(style.get_string(input)?.unwrap_or_default().into())
            };
            let mut partitions = Vec::new();
            for _ in 0..get_count(input)? {
                let index = input.try_get_i32()?;
                let length = style.get_length(input)?.unwrap_or(0);
                partitions.push((index, input.split_to(length)));
                style.skip_tags(input)?;
            }
            style.skip_tags(input)?;
            produce.topics.push(TopicBatches { topic, partitions });
        }
        style.skip_tags(input)?;
        Ok(produce)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::protocol::Message;

    use super::*;
    use crate::messages::ProduceRequest;
    use crate::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use crate::{Header, KafkaRequest, text};

    #[test]
    fn reads_what_the_generated_encoder_writes_and_refuses_every_cut() {
        let id = TopicId::from_random(7);
        for version in ProduceRequest::VERSIONS.min..=ProduceRequest::VERSIONS.max {
            let partition = PartitionProduceData::default()
                .with_index(4)
                .with_records(Some("records".into()));
            let topic = TopicProduceData::default()
                .with_name(text("orders").into())
                .with_topic_id(id.0)
                .with_partition_data(vec![partition]);
            let request = ProduceRequest::default()
                .with_acks(-1)
                .with_timeout_ms(1500)
                .with_topic_data(vec![topic]);
            let header = Header {
                key: ProduceRequest::KEY,
                version,
                correlation_id: 1,
            };
            let message = header.encode_request(&request).unwrap().into_message();
            let decode = |message: &[u8]| Request::parse(message.into()).and_then(Produce::decode);

            for acks in [-1, 0, 1] {
                let frame = header.encode_request(&request.clone().with_acks(acks));
                let parsed = Request::parse(frame.unwrap().into_message()[..].into()).unwrap();
                assert_eq!(Produce::is_unacknowledged(&parsed), acks == 0);
            }
            let thrice = vec![request.topic_data[0].clone(); 3];
            let frame = header.encode_request(&request.clone().with_topic_data(thrice));
            let parsed = Request::parse(frame.unwrap().into_message()[..].into()).unwrap();
            let has_more = [5, 6].map(|limit| Produce::has_more_entries_than(&parsed, limit));
            assert_eq!(has_more, [true, false]);

            let produce = decode(&message).unwrap();
            let expected = match version {
                13.. => TopicRef::Id(id),
                _ => TopicRef::Name("orders".into()),
            };
            assert_eq!((produce.acks, produce.timeout_ms), (-1, 1500));
            assert_eq!(produce.topics[0].topic, expected);
            assert_eq!(produce.topics[0].partitions, [(4, "records".into())]);
            assert!((0..message.len()).all(|cut| decode(&message[..cut]).is_err()));
        }
    }
}
