//! The server's log. Writing a line never blocks, and no warning can flood it.

mod backlog;
mod json;
mod levels;
mod repeats;

use std::fmt::{Debug, Display};
use std::io;
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber, warn};
use tracing_subscriber::layer::{self, Layer};
use tracing_subscriber::prelude::*;

use crate::terminal;
use backlog::Backlog;
use repeats::Repeats;

pub use levels::loggers;

const BACKLOG_BYTES_MAX: usize = 16 << 20;

/// How often the lines that were left out are counted up.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// How long an exit waits for the backlog, and then again for the last words.
const FLUSH_TIME_MAX: Duration = Duration::from_secs(1);

static BACKLOG: Backlog = Backlog::new(BACKLOG_BYTES_MAX);
static REPEATS: LazyLock<Mutex<Repeats>> = LazyLock::new(Mutex::default);

pub fn start() -> Result<()> {
    let ((filter, warnings), is_json) = (levels::from_environment()?, json::is_asked_for()?);
    // It would write its own errors on stderr itself.
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| &BACKLOG)
        .log_internal_errors(false);
    let lines = match is_json {
        true => lines.event_format(json::Json).boxed(),
        false => lines
            .with_ansi(terminal::takes_colour(&io::stderr()))
            .with_target(false)
            .boxed(),
    };
    let registry = tracing_subscriber::registry().with(filter);
    registry.with(lines).with(RateLimit).init();
    warnings.iter().for_each(|warning| warn!("{warning}"));

    let spawn = |work: fn()| thread::Builder::new().name("log".into()).spawn(work);
    spawn(|| BACKLOG.copy_to(io::stderr()))
        .and_then(|_| spawn(report_omissions))
        .context("cannot start the log's threads")?;
    Ok(())
}

/// Says what has been left out of the log so far. Call before an orderly exit.
pub fn report_suppressed() {
    report(Instant::now() + repeats::WINDOW);
}

/// Writes out what is left, for a bounded time.
pub fn finish() {
    BACKLOG.finish(Vec::new(), FLUSH_TIME_MAX);
}

/// As [`finish`], and ends the log with `preamble` and a failing command's last line.
pub fn finish_with_error(preamble: &str, error: impl Display) {
    let error = terminal::plain(&error.to_string());
    let words = match json::is_asked_for() {
        Ok(true) => json::line(Level::ERROR, module_path!(), &format!("{preamble}{error}")),
        _ => format!("{preamble}{}{error}\n", terminal::ERROR_PREFIX),
    };
    BACKLOG.finish(words.into(), FLUSH_TIME_MAX);
}

fn report_omissions() {
    loop {
        thread::sleep(REPORT_INTERVAL);
        report(Instant::now());
    }
}

fn report(now: Instant) {
    let suppressed = REPEATS.lock().close_windows(now);
    for (count, last) in suppressed {
        warn!("suppressed {count} more line(s), of which the last was: {last}");
    }
    if let Some(count) = BACKLOG.take_dropped() {
        warn!("dropped {count} line(s) because the log was not being read");
    }
}

struct RateLimit;

impl<S: Subscriber> Layer<S> for RateLimit {
    fn event_enabled(&self, event: &Event<'_>, _: layer::Context<'_, S>) -> bool {
        let site = event.metadata();
        if *site.level() > Level::WARN || site.target() == module_path!() {
            return true;
        }
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn Debug| text += &format!("{value:?}"));
        let subject = repeats::subject(*site.level(), site.target(), &text);
        (REPEATS.lock()).admit((site.callsite(), subject), &text, Instant::now())
    }
}
