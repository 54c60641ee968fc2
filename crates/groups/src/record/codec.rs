//! Reads and writes the fields of a record's key or value.

use bytes::{Buf, BufMut, Bytes};
use highwater_protocol::primitives::Style;
use highwater_protocol::{ErrorCode, StrBytes, TopicId, text};
use uuid::Uuid;

use super::{RecordError, STRING_BYTES_MAX};

pub(super) struct Reader<'a> {
    rest: &'a [u8],
    style: Style,
}

impl<'a> Reader<'a> {
    /// Reads the number that opens every key and value: a key's type, or a value's version.
    pub fn open(mut bytes: &'a [u8], flexible_since: i16) -> Result<(i16, Self), RecordError> {
        let version = bytes.try_get_i16()?;
        let reader = Self {
            rest: bytes,
            style: Style::new(version >= flexible_since),
        };
        Ok((version, reader))
    }

    /// Reads the content of a tagged field.
    pub fn nested(rest: &'a [u8]) -> Self {
        Self {
            rest,
            style: Style::new(true),
        }
    }

    pub fn int8(&mut self) -> Result<i8, RecordError> {
        Ok(self.rest.try_get_i8()?)
    }

    pub fn topic_id(&mut self) -> Result<TopicId, RecordError> {
        Ok(TopicId(Uuid::from_u128(self.rest.try_get_u128()?)))
    }

    /// Memory grows with the elements that are there, and not with the count that is claimed.
    pub fn array<T, C: FromIterator<T>>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, RecordError>,
    ) -> Result<C, RecordError> {
        (0..self.length()?).map(|_| element(self)).collect()
    }

    /// Reads a fixed-width byte string, of which null counts as empty.
    pub fn nullable_bytes(&mut self) -> Result<&'a [u8], RecordError> {
        let length = usize::try_from(self.int32()?).unwrap_or(0);
        self.take(length)
    }

    pub fn int32(&mut self) -> Result<i32, RecordError> {
        Ok(self.rest.try_get_i32()?)
    }

    pub fn int64(&mut self) -> Result<i64, RecordError> {
        Ok(self.rest.try_get_i64()?)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], RecordError> {
        self.rest.split_off(..length).ok_or(RecordError::Truncated)
    }

    pub fn nullable_string(&mut self) -> Result<Option<StrBytes>, RecordError> {
        let Some(length) = self.style.get_string_length(&mut self.rest)? else {
            return Ok(None);
        };
        let string = str::from_utf8(self.take(length)?);
        let string = string.map_err(|_| RecordError::Malformed("a string that is not UTF-8"))?;
        Ok(Some(text(string)))
    }

    pub fn string(&mut self) -> Result<StrBytes, RecordError> {
        let string = self.nullable_string()?;
        string.ok_or(RecordError::Malformed("a null string"))
    }

    /// The length of an array or of a byte string.
    pub fn length(&mut self) -> Result<usize, RecordError> {
        let length = self.style.get_claimed_length(&mut self.rest)?;
        length.ok_or(RecordError::Malformed("a null array"))
    }

    pub fn bytes(&mut self) -> Result<Bytes, RecordError> {
        let length = self.length()?;
        self.take(length).map(Bytes::copy_from_slice)
    }

    /// Reads the tagged fields that end a flexible structure, and returns that of tag zero.
    pub fn tagged_fields(&mut self) -> Result<Option<&'a [u8]>, RecordError> {
        let count = self.style.get_tag_count(&mut self.rest)?;
        let mut first = None;
        for _ in 0..count {
            let (tag, length) = self.style.get_tag(&mut self.rest)?;
            let field = self.take(length)?;
            first = first.or((tag == 0).then_some(field));
        }
        Ok(first)
    }
}

/// A field is too long for its length prefix.
#[derive(Debug)]
pub(crate) struct TooLong;

impl From<TooLong> for ErrorCode {
    fn from(_: TooLong) -> Self {
        Self::UnknownServerError
    }
}

pub(super) struct Writer {
    written: Vec<u8>,
    style: Style,
}

impl Writer {
    pub fn open(version: i16, flexible_since: i16) -> Self {
        Self {
            written: version.to_be_bytes().to_vec(),
            style: Style::new(version >= flexible_since),
        }
    }

    /// Writes the content of a tagged field.
    pub fn nested() -> Self {
        Self {
            written: Vec::new(),
            style: Style::new(true),
        }
    }

    pub fn int8(&mut self, value: i8) {
        self.written.put_i8(value);
    }

    pub fn topic_id(&mut self, id: TopicId) {
        self.written.put_slice(id.0.as_bytes());
    }

    pub fn int32s(&mut self, values: impl ExactSizeIterator<Item = i32>) -> Result<(), TooLong> {
        self.length(values.len())?;
        values.for_each(|value| self.int32(value));
        Ok(())
    }

    pub fn int32(&mut self, value: i32) {
        self.written.put_i32(value);
    }

    pub fn int64(&mut self, value: i64) {
        self.written.put_i64(value);
    }

    pub fn nullable_string(&mut self, string: Option<&StrBytes>) -> Result<(), TooLong> {
        match string {
            Some(string) if string.len() > STRING_BYTES_MAX => return Err(TooLong),
            Some(string) => self.style.put_string(&mut self.written, string),
            None => self.style.put_null_string(&mut self.written),
        }
        Ok(())
    }

    pub fn string(&mut self, string: &StrBytes) -> Result<(), TooLong> {
        self.nullable_string(Some(string))
    }

    pub fn length(&mut self, length: usize) -> Result<(), TooLong> {
        if !self.style.flexible && i32::try_from(length).is_err() {
            return Err(TooLong);
        }
        self.style.put_length(&mut self.written, length);
        Ok(())
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Result<(), TooLong> {
        self.length(bytes.len())?;
        self.written.put_slice(bytes);
        Ok(())
    }

    /// Ends a flexible structure with the field of tag zero, if there is one.
    pub fn tagged_fields(&mut self, first: Option<&[u8]>) {
        self.style
            .put_tag_count(&mut self.written, first.is_some().into());
        if let Some(field) = first {
            self.style.put_tagged_field(&mut self.written, 0, field);
        }
    }

    pub fn finish(self) -> Bytes {
        self.written.into()
    }
}
