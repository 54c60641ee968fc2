//! Samples what clients write to a broker and read from it.
//!
//! It runs whether or not anyone watches, so that the console has a past to show.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use tokio::time::{Instant, sleep};

use crate::observe::LocalStatus;
use crate::observe::console_state::{Throughput, Totals};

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
        let topics = topics.filter(|it| ![OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&&*it.topic));
        let after = topics.map(|it| (it.topic, [it.bytes_in, it.bytes_out, it.records_in]));
        let after = Totals::from_iter(after);
        (local.console.traffic).note(step - 1, &before, &after, taken_at.elapsed());
        (before, taken_at) = (after, Instant::now());
    }
}
