//! Reads the arguments that several commands take.

use highwater_protocol::messages::{GroupId, TopicName};
use highwater_protocol::{Endpoint, text};
use highwater_security::SecurityProtocol;

/// Reads the argument of `--config`.
pub fn parse_setting(written: &str) -> Result<(String, String), &'static str> {
    let pair = written
        .split_once('=')
        .filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = pair.ok_or("write NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// Reads a number of bytes, which may end in K, M or G for a power of 1024.
pub fn parse_bytes(written: &str) -> Result<u64, &'static str> {
    let written = written.trim().to_ascii_uppercase();
    let (digits, unit) = written.split_at(
        written
            .find(|it: char| !it.is_ascii_digit())
            .unwrap_or(written.len()),
    );
    let scale = match unit.trim_start() {
        "" | "B" => Some(1),
        "K" | "KIB" => Some(1 << 10),
        "M" | "MIB" => Some(1 << 20),
        "G" | "GIB" => Some(1 << 30),
        _ => None,
    };
    let bytes = scale.and_then(|scale| digits.parse::<u64>().ok()?.checked_mul(scale));
    (bytes.filter(|&bytes| bytes > 0))
        .ok_or("write a whole number above 0, such as 500K, 20M or 1G")
}

/// Reads a broker's address. As in Kafka, a protocol in front of it has no effect.
pub fn parse_address(written: &str) -> Result<Endpoint, String> {
    let written = written.trim();
    match written.split_once("://") {
        Some((protocol, address)) if SecurityProtocol::named(protocol).is_some() => address.parse(),
        _ => written.parse(),
    }
}

/// Keeps a name that is too long for the wire, or that no broker would take, from being sent.
pub fn parse_topic(written: &str) -> Result<TopicName, String> {
    highwater_metadata::check_topic_name(written).map_err(|refusal| refusal.to_string())?;
    Ok(TopicName(text(written)))
}

pub fn parse_group(written: &str) -> Result<GroupId, &'static str> {
    match written.len() {
        1..=0x7fff => Ok(GroupId(text(written))),
        _ => Err("a group's id has between 1 and 32,767 bytes"),
    }
}
