//! Finds damage with a slow scrub of every log.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::settings::keys;
use highwater_protocol::Offset;
use highwater_storage::{Scrub, Scrubbed};
use tokio::time::sleep;

use crate::partition::PartitionTable;
use crate::state::BrokerContext;

/// The scrub leaves the disk to a starting broker for this long.
const FIRST_SCRUB_DELAY: Duration = Duration::from_secs(10);

/// What opening a segment counts as, against the scrub's rate.
const SEGMENT_COST_BYTES: usize = 16 << 10;

pub(crate) async fn scrub_logs(broker: Arc<BrokerContext>, partitions: Arc<PartitionTable>) {
    let (rate, interval) = (
        broker.settings.get(&keys::SCRUB_RATE),
        broker.settings.get(&keys::SCRUB_INTERVAL),
    );
    if rate == 0 {
        return;
    }
    let pace = |bytes: usize| sleep(Duration::from_secs_f64(bytes as f64 / rate as f64));
    sleep(FIRST_SCRUB_DELAY.min(interval)).await;
    loop {
        for partition in partitions.all() {
            let mut next = Offset(0);
            while let Some(mut scrub) = partition.scrub(next) {
                next = scrub.base() + 1;
                pace(SEGMENT_COST_BYTES).await;
                while let (rest, Ok(Scrubbed::Sound(bytes))) =
                    broker.run_blocking(scrub, Scrub::step).await
                {
                    scrub = rest;
                    pace(bytes).await;
                }
                partition.report_damage();
            }
        }
        sleep(interval).await;
    }
}
