//! What clients wrote to a broker and read from it in the last hour.
//!
//! A broker keeps this whether or not anyone watches, so that the console has a past to show.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::observe::LocalStatus;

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
type Totals = BTreeMap<Arc<str>, [u64; 3]>;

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

pub(crate) async fn sample_traffic(local: Arc<LocalStatus>) {
    let (host, step_ms) = (&local.broker.host, Throughput::STEP_MS);
    let (mut before, mut taken_at) = (Totals::new(), Instant::now());
    let mut step = host.wall_clock_ms().div_euclid(step_ms);
    loop {
        let left_ms = (step + 1) * step_ms - host.wall_clock_ms();
        sleep(Duration::from_millis(left_ms.clamp(1, 2 * step_ms) as u64)).await;
        // The timer may be a little early or late by the wall clock.
        step = (host.wall_clock_ms() + step_ms / 2).div_euclid(step_ms);

        let topics = local.partitions.traffic().into_iter();
        let after = topics.map(|it| (it.topic, [it.bytes_in, it.bytes_out, it.records_in]));
        let after = Totals::from_iter(after);
        (local.console.traffic).note(step - 1, &before, &after, taken_at.elapsed());
        (before, taken_at) = (after, Instant::now());
    }
}
