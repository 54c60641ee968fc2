//! The protocol's primitive types, for the messages that are coded by hand.

use bytes::{Buf, BufMut, BytesMut, TryGetError};

/// Bytes that are not the message they claim to be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct WireError(pub(crate) String);

impl WireError {
    pub fn new(cause: impl ToString) -> Self {
        Self(cause.to_string().trim_end().to_owned())
    }

    pub(crate) fn cut_short() -> Self {
        Self::new("the message ends too early")
    }
}

impl From<TryGetError> for WireError {
    fn from(_: TryGetError) -> Self {
        Self::cut_short()
    }
}

/// Reads an unsigned varint of at most 64 bits.
#[inline]
pub(crate) fn get_varint(input: &mut impl Buf) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = input.try_get_u8().ok()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Lengths and tags have five bytes at most. Other decoders would read a longer one as two.
fn get_field_varint(input: &mut BytesMut) -> Result<u64, WireError> {
    let value = get_varint(&mut input.take(5));
    value.ok_or_else(|| WireError::new("a varint is cut short or longer than five bytes"))
}

pub(crate) fn put_varint(output: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        output.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    output.put_u8(value as u8);
}

/// Later versions of each message use varint lengths and carry tagged fields.
#[derive(Clone, Copy)]
pub(crate) struct Style {
    pub flexible: bool,
}

impl Style {
    /// Reads the length of an array or byte string, which the remaining input must cover.
    pub fn get_length(self, input: &mut BytesMut) -> Result<Option<usize>, WireError> {
        let length = if self.flexible {
            get_field_varint(input)?.checked_sub(1)
        } else {
            u64::try_from(input.try_get_i32()?).ok()
        };
        length.map(|length| covered(length, input)).transpose()
    }

    pub fn get_string(self, input: &mut BytesMut) -> Result<Option<String>, WireError> {
        let length = if self.flexible {
            self.get_length(input)?
        } else {
            let length = u64::try_from(input.try_get_i16()?).ok();
            length.map(|length| covered(length, input)).transpose()?
        };
        let Some(length) = length else {
            return Ok(None);
        };
        if length > i16::MAX as usize {
            return Err(WireError::new("a string is longer than 32,767 bytes"));
        }
        let string = str::from_utf8(&input[..length]).map_err(WireError::new)?;
        let string = string.to_owned();
        input.advance(length);
        Ok(Some(string))
    }

    pub fn skip_tags(self, input: &mut BytesMut) -> Result<(), WireError> {
        if self.flexible {
            for _ in 0..get_field_varint(input)? {
                get_field_varint(input)?;
                let length = covered(get_field_varint(input)?, input)?;
                input.advance(length);
            }
        }
        Ok(())
    }

    pub fn put_length(self, output: &mut BytesMut, length: usize) {
        if self.flexible {
            put_varint(output, length as u64 + 1);
        } else {
            output.put_i32(length as i32);
        }
    }

    pub fn put_string(self, output: &mut BytesMut, string: &str) {
        if self.flexible {
            self.put_length(output, string.len());
        } else {
            output.put_i16(string.len() as i16);
        }
        output.put_slice(string.as_bytes());
    }

    pub fn put_null(self, output: &mut BytesMut) {
        if self.flexible {
            output.put_u8(0);
        } else {
            output.put_i32(-1);
        }
    }

    pub fn put_tag_count(self, output: &mut BytesMut, count: u8) {
        if self.flexible {
            output.put_u8(count);
        }
    }
}

fn covered(length: u64, input: &[u8]) -> Result<usize, WireError> {
    let length = usize::try_from(length).ok();
    length
        .filter(|&length| length <= input.len())
        .ok_or_else(WireError::cut_short)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_padded_beyond_five_bytes_is_refused() {
        let read = |bytes: &[u8]| Style { flexible: true }.get_length(&mut bytes.into());
        assert_eq!(read(&[0x81, 0x80, 0x80, 0x80, 0]), Ok(Some(0)));
        assert!(read(&[0x81, 0x80, 0x80, 0x80, 0x80, 0]).is_err());
    }
}
