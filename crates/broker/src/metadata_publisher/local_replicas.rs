//! Creates and removes the replicas on disk. All of it blocks, and needs the layout lock.

use std::collections::BTreeSet;
use std::sync::Arc;

use highwater_metadata::settings::TopicSettings;
use highwater_metadata::{Image, Topic};
use highwater_protocol::{Offset, PartitionId};
use highwater_storage::{Log, LogDirectory, OpenedReplica, ReplicaName};
use tracing::{error, info};

use crate::partition::{Partition, PartitionContext, PartitionTable};
use crate::rollback_guard::RollbackGuard;
use crate::state::BrokerContext;

pub(crate) struct LocalReplicas {
    pub broker: Arc<BrokerContext>,
    pub partitions: Arc<PartitionTable>,
    pub rollback_guard: Arc<RollbackGuard>,
    pub context: Arc<PartitionContext>,
    /// The replicas that could not be created. They count as damaged, so the controller
    /// does without them and the broker's other replicas are left in peace.
    pub missing: BTreeSet<PartitionId>,
}

impl LocalReplicas {
    pub(super) fn create(
        &mut self,
        topic: &Topic,
        id: PartitionId,
        settings: &TopicSettings,
    ) -> Option<Arc<Partition>> {
        let (directory, log) = match self.create_log(topic, id) {
            Ok(created) => created,
            Err(cause) => {
                if self.missing.insert(id) {
                    error!(
                        "{}-{}: cannot create the replica, and will try again: {cause}",
                        topic.name, id.index
                    );
                    self.broker.signals.set_damaged(id, true);
                }
                return None;
            }
        };
        self.missing.remove(&id);
        let found = OpenedReplica {
            id,
            topic: topic.name.to_string(),
            log,
            high_watermark: Offset(0),
            is_listed: true,
        };
        let partition = Partition::new(self.context.clone(), directory, found, settings.clone());
        self.partitions.insert(partition.clone());
        Some(partition)
    }

    /// Tries each directory in turn.
    fn create_log(
        &self,
        topic: &Topic,
        id: PartitionId,
    ) -> Result<(Arc<LogDirectory>, Log), String> {
        let mut cause = "a disk is full".to_owned();
        // It would use up the room that deleting needs.
        if self.broker.signals.cannot_write() {
            return Err(cause);
        }
        for directory in self.partitions.directories_for(id) {
            match directory.create(ReplicaName {
                topic: &topic.name,
                id,
            }) {
                Ok(log) => return Ok((directory.clone(), log)),
                Err(error) if error.is_failed_sync() => self.broker.signals.write_failed(error),
                Err(error) => cause = error.to_string(),
            }
        }
        Err(cause)
    }

    /// Deletes the replica if there is proof that it may, and otherwise sets it aside.
    pub(super) fn remove(&mut self, image: &Image, id: PartitionId) {
        if self.missing.remove(&id) {
            self.broker.signals.set_damaged(id, false);
        }
        let Some(partition) = self.partitions.remove(id) else {
            return;
        };
        let placement = image.partition(id);
        if placement.is_some_and(|state| !state.replicas.contains(&self.broker.id)) {
            self.partitions.remember_directory(&partition);
        }
        let Some((log, was_placed)) = partition.remove() else {
            return;
        };

        let mut seen = self.rollback_guard.seen.lock();
        let is_proved = seen.proves_removal(image, id)
            || (was_placed
                && seen.history_proves_removal(image, self.broker.id, id, &partition.topic));
        let doubt = if seen.is_in_doubt(id) {
            "the controllers' metadata went back to a time before some of its records"
        } else {
            "the cluster has no such replica on this broker, and nothing shows that it was deleted or moved"
        };
        seen.forget(id);
        drop(seen);

        self.broker.signals.checkpoint.notify_one();
        let removed = if is_proved {
            info!("{partition}: deleting the replica");
            partition.directory.delete(log, id)
        } else {
            partition.directory.set_aside(log, doubt)
        };
        if let Err(error) = removed {
            self.broker.signals.write_failed(error);
        }
    }
}
