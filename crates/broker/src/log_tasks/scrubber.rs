//! Finds damage with a slow scrub of every log.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::settings::keys;
use highwater_protocol::Offset;
use highwater_storage::{Scrub, Scrubbed};
use tokio::time::sleep;

use crate::partition::{Partition, PartitionTable};
use crate::state::BrokerContext;

/// The scrub leaves the disk to a starting broker for this long.
const FIRST_SCRUB_DELAY: Duration = Duration::from_secs(10);

/// What opening a segment counts as, against the scrub's rate.
const SEGMENT_COST_BYTES: u64 = 16 << 10;

/// Waking a thread costs more than reading a small log, so the scrub reads for a while and
/// then pauses for a while.
const TURNS_PER_SECOND: u64 = 8;
const TURN_BYTES_MAX: u64 = 1 << 20;

pub(crate) async fn scrub_logs(broker: Arc<BrokerContext>, partitions: Arc<PartitionTable>) {
    let (rate, interval) = (
        broker.settings.get(&keys::SCRUB_RATE),
        broker.settings.get(&keys::SCRUB_INTERVAL),
    );
    if rate == 0 {
        return;
    }
    let turn_bytes = (rate / TURNS_PER_SECOND).clamp(1, TURN_BYTES_MAX);
    sleep(FIRST_SCRUB_DELAY.min(interval)).await;
    loop {
        let mut pass = Pass::over(partitions.all());
        while !pass.waiting.is_empty() {
            let bytes;
            (pass, bytes) = broker
                .run_blocking(pass, move |pass| pass.take_turn(turn_bytes))
                .await;
            sleep(Duration::from_secs_f64(bytes as f64 / rate as f64)).await;
        }
        drop(pass);
        sleep(interval).await;
    }
}

/// One scrub of every log.
struct Pass {
    /// The last one is being scrubbed.
    waiting: Vec<Arc<Partition>>,
    segment: Option<Scrub>,
    /// No segment of that log from this offset on has been begun.
    next: Offset,
}

impl Pass {
    fn over(mut partitions: Vec<Arc<Partition>>) -> Self {
        partitions.reverse();
        Self {
            waiting: partitions,
            segment: None,
            next: Offset(0),
        }
    }

    /// Goes on until it has cost `bytes_min`, and returns what it has cost. Blocks.
    fn take_turn(&mut self, bytes_min: u64) -> u64 {
        let mut bytes = 0;
        while bytes < bytes_min
            && let Some(partition) = self.waiting.last()
        {
            if let Some(scrub) = &mut self.segment {
                if let Ok(Scrubbed::Sound(read)) = scrub.step() {
                    bytes += read as u64;
                } else {
                    self.segment = None;
                    partition.report_damage();
                }
            } else if let Some(scrub) = partition.scrub(self.next) {
                bytes += SEGMENT_COST_BYTES;
                self.next = scrub.base() + 1;
                self.segment = Some(scrub);
            } else {
                self.waiting.pop();
                self.next = Offset(0);
            }
        }
        bytes
    }
}
