//! Decodes generated messages without trusting the counts in them.
//!
//! The generated decoder reserves whatever an array's count claims. So each message is
//! decoded twice: first through a reader that keeps every number within what the input
//! could hold, and for real only if that dry run succeeds.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use crate::wire::{WireError, get_varint};

/// The most fields that a request may hold, which is also its longest byte string.
pub(crate) const REQUEST_FIELDS_MAX: usize = 1 << 20;

/// Decodes a message of at most `fields_max` fields, none longer than that many bytes.
pub(crate) fn decode<M: Decodable>(
    input: &mut Bytes,
    version: i16,
    fields_max: usize,
) -> Result<M, WireError> {
    let mut dry_run = DryRun {
        rest: input,
        fields_max,
        fields: 0,
    };
    if let Err(error) = M::decode(&mut dry_run, version) {
        return Err(if dry_run.fields > fields_max {
            WireError(format!("the message has more than {fields_max} fields"))
        } else {
            WireError::new(error)
        });
    }
    M::decode(input, version).map_err(WireError::new)
}

struct DryRun<'a> {
    rest: &'a [u8],
    fields_max: usize,
    fields: usize,
}

impl DryRun<'_> {
    /// The smallest count or length that cannot be true.
    fn impossible(&self) -> usize {
        self.rest.len().min(self.fields_max) + 1
    }
}

impl Buf for DryRun<'_> {
    fn remaining(&self) -> usize {
        self.chunk().len()
    }

    fn chunk(&self) -> &[u8] {
        if self.fields > self.fields_max {
            &[]
        } else {
            self.rest
        }
    }

    fn advance(&mut self, count: usize) {
        self.fields += 1;
        self.rest.advance(count);
    }

    /// Any i32 may be a count. Clamping one that is not does no harm in a dry run.
    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let value = self.chunk().try_get_i32()?;
        self.advance(size_of::<i32>());
        Ok(value.min(i32::try_from(self.impossible()).unwrap_or(i32::MAX)))
    }

    /// Any byte may start a varint count.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let byte = self.chunk().try_get_u8()?;
        let claimed = get_varint(&mut self.chunk()).unwrap_or(u64::MAX);
        if byte >= 0x80 && claimed > self.impossible() as u64 {
            return Err(TryGetError {
                requested: usize::try_from(claimed).unwrap_or(usize::MAX),
                available: self.rest.len(),
            });
        }
        self.advance(1);
        Ok(byte)
    }
}

/// No string's content steers the decoder, so the dry run skips them all.
impl ByteBuf for DryRun<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        Bytes::copy_from_slice(&self.rest[range])
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.advance(size);
        Bytes::new()
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        if size > self.remaining() || size > self.fields_max {
            return Err(NotEnoughBytesError);
        }
        Ok(self.get_bytes(size))
    }
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use kafka_protocol::protocol::Encodable;

    use super::*;
    use crate::messages::metadata_request::MetadataRequestTopic;
    use crate::messages::{FetchRequest, MetadataRequest};

    fn encoded(message: &impl Encodable, version: i16) -> Bytes {
        let mut bytes = BytesMut::new();
        message.encode(&mut bytes, version).unwrap();
        bytes.freeze()
    }

    #[test]
    fn a_count_that_the_input_cannot_hold_is_refused() {
        let mut classic = Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff]);
        assert!(decode::<MetadataRequest>(&mut classic, 1, REQUEST_FIELDS_MAX).is_err());
        let mut flexible = Bytes::from_static(&[0xff, 0xff, 0xff, 0xff, 0x0f]);
        assert!(decode::<MetadataRequest>(&mut flexible, 12, REQUEST_FIELDS_MAX).is_err());
    }

    #[test]
    fn large_numbers_that_are_not_counts_arrive_unchanged() {
        let request = FetchRequest::default().with_max_wait_ms(i32::MAX);
        let decoded = decode(&mut encoded(&request, 11), 11, REQUEST_FIELDS_MAX);
        assert_eq!(decoded, Ok(request));
    }

    #[test]
    fn too_many_fields_are_refused_by_name() {
        let topics = vec![MetadataRequestTopic::default(); 80];
        let request = MetadataRequest::default().with_topics(Some(topics));
        let error = decode::<MetadataRequest>(&mut encoded(&request, 1), 1, 100).unwrap_err();
        assert_eq!(error.to_string(), "the message has more than 100 fields");
    }
}
