//! A record as one line of JSON, which `consume` writes and `produce` reads.

use std::borrow::Cow;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use highwater_protocol::batch::RecordHeader;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

/// How many bytes of JSON one byte of a record can become, which empty headers come closest to.
pub const GROWTH_MAX: usize = 16;

/// A misspelt field is refused, since it would otherwise be taken for a null.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = r#"an object such as {"value": "text"}"#
)]
pub struct JsonRecord<'a> {
    pub topic: Option<Cow<'a, str>>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    /// In milliseconds since 1970.
    pub timestamp: Option<i64>,
    pub key: Option<Data<'a>>,
    #[serde(deserialize_with = "required")]
    pub value: Option<Data<'a>>,
    #[serde(default)]
    pub headers: Vec<JsonHeader<'a>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JsonHeader<'a> {
    pub key: Data<'a>,
    pub value: Option<Data<'a>>,
}

/// A string if it is UTF-8, and otherwise `{"base64": "..."}`.
#[derive(Debug, PartialEq)]
pub struct Data<'a>(pub Cow<'a, [u8]>);

impl<'a> From<&'a [u8]> for Data<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(bytes.into())
    }
}

impl<'a> From<RecordHeader<'a>> for JsonHeader<'a> {
    fn from((key, value): RecordHeader<'a>) -> Self {
        let (key, value) = (key.into(), value.map(Data::from));
        Self { key, value }
    }
}

/// A null value deletes its key from a compacted topic, so it must be written out.
fn required<'de, 'a, D: Deserializer<'de>>(input: D) -> Result<Option<Data<'a>>, D::Error> {
    Option::deserialize(input)
}

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => output.serialize_str(text),
            Err(_) => json!({ "base64": BASE64.encode(&self.0) }).serialize(output),
        }
    }
}

impl<'de> Deserialize<'de> for Data<'_> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let bytes = match Value::deserialize(input)? {
            Value::String(text) => Some(text.into_bytes()),
            Value::Object(fields) if fields.len() == 1 => {
                let decoded = (fields.get("base64").and_then(Value::as_str))
                    .map(|encoded| BASE64.decode(encoded))
                    .transpose();
                decoded.map_err(|cause| D::Error::custom(format_args!("bad base64 ({cause})")))?
            }
            _ => None,
        };
        let fault = r#"a key or a value is a string, null or {"base64": "..."}"#;
        bytes
            .map(|it| Self(it.into()))
            .ok_or_else(|| D::Error::custom(fault))
    }
}

impl JsonRecord<'_> {
    /// `None` for a blank line.
    pub fn parse(line: &[u8]) -> Result<Option<Self>> {
        let line = str::from_utf8(line).ok().context("it is not UTF-8 text")?;
        let line = line.trim_start_matches('\u{feff}');
        match line.trim_start().chars().next() {
            None => Ok(None),
            Some('{') => serde_json::from_str(line).map(Some).map_err(|error| {
                anyhow!(error.to_string().replace(" at line 1 column", " at column"))
            }),
            Some(_) => Err(anyhow!(
                r#"each line must be one object, such as {{"value": "text"}}"#
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::untrusted::escape;

    #[test]
    fn any_bytes_come_back_and_grow_within_the_bound() {
        let every = Vec::from_iter(0..=255);
        let samples: [&[u8]; 5] = [b"", b"null", &every, &every[..128], "\u{202e}é".as_bytes()];
        for bytes in samples {
            let record = JsonRecord {
                key: Some(bytes.into()),
                headers: vec![(bytes, None).into(), (bytes, Some(bytes)).into()],
                ..JsonRecord::default()
            };
            let line = escape(&serde_json::to_string(&record).unwrap());
            assert_eq!(JsonRecord::parse(line.as_bytes()).unwrap(), Some(record));
        }
        let smallest = serde_json::to_string(&JsonHeader::from((&b""[..], None))).unwrap();
        assert!(smallest.len() < 2 * GROWTH_MAX);
    }

    #[test]
    fn a_mistake_is_named_and_never_becomes_a_null() {
        for (line, cause) in [
            (r#"{"key": "k"}"#, "missing field `value`"),
            (r#"{"value": "v", "Key": "k"}"#, "unknown field `Key`"),
            (r#"{"value": {"id": 7}}"#, "is a string, null or"),
            (r#"{"value": {"base64": "!"}}"#, "bad base64"),
            (r#"{"value": "v"} {"value": "w"}"#, "at column 16"),
            (r#"[{"value": "v"}]"#, "one object"),
        ] {
            let error = JsonRecord::parse(line.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
