//! The versions of Kafka's APIs that are newer than the generated messages.
//!
//! Each differs from the version before it in a field or two. So such a request is rewritten as the
//! older version before it is decoded, and its response is rewritten after it is encoded. All of
//! them are flexible versions.
//!
//! Where the newer version has a topic's id in place of its name, the older message carries the id
//! as that name: see [`topic_id`] and [`topic_name`].

use bytes::{Buf, BufMut, BytesMut};
use uuid::Uuid;

use crate::messages::{ApiKey, TopicName};
use crate::primitives::Style;
use crate::{TopicId, WireError, guard, text};
use Field::*;

const FLEXIBLE: Style = Style::new(true);

/// A run of a message's fields.
#[derive(Clone, Copy)]
enum Field {
    /// Numbers and flags of so many bytes in all.
    Fixed(usize),
    Text,
    Int32s,
    /// An array of structures, each of which ends in its tagged fields.
    Each(&'static [Field]),
    /// An id in the newer version, and a name in the older.
    Topic,
    /// Only the newer request has it, and it means nothing to Highwater.
    Ignored(&'static Field),
    /// Only the newer response has it, and it is always false or null.
    Zero,
    /// From here on, the two versions are alike.
    Rest,
}

/// A version, and how its messages differ from those of the version before it.
pub(crate) struct Newer {
    api: ApiKey,
    pub version: i16,
    request: &'static [Field],
    response: &'static [Field],
}

const ALIKE: &[Field] = &[Rest];
const COMMITS: Field = Each(&[Topic, Each(&[Fixed(16), Text])]);
const COMMIT_RESULTS: &[Field] = &[Fixed(4), Each(&[Topic, Each(&[Fixed(6)])]), Rest];

const VERSIONS: &[Newer] = &[
    // It may ask for the earliest offset that waits for tiered storage.
    Newer {
        api: ApiKey::ListOffsets,
        version: 11,
        request: ALIKE,
        response: ALIKE,
    },
    Newer {
        api: ApiKey::OffsetCommit,
        version: 10,
        request: &[Text, Fixed(4), Text, Text, COMMITS, Rest],
        response: COMMIT_RESULTS,
    },
    Newer {
        api: ApiKey::OffsetFetch,
        version: 10,
        request: &[Each(&[Text, Text, Fixed(4), Each(&[Topic, Int32s])]), Rest],
        response: &[
            Fixed(4),
            Each(&[
                Text,
                Each(&[Topic, Each(&[Fixed(16), Text, Fixed(2)])]),
                Fixed(2),
            ]),
            Rest,
        ],
    },
    // It names the cluster and the node that the client means to reach, which `apis` reads.
    Newer {
        api: ApiKey::ApiVersions,
        version: 5,
        request: &[Text, Text, Ignored(&Text), Ignored(&Fixed(4)), Rest],
        response: ALIKE,
    },
    // A marker has its transaction's version. Only an operator's abort comes this way.
    Newer {
        api: ApiKey::WriteTxnMarkers,
        version: 2,
        request: &[
            Each(&[
                Fixed(11),
                Each(&[Text, Int32s]),
                Fixed(4),
                Ignored(&Fixed(1)),
            ]),
            Rest,
        ],
        response: ALIKE,
    },
    Newer {
        api: ApiKey::TxnOffsetCommit,
        version: 6,
        request: &[Text, Text, Fixed(14), Text, Text, COMMITS, Rest],
        response: COMMIT_RESULTS,
    },
    // A directory says whether it is cordoned.
    Newer {
        api: ApiKey::DescribeLogDirs,
        version: 5,
        request: ALIKE,
        response: &[
            Fixed(6),
            Each(&[
                Fixed(2),
                Text,
                Each(&[Text, Each(&[Fixed(21)])]),
                Fixed(16),
                Zero,
            ]),
            Rest,
        ],
    },
    // A group's error may have a message.
    Newer {
        api: ApiKey::DeleteGroups,
        version: 3,
        request: ALIKE,
        response: &[Fixed(4), Each(&[Text, Fixed(2), Zero]), Rest],
    },
];

/// The id that a request carries as a topic's name.
pub fn topic_id(name: &TopicName) -> Option<TopicId> {
    Uuid::try_parse(name.as_str()).ok().map(TopicId)
}

/// The name that a response must carry for this id.
pub fn topic_name(id: TopicId) -> TopicName {
    text(&id.0.simple().to_string()).into()
}

impl Newer {
    pub fn of_api(key: i16) -> Option<&'static Self> {
        VERSIONS.iter().find(|newer| newer.api as i16 == key)
    }

    pub fn of(key: i16, version: i16) -> Option<&'static Self> {
        Self::of_api(key).filter(|newer| newer.version == version)
    }

    pub fn older_version(&self) -> i16 {
        self.version - 1
    }

    pub fn older_request(&self, body: BytesMut) -> Result<BytesMut, WireError> {
        Rewriter::new(body, false).finish(self.request)
    }

