//! Decodes generated messages without trusting the counts in them.
//!
//! The generated decoder reserves whatever an array's count claims. So each message is
//! decoded twice: first through a reader that keeps every number within what the input
//! could hold, and for real only if that dry run succeeds.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use crate::primitives::get_varint;
use crate::wire::WireError;

/// The most fields that a request may hold. A string of any length is one field.
pub(crate) const REQUEST_FIELDS_MAX: usize = 1 << 20;

/// What the decoder is shown in place of a varint that is too large to be a count.
const STAND_IN: u8 = 2;
const VARINT_BYTES_MAX: usize = 5;

/// Decodes a message of at most `fields_max` fields.
pub(crate) fn decode<M: Decodable>(
    input: &mut Bytes,
    version: i16,
    fields_max: usize,
) -> Result<M, WireError> {
    let mut dry_run = DryRun {
        rest: input,
        fields_max,
        fields: 0,
        withheld: 0,
        expects_string: false,
    };
    let outcome = M::decode(&mut dry_run, version);
    if dry_run.expects_string || (outcome.is_err() && dry_run.fields > fields_max) {
        return Err(WireError(format!(
            "the message has more than {fields_max} fields"
        )));
    }
    outcome.map_err(WireError::new)?;
    M::decode(input, version).map_err(WireError::new)
}

struct DryRun<'a> {
    rest: &'a [u8],
    fields_max: usize,
    fields: usize,
    /// How much of the last number the decoder was not shown. If that number turns out to be a
    /// string's length, which reserves nothing, this is added back.
    withheld: usize,
    /// The last number can only be true as a string's length, so nothing else may be read next.
    expects_string: bool,
}

impl DryRun<'_> {
    /// The smallest count that cannot be true.
    fn impossible(&self) -> usize {
        self.rest.len().min(self.fields_max) + 1
    }
}

impl Buf for DryRun<'_> {
    fn remaining(&self) -> usize {
        self.chunk().len()
    }

    fn chunk(&self) -> &[u8] {
        if self.fields > self.fields_max || self.expects_string {
            &[]
        } else {
            self.rest
        }
    }

    fn advance(&mut self, count: usize) {
        self.fields += 1;
        self.withheld = 0;
        self.rest.advance(count);
    }

    /// Any i32 may be a count. Clamping one that is not does no harm in a dry run.
    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let value = self.chunk().try_get_i32()?;
        self.advance(size_of::<i32>());
        let shown = value.min(i32::try_from(self.impossible()).unwrap_or(i32::MAX));
        self.withheld = value.abs_diff(shown) as usize;
        Ok(shown)
    }

    /// Any byte may start a varint count.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let byte = self.chunk().try_get_u8()?;
        let claimed = get_varint(&mut self.chunk()).unwrap_or(u64::MAX);
        if byte < 0x80 || claimed <= self.impossible() as u64 {
            self.advance(1);
            return Ok(byte);
        }

        let requested = usize::try_from(claimed).unwrap_or(usize::MAX);
        let available = self.rest.len();
        let mut varint = self.rest.iter().take(VARINT_BYTES_MAX);
        match varint.position(|byte| *byte < 0x80) {
            Some(last) if requested <= available => {
                self.advance(last + 1);
                self.withheld = requested.saturating_sub(STAND_IN.into());
                self.expects_string = true;
                Ok(STAND_IN)
            }
            _ => Err(TryGetError {
                requested,
                available,
            }),
        }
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
        let size = size + self.withheld;
        self.expects_string = false;
        if size > self.remaining() {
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
    use crate::messages::sync_group_request::SyncGroupRequestAssignment;
    use crate::messages::{FetchRequest, MetadataRequest, SyncGroupRequest};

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
    fn a_byte_string_is_one_field_however_long_it_is() {
        let share =
            |size| SyncGroupRequestAssignment::default().with_assignment(vec![7; size].into());
        let shares = [2_000_000, 3, REQUEST_FIELDS_MAX, REQUEST_FIELDS_MAX + 1].map(share);
        let request = SyncGroupRequest::default().with_assignments(shares.into());
        for version in [3, 4] {
            let mut whole = encoded(&request, version);
            let mut cut = whole.slice(..whole.len() - 2);
            assert!(decode(&mut whole, version, REQUEST_FIELDS_MAX) == Ok(request.clone()));
            assert!(decode::<SyncGroupRequest>(&mut cut, version, REQUEST_FIELDS_MAX).is_err());
        }
    }

    #[test]
    fn a_count_above_the_limit_is_refused_by_name_even_if_the_input_could_hold_it() {
        let topics = vec![MetadataRequestTopic::default(); 300];
        let request = MetadataRequest::default().with_topics(Some(topics));
        let error = decode::<MetadataRequest>(&mut encoded(&request, 12), 12, 200).unwrap_err();
        assert_eq!(error.to_string(), "the message has more than 200 fields");
    }

    #[test]
    fn too_many_fields_are_refused_by_name() {
        let topics = vec![MetadataRequestTopic::default(); 80];
        let request = MetadataRequest::default().with_topics(Some(topics));
        let error = decode::<MetadataRequest>(&mut encoded(&request, 1), 1, 100).unwrap_err();
        assert_eq!(error.to_string(), "the message has more than 100 fields");
    }
}
