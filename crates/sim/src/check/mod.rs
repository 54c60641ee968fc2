//! Checks Highwater's promises against what clients are told, the committed metadata and
//! the disks. It sends nothing and changes nothing, so it cannot disturb a run.

mod assignment;
mod batch;
mod cleanup;
mod committed;
mod election;
mod ledger;
mod moves;
mod replica;
mod transactions;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use highwater_metadata::settings::{TopicSettings, keys};
use highwater_metadata::{Configs, Election, Image, ImageVersion, Topic};
use highwater_protocol::{IncarnationId, LeaderEpoch, NodeId, Offset, PartitionId};

pub use batch::{Entry, StoredBatch};
pub use ledger::Floor;
pub use replica::Damage;
pub(crate) use replica::Replica;
pub(crate) use transactions::{Consumed, InstanceId, Rare, TransactionId};

use crate::world::{Failure, SimDisk};
use assignment::Step;
use ledger::{Depth, Ledger};
use transactions::Register;

/// Every node's `log.dirs`.
pub const DATA_DIRECTORY: &str = "/data";

pub(crate) type Verdict<T = ()> = Result<T, Failure>;

/// Returns the failure of the named check unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $check:expr, $($detail:tt)+) => {
        if !$condition {
            return Err($crate::world::Failure::Violated { check: $check, detail: format!($($detail)+) });
        }
    };
}
pub(crate) use ensure;

pub(crate) fn replica_directory(topic: &str, index: i32) -> PathBuf {
    Path::new(DATA_DIRECTORY).join(format!("{topic}-{index}"))
}

/// An election, as the checker saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Elected {
    pub partition: PartitionId,
    pub kind: Election,
    /// Whether some replica had lost data and had yet to catch up.
    pub follows_loss: bool,
    /// Whether all that was ever committed to the partition had to survive it.
    pub is_guaranteed: bool,
}

struct Broker {
    disk: SimDisk,
    /// The number of its latest process.
    process: u64,
}

pub(crate) struct Checker {
    /// The settings that all nodes have.
    settings: Configs,
    image: Arc<Image>,
    images: BTreeMap<ImageVersion, Arc<Image>>,
    brokers: BTreeMap<NodeId, Broker>,
    processes: BTreeMap<IncarnationId, u64>,
    ledgers: BTreeMap<PartitionId, Ledger>,
    /// The partitions for which an operator has asked for an unclean election.
    pub given_up: BTreeSet<PartitionId>,
    pub elections: Vec<Elected>,
    register: Register,
    sightings: BTreeMap<Rare, u64>,
}

impl Checker {
    pub fn new(settings: Configs, disks: impl Iterator<Item = (NodeId, SimDisk)>) -> Self {
        Self {
            settings,
            image: Arc::default(),
            images: BTreeMap::new(),
            brokers: disks
                .map(|(id, disk)| (id, Broker { disk, process: 0 }))
                .collect(),
            processes: BTreeMap::new(),
            ledgers: BTreeMap::new(),
            given_up: BTreeSet::new(),
            elections: Vec::new(),
            register: Register::default(),
            sightings: BTreeMap::new(),
        }
    }

    /// The latest metadata that any controller has committed.
    pub fn image(&self) -> &Arc<Image> {
        &self.image
    }

    /// Whether no election has been allowed to lose the partition's records.
    pub fn is_intact(&self, partition: PartitionId) -> bool {
        self.ledgers.get(&partition).is_some_and(Ledger::is_intact)
    }

    /// The controllers have gone back to an old copy, which voids every promise so far.
    pub fn forget_metadata(&mut self) {
        self.image = Arc::default();
        self.images.clear();
        self.ledgers.clear();
    }

    /// Returns the number of the node's new process.
    pub fn boots(&mut self, node: NodeId) -> u64 {
        self.collect_losses();
        self.brokers.get_mut(&node).map_or(0, |broker| {
            broker.process += 1;
            broker.process
        })
    }

    pub fn identify(&mut self, incarnation: IncarnationId, process: u64) {
        self.processes.insert(incarnation, process);
    }

