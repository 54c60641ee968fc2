//! A page of a topic's records, for a visitor who may read them.

use std::fmt::Write;

use highwater_broker::console::{Field, ReadRecords, ShownRecord, Start};
use highwater_protocol::Offset;
use highwater_security::acl::{Operation, ResourceType};
use hyper::StatusCode;
use serde_json::{Value, json};

use super::Asked;
use crate::server::http::access::Refused;
use crate::server::http::page::query::{Query, ROWS_PER_PAGE};

/// A page's cursor names each of them, and has to fit into a URL.
const PARTITIONS_MAX: usize = 200;

const SOUGHT_BYTES_MAX: usize = 1024;

impl Asked<'_> {
    /// An error is a sentence for the visitor.
    pub(super) fn may_read(&self, topic: &str) -> Result<(), &'static str> {
        self.visitor.records?;
        match self.may(Operation::Read, ResourceType::Topic, topic) {
            true => Ok(()),
            false => Err("They need Read on the topic."),
        }
    }

    pub async fn records(&self) -> Result<Value, Refused> {
        let (query, name) = (&self.query, self.query.get("name"));
        let bad = |cause: String| (StatusCode::BAD_REQUEST, cause);
        // As in Kafka, the right comes first, so a refusal hides whether the topic exists.
        self.may_read(name)
            .map_err(|cause| (StatusCode::FORBIDDEN, cause.to_owned()))?;
        // The name must lead to the topic that has it now.
        let image = self.sources.monitors.image();
        let unknown = || (StatusCode::NOT_FOUND, "There is no such topic.".to_owned());
        let topic = image.topic_named(name).ok_or_else(unknown)?;
        if query.exact("containing").len() > SOUGHT_BYTES_MAX {
            return Err(bad(format!(
                "A search may have {SOUGHT_BYTES_MAX} bytes at most."
            )));
        }

        let is_alone = !query.get("only").is_empty();
        let is_newest_first = query.get("order") != "oldest";
        let call = ReadRecords {
            topic: topic.id,
            partitions: starts(query, topic.partitions.len(), is_newest_first).map_err(bad)?,
            is_newest_first,
            count: if is_alone { 1 } else { ROWS_PER_PAGE as u32 },
            containing: query.exact("containing").to_owned(),
        };
        let _turn = self.sources.reading_turns.acquire().await;
        let page = self.sources.collector.records(&image, &call).await;

        let indexes = call.partitions.iter().map(|&(index, _)| index);
        let unread = Vec::from_iter(indexes.filter(|index| !page.progress.contains_key(index)));
        let onward = page.progress.iter().filter(|(_, it)| it.has_more);
        let cursor = Vec::from_iter(onward.map(|(index, it)| format!("{index}.{}", it.next)));
        let left_out = match query.get("partition") {
            "" => topic.partitions.len().saturating_sub(PARTITIONS_MAX),
            _ => 0,
        };
        Ok(json!({
            "records": Vec::from_iter(page.records.iter().map(record)),
            "examined": page.examined,
            "unread": unread,
            "cursor": (!cursor.is_empty()).then(|| cursor.join("_")),
            "partitions_left_out": left_out,
        }))
    }
}

/// Where each partition is read from. An offset or a time in the query is itself included.
fn starts(query: &Query, count: usize, is_newest_first: bool) -> Result<Vec<(i32, Start)>, String> {
    let number = |what: &str, text: &str| match text.parse::<i64>() {
        Ok(number) if number >= 0 => Ok(number),
        _ => Err(format!("The {what} must be a whole number, from 0 on.")),
    };
    let partition = |text: &str| match number("partition", text)? {
        index if index < count as i64 => Ok(index as i32),
        index => Err(format!(
            "The topic has no partition {index}. Its last is {}.",
            count - 1
        )),
    };
    if !query.get("cursor").is_empty() {
        let places = query.get("cursor").split('_').take(PARTITIONS_MAX);
        let places = places.map(|place| {
            let (index, offset) = place.split_once('.').unwrap_or((place, ""));
            Ok((
                partition(index)?,
                Start::Before(Offset(number("offset", offset)?)),
            ))
        });
        return places.collect();
    }

    let past = i64::from(is_newest_first);
    let start = match (query.get("offset"), query.get("time")) {
        ("", "") => Start::Edge,
        ("", time) => Start::Time(number("time", time)?.saturating_add(past)),
        (offset, _) => Start::Before(Offset(number("offset", offset)?.saturating_add(past))),
    };
    Ok(match query.get("partition") {
        "" => Vec::from_iter((0..count.min(PARTITIONS_MAX) as i32).map(|index| (index, start))),
        index => vec![(partition(index)?, start)],
    })
}

fn record(record: &ShownRecord) -> Value {
    let headers = record.headers.iter();
    let headers = headers.map(|(name, value)| (field(name), value.as_ref().map(field)));
    json!({
        "partition": record.partition,
        "offset": record.offset,
        "timestamp_ms": record.timestamp_ms,
        "key": record.key.as_ref().map(field),
        "value": record.value.as_ref().map(field),
        "headers": Vec::from_iter(headers),
        "has_more_headers": record.has_more_headers,
        "outcome": record.outcome,
    })
}

/// As text if it is UTF-8 without a zero byte, and otherwise in hex.
fn field(field: &Field) -> Value {
    let (start, bytes) = (&field.start[..], field.bytes);
    let is_cut = start.len() < bytes as usize;
    let text = match str::from_utf8(start) {
        // The cut may fall within a character.
        Err(error) if is_cut && error.error_len().is_none() => {
            str::from_utf8(&start[..error.valid_up_to()]).ok()
        }
        text => text.ok(),
    };
    if let Some(text) = text.filter(|text| !text.contains('\0')) {
        return json!({ "text": text, "bytes": bytes, "is_cut": is_cut });
    }
    let mut hex = String::new();
    start.iter().for_each(|byte| _ = write!(hex, "{byte:02x}"));
    json!({ "hex": hex, "bytes": bytes, "is_cut": is_cut })
}
