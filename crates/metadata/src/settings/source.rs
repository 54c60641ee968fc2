//! Turns a properties file and environment variables into names and values.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use java_properties::{LineContent, PropertiesIter};

use super::foreign::matches;
use super::{SettingsError, keys};

/// Variables of Kafka's scripts and of Kubernetes' service links, after `KAFKA_`.
const NOT_SETTINGS: &[&str] = &[
    "DEBUG",
    "GC_LOG_OPTS",
    "HEAP_OPTS",
    "HOME",
    "JMX_*",
    "JVM_PERFORMANCE_OPTS",
    "LOG",
    "LOG4J_*",
    "OPTS",
    "PORT",
    "PORT_*",
    "SERVICE_*",
    "TOOLS_LOG4J_*",
    "VERSION",
];

/// One setting as the user wrote it.
pub(super) struct Entry {
    pub name: String,
    pub value: String,
    /// The file and line, or the variable, that it came from.
    pub place: Option<String>,
}

pub(super) fn read_file(file: &str, bytes: &[u8]) -> Result<Vec<Entry>, SettingsError> {
    let place = |line: usize| Some(format!("{file}, line {line}"));
    let text = decode(bytes);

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
            let value = value.trim().to_owned();
            entries.push(Entry { name, value, place });
        }
    }
    Ok(entries)
}

/// Reads UTF-8 and UTF-16, with or without a byte order mark, and Java's own Latin-1.
fn decode(bytes: &[u8]) -> String {
    let encoding: &Encoding = match bytes {
        [0, 1..=u8::MAX, ..] => UTF_16BE,
        [1..=u8::MAX, 0, ..] => UTF_16LE,
        _ if str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    };
    // A mark overrides the guess. Files that were joined together have more than one.
    let text = encoding.decode(bytes).0.replace('\u{feff}', "");
    // Text pasted from a web page has no-break spaces, which look like any other.
    text.replace('\u{a0}', " ")
}

/// Follows Kafka's image: `_` is a dot, `__` an underscore and `___` a dash.
pub(super) fn read_environment(environment: &[(String, String)]) -> Vec<Entry> {
    let mut variables: Vec<_> = environment.iter().collect();
    variables.sort();

    let entry = |(variable, value): &(String, String)| {
        let name = match variable.strip_prefix("KAFKA_") {
            Some(rest) if matches(NOT_SETTINGS, rest) => return None,
            Some(rest) => rest
                .to_lowercase()
                .replace('_', ".")
                .replace("...", "-")
                .replace("..", "_"),
            None if variable == "CLUSTER_ID" => keys::CLUSTER_ID.name().to_owned(),
            None => return None,
        };
        Some(Entry {
            name,
            value: value.trim().to_owned(),
            place: Some(variable.clone()),
        })
    };
    variables.into_iter().filter_map(entry).collect()
}