    /// Under `flush.messages=1` nothing unsynced was promised, so only a wipe is a loss.
    fn collect_losses(&mut self) {
        for (&id, broker) in &self.brokers {
            let loss = broker.disk.take_loss();
            for ledger in self.ledgers.values_mut().filter(|_| !loss.is_empty()) {
                let Some(replica) = ledger.replicas.get_mut(&id) else {
                    continue;
                };
                let is_wiped = loss
                    .paths
                    .iter()
                    .any(|path| Path::new(DATA_DIRECTORY).starts_with(path));
                if is_wiped {
                    replica.forget_scars();
                }
                loss.paths.iter().for_each(|path| replica.note_loss(path));
                let may_lose = is_wiped || keys::FLUSH_MESSAGES.get(&self.settings) > 1;
                if may_lose && loss.paths.iter().any(|path| replica.depends_on(path)) {
                    ledger.record_loss(id, broker.process);
                }
            }
        }
    }

    /// Damages a synced, committed batch. That excuses nothing: it must be repaired.
    pub fn damage(
        &mut self,
        broker: NodeId,
        partition: PartitionId,
        offset: Offset,
        damage: Damage,
        random: u64,
    ) -> Option<()> {
        self.collect_losses();
        let replica = self
            .ledgers
            .get_mut(&partition)?
            .replicas
            .get_mut(&broker)?;
        let damaged = replica.damage(offset, damage, random);
        self.brokers.get(&broker)?.disk.take_loss();
        damaged
    }

    /// Undoes the damage on `brokers` of which they have no sound copy between them.
    pub fn restore_unrepairable(&mut self, brokers: &[NodeId]) {
        self.collect_losses();
        self.ledgers
            .values_mut()
            .for_each(|ledger| ledger.restore_unrepairable(brokers));
    }

    pub fn is_all_damage_repaired(&mut self) -> bool {
        self.collect_losses();
        let mut replicas = self
            .ledgers
            .values()
            .flat_map(|ledger| ledger.replicas.values());
        replicas.all(|replica| replica.unrepaired().is_empty())
    }

    /// Takes in an image that a controller has just published.
    pub fn committed(&mut self, controller: NodeId, image: Arc<Image>) -> Verdict {
        let version = image.version();
        let first = self.images.entry(version).or_insert_with(|| image.clone());
        ensure!(
            *first == image,
            "controllers-agree",
            "controller {controller} has other metadata at version {version} than was committed before"
        );
        if version <= self.image.version() {
            return Ok(());
        }

        self.collect_losses();
        let earlier = std::mem::replace(&mut self.image, image.clone());
        moves::check(&earlier, &image)?;
        self.ledgers.retain(|id, _| image.partition(*id).is_some());
        for broker in image.brokers().map(|broker| &broker.registration) {
            if let Some(&process) = self.processes.get(&broker.incarnation) {
                self.ledgers
                    .values_mut()
                    .for_each(|ledger| ledger.record_registration(broker.id, process));
            }
        }
        image
            .topics()
            .try_for_each(|topic| self.follow_topic(&earlier, &image, topic))
    }

    fn follow_topic(&mut self, earlier: &Image, image: &Image, topic: &Topic) -> Verdict {
        let sources = [&topic.configs, image.configs(), &self.settings];
        let allows_unclean = sources
            .into_iter()
            .find_map(|configs| keys::UNCLEAN_ELECTION.find(configs));
        for (id, state) in topic.partitions() {
            let min_isr = image.min_isr(topic, state);
            let allows_unclean = allows_unclean == Some(true) || self.given_up.contains(&id);
            let ledger = self.ledgers.entry(id).or_insert_with(|| {
                let name = format!("{}-{}", topic.name, id.index);
                Ledger::new(name, state.clone(), min_isr, BTreeMap::new())
            });
            let (has_changed, follows_loss) = (ledger.state != *state, ledger.has_losers());
            let step = Step {
                id,
                earlier,
                image,
                state,
                allows_unclean,
            };
            step.follow(ledger, |broker| {
                let disk = self.brokers.get(&broker)?.disk.clone();
                Some(Replica::new(
                    disk,
                    replica_directory(&topic.name, id.index),
                    topic.id,
                ))
            })?;
            if let Some(kind) = ledger.advance(state, min_isr, allows_unclean)? {
                let is_guaranteed = ledger.is_intact();
                self.elections.push(Elected {
                    partition: id,
                    kind,
                    follows_loss,
                    is_guaranteed,
                });
            }
            ledger.cleanup.allow(&TopicSettings::resolve(
                &topic.configs,
                image.configs(),
                &self.settings,
            ));
            if image.links().topic(topic.id).is_some() {
                ledger.cleanup.allow_copying();
            }
            if has_changed {
                ledger.verify(Depth::Everything)?;
            }
        }
        Ok(())
    }

