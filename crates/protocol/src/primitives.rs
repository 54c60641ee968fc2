//! Kafka's lengths, strings and tagged fields, for the messages and records that are coded by hand.
//!
//! A length that is read here is only a claim. The caller must check it against its input.

use bytes::{Buf, BufMut, TryGetError};

/// Why a length or a tag cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FieldError {
    #[error("a number is cut short")]
    CutShort,
    #[error("a varint is cut short")]
    VarintCutShort,
    #[error("a varint is longer than five bytes")]
    VarintTooLong,
}

impl From<TryGetError> for FieldError {
    fn from(_: TryGetError) -> Self {
        Self::CutShort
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

pub(crate) fn put_varint(output: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        output.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    output.put_u8(value as u8);
}

/// Lengths and tags have five bytes at most. Other decoders would read a longer one as two.
fn get_field_varint(input: &mut impl Buf) -> Result<usize, FieldError> {
    let mut field = input.take(5);
    match get_varint(&mut field) {
        Some(value) => Ok(usize::try_from(value).unwrap_or(usize::MAX)),
        None if field.limit() == 0 => Err(FieldError::VarintTooLong),
        None => Err(FieldError::VarintCutShort),
    }
}

/// Later versions of each message use varint lengths and carry tagged fields.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Style {
    pub flexible: bool,
}

impl Style {
    pub const fn new(flexible: bool) -> Self {
        Self { flexible }
    }

    /// Reads the length of an array or byte string. `None` is null.
    pub fn get_claimed_length(self, input: &mut impl Buf) -> Result<Option<usize>, FieldError> {
        if self.flexible {
            Ok(get_field_varint(input)?.checked_sub(1))
        } else {
            Ok(usize::try_from(input.try_get_i32()?).ok())
        }
    }

    /// Reads the length of a string. `None` is null.
    pub fn get_string_length(self, input: &mut impl Buf) -> Result<Option<usize>, FieldError> {
        if self.flexible {
            self.get_claimed_length(input)
        } else {
            Ok(usize::try_from(input.try_get_i16()?).ok())
        }
    }

    /// Reads how many tagged fields end a structure.
    pub fn get_tag_count(self, input: &mut impl Buf) -> Result<usize, FieldError> {
        if self.flexible {
            get_field_varint(input)
        } else {
            Ok(0)
        }
    }

    /// Reads the tag and the length that open a tagged field.
    pub fn get_tag(self, input: &mut impl Buf) -> Result<(usize, usize), FieldError> {
        Ok((get_field_varint(input)?, get_field_varint(input)?))
    }

    /// Writes the length of an array or byte string, which must fit an `i32`.
    pub fn put_length(self, output: &mut impl BufMut, length: usize) {
        if self.flexible {
            put_varint(output, length as u64 + 1);
        } else {
            output.put_i32(length as i32);
        }
    }

    /// Writes a string, whose length must fit an `i16`.
    pub fn put_string(self, output: &mut impl BufMut, string: &str) {
        if self.flexible {
            self.put_length(output, string.len());
        } else {
            output.put_i16(string.len() as i16);
        }
        output.put_slice(string.as_bytes());
    }

    /// Writes a null array or byte string.
    pub fn put_null(self, output: &mut impl BufMut) {
        if self.flexible {
            output.put_u8(0);
        } else {
            output.put_i32(-1);
        }
    }

    pub fn put_null_string(self, output: &mut impl BufMut) {
        if self.flexible {
            output.put_u8(0);
        } else {
            output.put_i16(-1);
        }
    }

    /// Writes how many tagged fields follow, which must be fewer than 128.
    pub fn put_tag_count(self, output: &mut impl BufMut, count: u8) {
        if self.flexible {
            output.put_u8(count);
        }
    }

    pub fn put_tagged_field(self, output: &mut impl BufMut, tag: u8, field: &[u8]) {
        if self.flexible {
            put_varint(output, tag.into());
            put_varint(output, field.len() as u64);
            output.put_slice(field);
        }
    }
}
