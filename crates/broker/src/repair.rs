//! Finds damage with a slow scrub of every log, and repairs it from the other replicas.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::settings::keys;
use highwater_protocol::{Call, NodeId, Offset, PartitionId};
use highwater_rpc::RpcError;
use highwater_storage::{Read, Scrub, Scrubbed, StorageError};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use tracing::{error, info};

use crate::node::Node;
use crate::partition::Partition;

/// The scrub leaves the disk to a starting broker for this long.
const FIRST_SCRUB_DELAY: Duration = Duration::from_secs(10);

/// What opening a segment counts as, against the scrub's rate.
const SEGMENT_COST_BYTES: usize = 16 << 10;

const PATCH_BYTES_MAX: usize = 1 << 20;
const PEER_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);

/// Asks another replica for its batches from an offset on. It answers with those that it
/// has intact, which may be none.
#[derive(Serialize, Deserialize)]
pub(crate) struct ReadBatches {
    partition: PartitionId,
    from: Offset,
}

impl Call for ReadBatches {
    const KEY: i16 = 10_001;
    type Reply = Vec<u8>;
}

impl ReadBatches {
    pub async fn answer(self, node: Arc<Node>) -> Vec<u8> {
        let Some(partition) = node.partition(self.partition) else {
            return Vec::new();
        };
        let batches = match partition.read_for_repair(self.from, PATCH_BYTES_MAX) {
            Some(Read::Ready(batches)) => Some(batches),
            Some(Read::Cold(read)) => partition
                .read_disk(&node.host, move || read.run())
                .await
                .ok(),
            None => None,
        };
        batches.map_or(Vec::new(), |batches| batches.buffers.concat())
    }
}

pub(crate) async fn scrub_logs(node: Arc<Node>) {
    let (rate, interval) = (
        node.settings.get(&keys::SCRUB_RATE),
        node.settings.get(&keys::SCRUB_INTERVAL),
    );
    if rate == 0 {
        return;
    }
    let pace = |bytes: usize| sleep(Duration::from_secs_f64(bytes as f64 / rate as f64));
    sleep(FIRST_SCRUB_DELAY.min(interval)).await;
    loop {
        for partition in node.all_partitions() {
            let mut next = Offset(0);
            while let Some(mut scrub) = partition.scrub(next) {
                next = scrub.base() + 1;
                pace(SEGMENT_COST_BYTES).await;
                while let (rest, Ok(Scrubbed::Sound(bytes))) = run(&node, scrub, Scrub::step).await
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

pub(crate) async fn repair_logs(node: Arc<Node>) {
    let mut damaged = node.signals.damaged.subscribe();
    let mut quiet_until = Instant::now();
    loop {
        let Ok(ids) = damaged
            .wait_for(|ids| !ids.is_empty())
            .await
            .map(|ids| ids.clone())
        else {
            return;
        };
        let may_complain = Instant::now() >= quiet_until;
        for partition in ids.into_iter().filter_map(|id| node.partition(id)) {
            for base in partition.report_damage() {
                match repair_segment(&node, &partition, base).await {
                    Ok(None) => info!("{partition}: the segment at offset {base} is repaired"),
                    Ok(Some(offset)) if may_complain && node.is_ready() => {
                        error!(
                            "{partition}: no other replica within reach has the damaged batch at offset {offset}; serving the rest, and trying again"
                        );
                        quiet_until = Instant::now() + COMPLAINT_INTERVAL;
                    }
                    Ok(Some(_)) => {}
                    Err(error) => node.signals.write_failed(error),
                }
            }
            partition.report_damage();
        }
        sleep(RETRY_INTERVAL).await;
    }
}

/// Returns the offset of a batch that no peer could supply, if there is one.
async fn repair_segment(
    node: &Node,
    partition: &Partition,
    base: Offset,
) -> Result<Option<Offset>, StorageError> {
    let Some(mut scrub) = partition.scrub(base) else {
        return Ok(None);
    };
    let state = node
        .received
        .borrow()
        .partition(partition.id)
        .cloned()
        .unwrap_or_default();
    let mut peers: Vec<_> = state
        .replicas
        .iter()
        .copied()
        .filter(|&id| id != node.id)
        .collect();
    peers.sort_by_key(|id| !state.isr.contains(id));

    // The offset at which the pass is stuck, and how many peers have been asked for it.
    let (mut stuck_at, mut asked) = (None, 0);
    loop {
        let (rest, step) = run(node, scrub, Scrub::step).await;
        scrub = rest;
        let offset = match step? {
            Scrubbed::Sound(_) => continue,
            Scrubbed::Finished => {
                return run(node, scrub, |scrub| scrub.clear_mark())
                    .await
                    .1
                    .map(|()| None);
            }
            Scrubbed::Damaged(offset) => offset,
        };
        asked = if stuck_at.replace(offset) == Some(offset) {
            asked + 1
        } else {
            0
        };
        let Some(&peer) = peers.get(asked) else {
            return Ok(Some(offset));
        };
        let records = read_from(
            node,
            peer,
            ReadBatches {
                partition: partition.id,
                from: offset,
            },
        )
        .await
        .unwrap_or_default();
        let (rest, patched) = run(node, scrub, move |scrub| scrub.patch(&records)).await;
        scrub = rest;
        patched?;
    }
}

async fn read_from(node: &Node, peer: NodeId, call: ReadBatches) -> Result<Vec<u8>, RpcError> {
    node.connect(&node.host, peer, PEER_TIMEOUT)
        .await?
        .call(&call, PEER_TIMEOUT)
        .await
}

async fn run<T: Send + 'static>(
    node: &Node,
    mut scrub: Scrub,
    work: impl FnOnce(&mut Scrub) -> T + Send + 'static,
) -> (Scrub, T) {
    node.host
        .blocking(move || {
            let result = work(&mut scrub);
            (scrub, result)
        })
        .await
}