    pub fn verify_all(&mut self) -> Verdict {
        for partition in Vec::from_iter(self.ledgers.keys().copied()) {
            self.with_ledger(partition, |ledger| ledger.verify(Depth::Everything))?;
        }
        Ok(())
    }

    /// Nothing is promised about a partition that has been deleted.
    fn with_ledger(
        &mut self,
        partition: PartitionId,
        check: impl FnOnce(&mut Ledger) -> Verdict,
    ) -> Verdict {
        self.collect_losses();
        self.ledgers.get_mut(&partition).map_or(Ok(()), check)?;
        self.follow_transactions(partition)
    }

    /// A broker has acknowledged a write with `acks=all`.
    pub fn acknowledged(
        &mut self,
        partition: PartitionId,
        broker: NodeId,
        offset: Offset,
        sent: StoredBatch,
    ) -> Verdict {
        let producer = sent.header.producer.filter(|_| sent.is_transactional());
        if producer.is_some_and(|it| self.has_lost_state(it.id)) {
            return Ok(());
        }
        self.with_ledger(partition, |ledger| {
            ledger.acknowledged(broker, offset, sent)
        })
    }

    /// A broker has acknowledged a record of its own making, which contains `mark`.
    pub fn acknowledged_mark(
        &mut self,
        partition: PartitionId,
        broker: NodeId,
        mark: &[u8],
    ) -> Verdict {
        self.with_ledger(partition, |ledger| ledger.acknowledged_mark(broker, mark))
    }

    /// The leader of `epoch` has answered a consumer.
    pub fn read(
        &mut self,
        partition: PartitionId,
        epoch: LeaderEpoch,
        batches: &[StoredBatch],
        watermark: Offset,
    ) -> Verdict {
        self.with_ledger(partition, |ledger| ledger.read(epoch, batches, watermark))
    }

    /// Call before a request to delete records is sent.
    pub fn allow_deletion(&mut self, partition: PartitionId, until: Offset) {
        if let Some(ledger) = self.ledgers.get_mut(&partition) {
            ledger.cleanup.allow_deletion(until);
        }
    }

    /// A broker has acknowledged the deletion of the records before `until`. Call with the
    /// leader epoch from before the request was sent.
    pub fn deleted(&mut self, partition: PartitionId, epoch: LeaderEpoch, until: Offset) {
        if let Some(ledger) = self.ledgers.get_mut(&partition) {
            ledger.deleted(epoch, until);
        }
    }

    /// The leader of the floor's epoch, or a later one, has told where the log starts.
    pub fn looked_up_start(
        &mut self,
        partition: PartitionId,
        floor: Floor,
        start: Offset,
    ) -> Verdict {
        self.with_ledger(partition, |ledger| ledger.looked_up_start(floor, start))
    }

    /// Call before a lookup of the latest offset is sent.
    pub fn floor(&self, partition: PartitionId) -> Floor {
        self.ledgers
            .get(&partition)
            .map(Ledger::floor)
            .unwrap_or_default()
    }

    pub fn looked_up(
        &mut self,
        partition: PartitionId,
        floor: Floor,
        epoch: LeaderEpoch,
        latest: Offset,
    ) -> Verdict {
        self.with_ledger(partition, |ledger| ledger.looked_up(floor, epoch, latest))
    }
}
