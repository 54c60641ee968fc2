//! Compacts this broker's replicas, one at a time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::Image;
use highwater_metadata::settings::keys;
use highwater_protocol::{NodeId, Offset, PartitionId};
use highwater_storage::{Compacted, Compaction, StorageError};
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use crate::controller_client::ControllerClient;
use crate::partition::{Partition, PartitionTable};
use crate::peer::{CleanedUntil, PeerClient};
use crate::state::{BrokerContext, MetadataCache};

const BACKOFF_MIN: Duration = Duration::from_millis(10);
const CONFIRMATION_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Cleaner {
    pub broker: Arc<BrokerContext>,
    pub metadata: Arc<MetadataCache>,
    pub partitions: Arc<PartitionTable>,
    pub peers: Arc<PeerClient>,
    pub controller: Arc<ControllerClient>,
}

impl Cleaner {
    pub async fn run(self) {
        while self.broker.settings.get(&keys::CLEANER_ENABLE) {
            self.back_off().await;
            let key_bytes_max =
                (self.broker.settings).live(&keys::CLEANER_BUFFER_BYTES, &self.metadata.image());
            let partitions = self.partitions.matching(Partition::is_compacted);
            let cleaned_elsewhere = self.ask_other_replicas(&partitions).await;
            for partition in partitions {
                // The topic may have ceased to be compacted meanwhile.
                if !self.controller.are_settings_current().await {
                    break;
                }
                let elsewhere = cleaned_elsewhere
                    .get(&partition.id)
                    .copied()
                    .unwrap_or_default();
                let Some(pass) = partition.plan_compaction(
                    self.broker.host.wall_clock_ms(),
                    elsewhere,
                    key_bytes_max,
                ) else {
                    continue;
                };
                match self.compact(&partition, pass).await {
                    Ok(()) => {}
                    Err(error) if error.is_failed_sync() => self.broker.signals.write_failed(error),
                    // The log tells of damage itself, once.
                    Err(_) if !partition.report_damage().is_empty() => {}
                    Err(error) => {
                        error!("{partition}: compaction failed, and will be tried again: {error}")
                    }
                }
            }
        }
    }

    /// A change of the setting cuts the pause short.
    async fn back_off(&self) {
        let backoff_in = |image: &Image| self.broker.settings.live(&keys::CLEANER_BACKOFF, image);
        let mut applied = self.metadata.applied.subscribe();
        let backoff = backoff_in(&self.metadata.image());
        let changed = applied.wait_for(|image| backoff_in(image) != backoff);
        let _ = timeout(backoff.max(BACKOFF_MIN), changed).await;
    }

    /// How far all other replicas are compacted, for the logs with tombstones that could go.
    async fn ask_other_replicas(
        &self,
        partitions: &[Arc<Partition>],
    ) -> BTreeMap<PartitionId, Offset> {
        let (image, now_ms) = (self.metadata.image(), self.broker.host.wall_clock_ms());
        let mut lowest = BTreeMap::new();
        let mut questions = BTreeMap::<NodeId, Vec<PartitionId>>::new();
        for partition in partitions {
            if let Some(state) = image.partition(partition.id)
                && partition.has_expired_tombstones(now_ms)
            {
                lowest.insert(partition.id, Offset(i64::MAX));
                for &peer in state.replicas.iter().filter(|&&id| id != self.broker.id) {
                    questions.entry(peer).or_default().push(partition.id);
                }
            }
        }
        for (peer, ids) in questions {
            let call = CleanedUntil(ids);
            let mut answers = self
                .peers
                .call(peer, &call)
                .await
                .unwrap_or_default()
                .into_iter();
            for id in call.0 {
                let cleaned = answers.next().unwrap_or_default();
                lowest
                    .entry(id)
                    .and_modify(|lowest| *lowest = cleaned.min(*lowest));
            }
        }
        lowest
    }

    /// Gives up only on a full disk, which needs the space that a pass holds.
    async fn await_current_settings(&self) -> bool {
        while !self.controller.are_settings_current().await {
            if self.broker.signals.cannot_write() {
                return false;
            }
            sleep(CONFIRMATION_RETRY).await;
        }
        true
    }

    async fn compact(
        &self,
        partition: &Arc<Partition>,
        mut pass: Compaction,
    ) -> Result<(), StorageError> {
        let size = partition.size();
        loop {
            let step;
            (pass, step) = self.broker.run_blocking(pass, Compaction::step).await;
            match step? {
                Some(Compacted::Working) => {}
                Some(Compacted::Segment(replacement)) => {
                    // A pass can take hours.
                    if !(self.await_current_settings().await && partition.is_compacted()) {
                        let abandoning = self.broker.host.blocking(move || replacement.abandon());
                        abandoning.await;
                        return Ok(());
                    }
                    if !self
                        .partitions
                        .replace_segment(partition, replacement)
                        .await?
                    {
                        return Ok(());
                    }
                }
                Some(Compacted::Finished) => {
                    partition.record_compaction(&pass, self.broker.host.wall_clock_ms());
                    let (until, after) = (partition.cleaned_until(), partition.size());
                    info!(
                        "{partition}: compacted up to offset {until}, from {size} bytes to {after}"
                    );
                    return Ok(());
                }
                None => return Ok(()),
            }
        }
    }
}
