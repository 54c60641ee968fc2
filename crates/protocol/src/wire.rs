//! Reads the fields of a message, and says why bytes are not one.

use bytes::{Buf, BytesMut, TryGetError};

use crate::primitives::{FieldError, Style};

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

impl From<FieldError> for WireError {
    fn from(error: FieldError) -> Self {
        match error {
            FieldError::CutShort => Self::cut_short(),
            FieldError::VarintCutShort | FieldError::VarintTooLong => {
                Self::new("a varint is cut short or longer than five bytes")
            }
        }
    }
}

impl Style {
    /// Reads the length of an array or byte string, which the remaining input must cover.
    pub(crate) fn get_length(self, input: &mut BytesMut) -> Result<Option<usize>, WireError> {
        let length = self.get_claimed_length(input)?;
        length.map(|length| covered(length, input)).transpose()
    }

    pub(crate) fn get_string(self, input: &mut BytesMut) -> Result<Option<String>, WireError> {
        let Some(length) = self.get_string_length(input)? else {
            return Ok(None);
        };
        if covered(length, input)? > i16::MAX as usize {
            return Err(WireError::new("a string is longer than 32,767 bytes"));
        }
        let string = str::from_utf8(&input[..length]).map_err(WireError::new)?;
        let string = string.to_owned();
        input.advance(length);
        Ok(Some(string))
    }

    pub(crate) fn skip_tags(self, input: &mut BytesMut) -> Result<(), WireError> {
        for _ in 0..self.get_tag_count(input)? {
            let (_, length) = self.get_tag(input)?;
            input.advance(covered(length, input)?);
        }
        Ok(())
    }
}

fn covered(length: usize, input: &[u8]) -> Result<usize, WireError> {
    if length > input.len() {
        return Err(WireError::cut_short());
    }
    Ok(length)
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
