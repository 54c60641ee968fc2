//! What a broker keeps for the console's sake: its last hour of traffic, and the turn to read.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub(crate) struct ConsoleState {
    pub(super) traffic: History,
    /// However many people browse records, a broker reads for one at a time.
    pub(super) reading_turn: Arc<Semaphore>,
}

impl Default for ConsoleState {
    fn default() -> Self {
        Self {
            traffic: History::default(),
            reading_turn: Arc::new(Semaphore::new(1)),
        }
    }
}

/// The traffic of one step of time. Steps follow the wall clock, so that brokers' add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Throughput {
    /// It began this many steps after 1970 did.
    pub step: i64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub records_in: u64,
}

impl Throughput {
    pub const STEP_MS: i64 = 5000;
    pub const STEPS_KEPT: usize = 724;
}

/// Each topic's bytes in, bytes out and records in.
pub(super) type Totals = BTreeMap<Arc<str>, [u64; 3]>;

#[derive(Default)]
pub(super) struct History(Mutex<VecDeque<Throughput>>);

impl History {
    pub fn samples(&self) -> Vec<Throughput> {
        self.0.lock().iter().copied().collect()
    }

    /// `span` is the time between the two totals, which is a step unless the broker was held up.
    pub fn note(&self, step: i64, before: &Totals, after: &Totals, span: Duration) {
        let growth = |index: usize| {
            let each = after.iter().map(|(topic, totals)| {
                let earlier = before.get(topic).map_or(0, |earlier| earlier[index]);
                // A topic that was made anew counts from zero.
                totals[index].checked_sub(earlier).unwrap_or(totals[index])
            });
            let steps = (span.as_millis() as f64 / Throughput::STEP_MS as f64).round();
            each.sum::<u64>() / (steps as u64).max(1)
        };
        let mut samples = self.0.lock();
        if samples.len() == Throughput::STEPS_KEPT {
            samples.pop_front();
        }
        samples.push_back(Throughput {
            step,
            bytes_in: growth(0),
            bytes_out: growth(1),
            records_in: growth(2),
        });
    }
}