    pub fn newer_response(&self, body: BytesMut) -> Result<BytesMut, WireError> {
        Rewriter::new(body, true).finish(self.response)
    }
}

struct Rewriter {
    input: BytesMut,
    output: BytesMut,
    is_response: bool,
    /// How many more structures it takes. A name is longer than the id that it stands for.
    structures_left: usize,
}

impl Rewriter {
    fn new(input: BytesMut, is_response: bool) -> Self {
        Self {
            input,
            output: BytesMut::new(),
            is_response,
            structures_left: match is_response {
                true => usize::MAX,
                false => guard::REQUEST_FIELDS_MAX,
            },
        }
    }

    fn finish(mut self, fields: &[Field]) -> Result<BytesMut, WireError> {
        fields.iter().try_for_each(|&field| self.rewrite(field))?;
        Ok(self.output)
    }

    fn rewrite(&mut self, field: Field) -> Result<(), WireError> {
        match field {
            Fixed(size) => self.copy(size)?,
            Text => self.copy_items(1)?,
            Int32s => self.copy_items(size_of::<i32>())?,
            Each(fields) => {
                for _ in 0..self.copy_length()? {
                    self.rewrite_structure(fields)?;
                }
            }
            Topic if self.is_response => {
                let name = FLEXIBLE.get_string(&mut self.input)?.unwrap_or_default();
                let id = Uuid::try_parse(&name).map_err(WireError::new)?;
                self.output.put_slice(id.as_bytes());
            }
            Topic => {
                let id = TopicId(Uuid::from_u128(self.input.try_get_u128()?));
                FLEXIBLE.put_string(&mut self.output, topic_name(id).as_str());
            }
            Ignored(field) => {
                let length = self.output.len();
                self.rewrite(*field)?;
                self.output.truncate(length);
            }
            Zero => self.output.put_u8(0),
            Rest => self.output.unsplit(self.input.split()),
        }
        Ok(())
    }

    /// None of these structures has a tagged field that Highwater knows, so all are dropped.
    fn rewrite_structure(&mut self, fields: &[Field]) -> Result<(), WireError> {
        self.structures_left = self.structures_left.checked_sub(1).ok_or_else(|| {
            let most = guard::REQUEST_FIELDS_MAX;
            WireError::new(format!("the message has more than {most} fields"))
        })?;
        fields.iter().try_for_each(|&field| self.rewrite(field))?;
        FLEXIBLE.skip_tags(&mut self.input)?;
        FLEXIBLE.put_tag_count(&mut self.output, 0);
        Ok(())
    }

    fn copy_length(&mut self) -> Result<usize, WireError> {
        let length = FLEXIBLE.get_length(&mut self.input)?;
        match length {
            Some(length) => FLEXIBLE.put_length(&mut self.output, length),
            None => FLEXIBLE.put_null(&mut self.output),
        }
        Ok(length.unwrap_or(0))
    }

    fn copy_items(&mut self, item_bytes: usize) -> Result<(), WireError> {
        let count = self.copy_length()?;
        self.copy(count * item_bytes)
    }

    fn copy(&mut self, size: usize) -> Result<(), WireError> {
        let bytes = self.input.get(..size).ok_or_else(WireError::cut_short)?;
        self.output.put_slice(bytes);
        self.input.advance(size);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages::OffsetCommitResponse;
    use crate::messages::offset_commit_response::{
        OffsetCommitResponsePartition, OffsetCommitResponseTopic,
    };
    use kafka_protocol::protocol::Encodable;

    #[test]
    fn a_rewritten_response_is_what_the_generated_encoder_makes_of_that_version() {
        let id = TopicId::from_random(7);
        let encoded = |topic: OffsetCommitResponseTopic, version| {
            let partition = OffsetCommitResponsePartition::default().with_error_code(3);
            let topics = vec![topic.with_partitions(vec![partition; 200])];
            let (response, mut body) = (OffsetCommitResponse::default(), BytesMut::new());
            let response = response.with_topics(topics);
            response.encode(&mut body, version).unwrap();
            body
        };
        let older = encoded(
            OffsetCommitResponseTopic::default().with_name(topic_name(id)),
            9,
        );
        let newer = encoded(OffsetCommitResponseTopic::default().with_topic_id(id.0), 10);
        let codec = Newer::of_api(ApiKey::OffsetCommit as i16).unwrap();
        assert_eq!(codec.newer_response(older), Ok(newer));
    }

    #[test]
    fn a_request_that_is_cut_short_anywhere_is_refused() {
        // One group with one topic of one partition, up to where the versions are alike.
        let group = [
            &[2, 2, b'g', 0][..],
            &[0xff; 4],
            &[2],
            &[7; 16],
            &[2, 0, 0, 0, 5, 0, 0],
        ];
        let whole = group.concat();
        let codec = Newer::of_api(ApiKey::OffsetFetch as i16).unwrap();
        assert!(codec.older_request(whole[..].into()).is_ok());
        for length in 0..whole.len() {
            assert!(codec.older_request(whole[..length].into()).is_err());
        }
    }
}
