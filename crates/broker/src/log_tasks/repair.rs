//! Finds damage with a slow scrub of every log, and repairs it from the other replicas.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::settings::keys;
use highwater_protocol::batch::batches;
use highwater_protocol::{Call, NodeId, Offset, PartitionId};
use highwater_storage::{Read, RebuildStep, Scrub, Scrubbed, SegmentRebuild, StorageError};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use tracing::{error, info};

use crate::log_tasks::cleaner;
use crate::node::Node;
use crate::partition::Partition;

/// The scrub leaves the disk to a starting broker for this long.
const FIRST_SCRUB_DELAY: Duration = Duration::from_secs(10);

/// What opening a segment counts as, against the scrub's rate.
const SEGMENT_COST_BYTES: usize = 16 << 10;

const PATCH_BYTES_MAX: usize = 1 << 20;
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
                .unwrap_or_default(),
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
                while let (rest, Ok(Scrubbed::Sound(bytes))) =
                    node.run_blocking(scrub, Scrub::step).await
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
                    Ok(Repair::Done) => {
                        info!("{partition}: the segment at offset {base} is repaired")
                    }
                    Ok(Repair::Needless) => info!(
                        "{partition}: the segment at offset {base} has no damage now; it reads as sound, or the damaged part is no longer in the log"
                    ),
                    Ok(Repair::Lacks(offset)) if may_complain && node.is_ready() => {
                        error!(
                            "{partition}: no other replica within reach has the damaged batch at offset {offset}; serving the rest, and trying again; if none will, see highwater give-up"
                        );
                        quiet_until = Instant::now() + COMPLAINT_INTERVAL;
                    }
                    Ok(Repair::Lacks(_) | Repair::Postponed) => {}
                    Err(error) => node.signals.write_failed(error),
                }
            }
            partition.report_damage();
        }
        sleep(RETRY_INTERVAL).await;
    }
}

pub(crate) enum Repair {
    Done,
    /// No damage was found, so nothing was brought back.
    Needless,
    /// No peer could supply the batch at this offset.
    Lacks(Offset),
    Postponed,
}

/// Asks one replica after another for the batches at an offset, the in-sync ones first.
struct Sources<'a> {
    node: &'a Node,
    partition: PartitionId,
    peers: Vec<NodeId>,
    /// The offset at which the repair is stuck, and how many peers have been asked for it.
    stuck: (Offset, usize),
}

impl<'a> Sources<'a> {
    fn new(node: &'a Node, partition: PartitionId) -> Self {
        let state = node.received.borrow().partition(partition).cloned();
        let state = state.unwrap_or_default();
        let mut peers = state.replicas.clone();
        peers.retain(|&id| id != node.id);
        peers.sort_by_key(|id| !state.isr.contains(id));
        Self {
            node,
            partition,
            peers,
            stuck: Default::default(),
        }
    }

    /// `None` once every peer has been asked for this offset.
    async fn ask(&mut self, from: Offset) -> Option<Vec<u8>> {
        let asked = if self.stuck.0 == from {
            self.stuck.1
        } else {
            0
        };
        self.stuck = (from, asked + 1);
        let (partition, peer) = (self.partition, *self.peers.get(asked)?);
        let answer = self.node.call(peer, &ReadBatches { partition, from }).await;
        Some(answer.unwrap_or_default())
    }
}

/// Patches the segment in place, or else writes it anew.
async fn repair_segment(
    node: &Node,
    partition: &Arc<Partition>,
    base: Offset,
) -> Result<Repair, StorageError> {
    let Some(mut scrub) = partition.scrub(base).filter(|scrub| scrub.base() == base) else {
        return Ok(Repair::Postponed);
    };
    let mut sources = Sources::new(node, partition.id);
    // Where a peer last offered batches that fit the log, but not the file.
    let mut misfit = None;
    loop {
        let step;
        (scrub, step) = node.run_blocking(scrub, Scrub::step).await;
        let offset = match step? {
            Scrubbed::Sound(_) => continue,
            Scrubbed::Finished => {
                let (scrub, cleared) = node.run_blocking(scrub, |scrub| scrub.clear_mark()).await;
                cleared?;
                return Ok(if scrub.is_patched() {
                    Repair::Done
                } else {
                    Repair::Needless
                });
            }
            Scrubbed::Damaged(offset) => offset,
        };
        let Some(records) = sources.ask(offset).await else {
            if misfit != Some(offset) && offset >= partition.start() {
                return Ok(Repair::Lacks(offset));
            }
            return match partition.plan_rebuild(base)? {
                Some(rebuild) => rebuild_segment(node, partition, rebuild).await,
                None => Ok(Repair::Postponed),
            };
        };
        if let Some(Ok(first)) = batches(&records).next()
            && (first.header.is_compacted() || !scrub.can_patch())
        {
            misfit = Some(offset);
        }
        let patched;
        (scrub, patched) = node
            .run_blocking(scrub, move |scrub| scrub.patch(&records))
            .await;
        patched?;
    }
}

pub(crate) async fn rebuild_segment(
    node: &Node,
    partition: &Arc<Partition>,
    mut rebuild: SegmentRebuild,
) -> Result<Repair, StorageError> {
    let mut sources = Sources::new(node, partition.id);
    let mut offered = Vec::new();
    let outcome = loop {
        let records = std::mem::take(&mut offered);
        let stepped;
        (rebuild, stepped) = node
            .run_blocking(rebuild, move |rebuild| rebuild.step(&records))
            .await;
        match stepped {
            Ok(Some(RebuildStep::Working)) => {}
            Ok(Some(RebuildStep::Wants(offset))) => match sources.ask(offset).await {
                Some(records) => offered = records,
                None if rebuild.do_without(offset) => {}
                None => break Ok(Repair::Lacks(offset)),
            },
            Ok(Some(RebuildStep::Segment(replacement))) => {
                if !cleaner::replace(node, partition, replacement).await? {
                    return Ok(Repair::Postponed);
                }
                info!("{partition}: a damaged segment is written anew");
                return Ok(Repair::Done);
            }
            Ok(None) => break Ok(Repair::Postponed),
            Err(error) => break Err(error),
        }
    };
    node.run_blocking(rebuild, |rebuild| rebuild.abandon())
        .await;
    outcome
}
