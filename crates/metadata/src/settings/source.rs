//! Turns a properties file into names and values.

use encoding_rs::UTF_8;
use highwater_security::decode_text;
use java_properties::{LineContent, PropertiesIter};

use super::{SettingsError, keys};

/// One setting as the user wrote it.
pub(super) struct Entry {
    pub name: String,
    pub value: String,
    /// The file and line, or the variable, that it came from.
    pub place: Option<String>,
    /// Whether a provider gave any of the value, which may then be a secret.
    pub is_provided: bool,
}

impl Entry {
    pub fn new(name: String, value: &str, place: Option<String>) -> Self {
        Self {
            name,
            value: value.trim().to_owned(),
            place,
            is_provided: false,
        }
    }
}

pub(super) fn read_file(file: &str, bytes: &[u8]) -> Result<Vec<Entry>, SettingsError> {
    let place = |line: usize| Some(format!("{file}, line {line}"));
    let text = decode_text(bytes);

    // An invisible space after a backslash would end a line that is meant to continue.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lines: Vec<_> = text.lines().map(str::trim).collect();
    let is_binary = |letter: char| letter.is_control() && !letter.is_whitespace();
    if let Some(index) = lines.iter().position(|line| line.contains(is_binary)) {
        return Err(SettingsError::new(
            place(index + 1),
            "this is not text, so not a properties file",
        ));
    }

    let mut entries = Vec::new();
    for line in PropertiesIter::new_with_encoding(lines.join("\n").as_bytes(), UTF_8) {
        let line = line.map_err(|error| {
            let place = error.line_number().map_or(Some(file.to_owned()), place);
            SettingsError::new(
                place,
                "a backslash starts a malformed escape; write \\\\ for a backslash",
            )
        })?;
        let place = place(line.line_number());
        if let LineContent::KVPair(name, value) = line.consume_content() {
            entries.push(Entry::new(name, &value, place));
        }
    }
    Ok(entries)
}

/// The JAAS file that `KAFKA_OPTS` names, as Kafka's scripts pass it to Java.
pub(super) fn read_jaas_option(environment: &[(String, String)]) -> Option<Entry> {
    let (variable, options) = environment.iter().find(|(name, _)| name == "KAFKA_OPTS")?;
    let name = keys::JAAS_FILE.name();
    let path = options.split_whitespace().rev().find_map(|option| {
        let property = option.trim_start_matches(['"', '\'']).strip_prefix("-D")?;
        property.strip_prefix(name)?.strip_prefix('=')
    })?;
    let path = path.trim_matches(['"', '\'']);
    Some(Entry::new(name.into(), path, Some(variable.clone())))
}
