//! Reads a record from a line.

use anyhow::{Context, Result};

use crate::record_json::{Data, GROWTH_MAX, JsonHeader, JsonRecord};

/// Room for the fields that are not stored in the record, and for their names.
const JSON_OVERHEAD_MAX: usize = 1024;

#[derive(Default)]
pub struct Syntax {
    pub is_json: bool,
    /// Whether a partition that a line of JSON names is used.
    pub keeps_partitions: bool,
    pub key_separator: Option<String>,
    /// Every record gets these, after its own.
    pub headers: Vec<(String, String)>,
}

impl Syntax {
    pub fn line_bytes_max(&self, record_bytes_max: usize) -> usize {
        match self.is_json {
            true => record_bytes_max * GROWTH_MAX + JSON_OVERHEAD_MAX,
            false => record_bytes_max + self.key_separator.as_ref().map_or(0, String::len),
        }
    }

    /// `None` if the line holds no record.
    pub fn read<'a>(&'a self, line: &'a [u8]) -> Result<Option<JsonRecord<'a>>> {
        let record = match self.is_json {
            true => JsonRecord::parse(line)?,
            false => Some(self.split(line)?),
        };
        Ok(record.map(|mut record| {
            record.partition = record.partition.filter(|_| self.keeps_partitions);
            let headers = self.headers.iter();
            let headers = headers.map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
            record.headers.extend(headers.map(JsonHeader::from));
            record
        }))
    }

    fn split<'a>(&self, line: &'a [u8]) -> Result<JsonRecord<'a>> {
        let (mut key, mut value) = (None, line);
        if let Some(separator) = &self.key_separator {
            let mut windows = line.windows(separator.len());
            let at = windows.position(|window| window == separator.as_bytes());
            let at = at.with_context(|| format!("it has no key separator {separator:?}"))?;
            (key, value) = (Some(&line[..at]), &line[at + separator.len()..]);
        }
        Ok(JsonRecord {
            key: key.map(Data::from),
            value: Some(value.into()),
            ..JsonRecord::default()
        })
    }
}
