//! Reads the arguments that several commands take.

use highwater_protocol::messages::TopicName;
use highwater_protocol::text;

/// Reads the argument of `--config`.
pub fn parse_setting(written: &str) -> Result<(String, String), &'static str> {
    let pair = written
        .split_once('=')
        .filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = pair.ok_or("write NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// Keeps a name that is too long for the wire, or that no broker would take, from being sent.
pub fn parse_topic(written: &str) -> Result<TopicName, String> {
    highwater_metadata::check_topic_name(written).map_err(|refusal| refusal.to_string())?;
    Ok(TopicName(text(written)))
}
