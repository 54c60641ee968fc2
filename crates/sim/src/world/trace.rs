//! What happened in a run: as lines to read, and as a digest to compare.

use std::fmt::{self, Write};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::{Interest, NoSubscriber};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber, span};

use super::life::Life;

/// Past this, the older half of the trace is forgotten.
const LINES_MAX: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub time: Duration,
    pub machine: Option<Arc<str>>,
    /// Absent for the simulator's own notes.
    pub level: Option<Level>,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub lines: Vec<Line>,
}

impl fmt::Display for Line {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.time.as_secs_f64();
        let machine = self.machine.as_deref().unwrap_or("-");
        let level = self.level.map_or("*", |level| level.as_str());
        let text = &self.text;
        write!(formatter, "{seconds:9.3} {machine:<12} {level:<5} {text}")
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = self.lines.iter();
        lines.try_for_each(|line| writeln!(formatter, "{line}"))
    }
}

pub(super) struct Recorder {
    start: Instant,
    trace: Mutex<Trace>,
    digest: Mutex<DefaultHasher>,
    /// The process whose code is running.
    running: Mutex<Option<Arc<Life>>>,
}

impl Recorder {
    pub fn new() -> Self {
        Self {
            start: Instant::now(),
            trace: Mutex::default(),
            digest: Mutex::default(),
            running: Mutex::default(),
        }
    }

    /// Records this thread's tracing events until the result is dropped.
    pub fn subscribe(self: &Arc<Self>, debug: bool) -> impl Sized + use<> {
        // While only one dispatcher exists, tracing lets whichever thread first reaches a
        // callsite decide for all threads, and one with no subscriber switches it off.
        let second = Dispatch::new(NoSubscriber::new());
        let subscriber = Events {
            recorder: self.clone(),
            level_max: if debug { Level::DEBUG } else { Level::INFO },
        };
        (tracing::subscriber::set_default(subscriber), second)
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn set_running(&self, process: Option<Arc<Life>>) {
        *self.running.lock() = process;
    }

    pub fn absorb(&self, event: impl Hash) {
        (self.elapsed(), event).hash(&mut *self.digest.lock());
    }

    pub fn digest(&self) -> u64 {
        self.digest.lock().finish()
    }

    pub fn note(&self, machine: Option<Arc<str>>, text: String) {
        self.absorb((&machine, &text));
        self.push(machine, None, text);
    }

    pub fn has_logged(&self, words: &str, since: Duration) -> bool {
        let trace = self.trace.lock();
        let mut recent = trace
            .lines
            .iter()
            .rev()
            .take_while(|line| line.time > since);
        recent.any(|line| line.text.contains(words))
    }

    pub fn take_trace(&self) -> Trace {
        std::mem::take(&mut self.trace.lock())
    }

    fn push(&self, machine: Option<Arc<str>>, level: Option<Level>, text: String) {
        let lines = &mut self.trace.lock().lines;
        if lines.len() == LINES_MAX {
            lines.drain(..LINES_MAX / 2);
        }
        lines.push(Line {
            time: self.elapsed(),
            machine,
            level,
            text,
        });
    }
}

struct Events {
    recorder: Arc<Recorder>,
    level_max: Level,
}

fn is_product_event(metadata: &Metadata<'_>) -> bool {
    metadata.is_event() && !metadata.target().starts_with("openraft")
}

impl Subscriber for Events {
    /// The answer is cached for all threads, so it must not depend on this run's level.
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_product_event(metadata) {
            Interest::sometimes()
        } else {
            Interest::never()
        }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level_max.into())
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= self.level_max && is_product_event(metadata)
    }

    fn event(&self, event: &Event<'_>) {
        // What a process says on its way out of memory, it would never have said.
        let machine = match &*self.recorder.running.lock() {
            Some(life) if life.is_over() => return,
            running => running.as_ref().map(|life| life.machine.clone()),
        };
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        let level = *event.metadata().level();
        self.recorder.push(machine, Some(level), text);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
