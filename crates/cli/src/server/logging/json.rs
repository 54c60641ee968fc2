//! The log as one JSON object on each line, for collectors.

use std::fmt::{self, Debug, Write};

use anyhow::{Result, bail};
use highwater_metadata::settings::loggers::logger_of;
use serde::Serialize;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

const VARIABLE: &str = "HIGHWATER_LOG_FORMAT";

pub(super) fn is_asked_for() -> Result<bool> {
    let format = std::env::var(VARIABLE).unwrap_or_default();
    match &*format.trim().to_ascii_lowercase() {
        "" | "text" => Ok(false),
        "json" => Ok(true),
        _ => bail!("{VARIABLE} must be text or json, not {format:?}"),
    }
}

#[derive(Serialize)]
struct Line<'a> {
    time: String,
    level: &'a str,
    logger: &'a str,
    message: &'a str,
}

pub(super) fn line(level: Level, module: &str, message: &str) -> String {
    let line = Line {
        time: format!("{:.6}", jiff::Timestamp::now()),
        level: level.as_str(),
        logger: logger_of(module),
        message,
    };
    serde_json::to_string(&line).unwrap_or_default() + "\n"
}

pub(super) struct Json;

impl<S, N> FormatEvent<S, N> for Json
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let site = event.metadata();
        writer.write_str(&line(*site.level(), site.target(), &message))
    }
}
