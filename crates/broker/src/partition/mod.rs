//! One local replica: its log, its role and those who wait on it, under one lock.
//!
//! Nothing awaits under that lock, and no one holds two partitions' locks.

mod admission;
mod browsing;
mod compaction;
mod damage;
mod durability;
mod follower;
mod follower_reads;
mod guards;
mod leader;
mod linked;
mod lock;
mod lookups;
mod open_transactions;
mod reader;
mod reads;
mod start;
mod table;
mod traffic;
mod transactions;
mod usage;
mod watch;
mod writes;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use highwater_host::Host;
use highwater_metadata::settings::{TopicSettings, WriteSettings};
use highwater_metadata::survey::ReplicaReport;
use highwater_metadata::{Image, PartitionState};
use highwater_protocol::{EpochEnd, LeaderEpoch, NodeId, Offset, PartitionEpoch, PartitionId};
use highwater_replication::Leadership;
use highwater_storage::{
    Flush, Log, LogDirectory, LogSettings, ManifestEntry, OpenedReplica, StorageError,
};
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use crate::state::{Signals, SlowReads};
use durability::FirstSync;
use leader::Leader;
use lock::ReplicaLock;
use traffic::Traffic;
use watch::Watchers;
use writes::Refusals;

pub(crate) use admission::check_feature_level;
pub(crate) use browsing::Outcomes;
pub(crate) use damage::DiskRead;
pub(crate) use follower::Position;
pub(crate) use guards::Guard;
pub(crate) use linked::CopyPosition;
pub(crate) use lookups::{Lookup, OffsetQuery};
pub(crate) use open_transactions::OpenAt;
pub(crate) use reader::{Bounds, Isolation, Reader};
pub(crate) use reads::{AHEAD_OF_LOG, Denied, Found, ReadRequest, Served};
pub(crate) use table::PartitionTable;
pub use traffic::TopicTraffic;
pub(crate) use watch::{Wakeups, Watch};
pub(crate) use writes::{Commit, Write};

/// What all the partitions of a broker have in common.
pub(crate) struct PartitionContext {
    pub broker: NodeId,
    pub host: Host,
    pub lag_max: Duration,
    pub stall_max: Option<Duration>,
    /// Whether consumers may read from a follower in their rack.
    pub reads_by_rack: bool,
    pub signals: Arc<Signals>,
    pub slow_reads: Arc<SlowReads>,
    pub refusals: Mutex<Refusals>,
}

pub(crate) struct Partition {
    pub id: PartitionId,
    pub topic: Arc<str>,
    pub directory: Arc<LogDirectory>,
    pub traffic: Traffic,
    context: Arc<PartitionContext>,
    /// Apart from the rest, so that a batch is checked before the lock is taken.
    settings: RwLock<TopicSettings>,
    write_settings: RwLock<WriteSettings>,
    /// When `flush.ms` has the log synced next. It is locked after the replica.
    sync_deadline: Mutex<Option<Instant>>,
    replica: ReplicaLock<Replica>,
}

struct Replica {
    /// Absent while it is being truncated, and once the replica is removed.
    log: Option<Log>,
    role: Role,
    /// The latest that the metadata has shown.
    leader_epoch: LeaderEpoch,
    /// Absent until this process has applied metadata to it. Nothing expires before then,
    /// since the settings are not yet the topic's.
    partition_epoch: Option<PartitionEpoch>,
    high_watermark: Offset,
    /// Whether the metadata has ever placed the replica here.
    is_placed: bool,
    /// Whether the log takes a link's batches, and no others.
    is_linked: bool,
    /// The log's start as the manifest has it.
    listed_start: Offset,
    first_sync: FirstSync,
    /// When a follower whose disk is full fetches again.
    delayed_until: Option<Instant>,
    /// Whether it is listed for the next ISR check.
    needs_isr_check: bool,
    watchers: Watchers,
}

enum Role {
    /// The partition has no leader, or the broker is starting or stopping.
    Idle,
    Follower,
    Leader(Box<Leader>),
}

impl Partition {
    pub fn new(
        context: Arc<PartitionContext>,
        directory: Arc<LogDirectory>,
        found: OpenedReplica,
        settings: TopicSettings,
    ) -> Arc<Self> {
        context
            .signals
            .set_damaged(found.id, found.log.needs_repair());
        let replica = Replica {
            listed_start: found.log.start(),
            partition_epoch: None,
            log: Some(found.log),
            role: Role::Idle,
            leader_epoch: LeaderEpoch::default(),
            high_watermark: found.high_watermark,
            is_placed: found.is_listed,
            is_linked: false,
            first_sync: FirstSync::Unneeded,
            delayed_until: None,
            needs_isr_check: false,
            watchers: Watchers::new(context.reads_by_rack),
        };
        Arc::new(Self {
            id: found.id,
            topic: found.topic.into(),
            directory,
            traffic: Traffic::default(),
            replica: ReplicaLock::new(found.id, context.signals.clone(), replica),
            context,
            settings: RwLock::new(settings),
            write_settings: RwLock::default(),
            sync_deadline: Mutex::default(),
        })
    }

    pub fn settings(&self) -> TopicSettings {
        self.settings.read().clone()
    }

    pub fn is_compacted(&self) -> bool {
        self.settings.read().compacts
    }

    pub fn write_settings(&self) -> WriteSettings {
        *self.write_settings.read()
    }

    /// Call it before [`Self::apply_metadata`], which passes them on to the log.
    pub fn set_write_settings(&self, settings: WriteSettings) {
        *self.write_settings.write() = settings;
    }

    /// Takes the role that the metadata gives it.
    pub fn apply_metadata(
        &self,
        image: &Image,
        state: &PartitionState,
        min_isr: usize,
        settings: &TopicSettings,
    ) {
        self.settings.write().clone_from(settings);
        let replica = &mut *self.replica.lock();
        self.schedule_isr_check(replica);
        let Some(log) = &mut replica.log else { return };
        log.configure(LogSettings {
            segment_bytes: settings.segment_bytes,
            segment_ms: self.write_settings().jittered(settings.segment_ms, self.id),
            index_interval_bytes: settings.index_interval_bytes,
        });
        self.sync_if_due(log);
        replica.is_placed = true;
        replica.is_linked = image.links().topic(self.id.topic).is_some();
        replica.partition_epoch = Some(state.partition_epoch);
        replica.leader_epoch = state.leader_epoch;

        let me = self.context.broker;
        replica
            .first_sync
            .follow(state.adding.contains(&me) && !state.isr.contains(&me));
        match &mut replica.role {
            Role::Leader(leader) if leader.rules.epoch() == state.leader_epoch => {
                self.with_leader_context(image, log, |context| {
                    leader.rules.update(state, min_isr, context)
                });
            }
            _ if state.leader == Some(me) => {
                let watermark = replica.high_watermark;
                let rules = self.with_leader_context(image, log, |context| {
                    Leadership::new(me, state, min_isr, watermark, context)
                });
                let leader = match std::mem::replace(&mut replica.role, Role::Idle) {
                    // No one led in between, as when a replica leaves, so its writes still stand.
                    Role::Leader(leader) if leader.rules.epoch().0 + 1 == state.leader_epoch.0 => {
                        Leader { rules, ..*leader }
                    }
                    _ => Leader::new(rules, log.start()),
                };
                replica.change_role(Role::Leader(Box::new(leader)));
            }
            _ if state.leader.is_some() => replica.change_role(Role::Follower),
            _ => replica.change_role(Role::Idle),
        }
        replica.publish_watermark();
    }

    /// Stops all reading and writing, and fails whoever waits.
    pub fn stop_replica(&self) {
        self.replica.lock().change_role(Role::Idle);
    }

    /// Stops for good and gives up the log. Also returns whether the metadata ever
    /// placed the replica here.
    pub fn remove(&self) -> Option<(Log, bool)> {
        let mut replica = self.replica.lock();
        replica.change_role(Role::Idle);
        self.context.signals.set_damaged(self.id, false);
        Some((replica.log.take()?, replica.is_placed))
    }

    /// The entry for the directory's manifest.
    pub fn listing(&self) -> Option<ManifestEntry> {
        let replica = self.replica.peek();
        let log = replica.log.as_ref()?;
        let listed = ManifestEntry {
            id: self.id,
            high_watermark: replica.high_watermark,
            log_start: log.listed_start(),
            log_end: log.end(),
            has_saved_state: log.has_saved_state(),
            damaged_segments: log.damaged_segments(),
        };
        replica.is_placed.then_some(listed)
    }

    /// Plans a flush if `is_due` says that the log needs one.
    pub fn plan_flush(&self, is_due: fn(&Log) -> bool) -> Option<Result<Flush, StorageError>> {
        let mut replica = self.replica.lock_unnoticed();
        let log = replica.log.as_mut().filter(|log| is_due(log))?;
        self.replica.note_use();
        Some(log.plan_flush())
    }

    pub fn report(&self) -> Option<ReplicaReport> {
        let replica = self.replica.peek();
        let mut followers = Vec::new();
        if let Role::Leader(leader) = &replica.role {
            followers.extend(
                leader
                    .rules
                    .follower_ends()
                    .filter_map(|(id, end)| Some((id, end?))),
            );
        }
        Some(ReplicaReport {
            partition: self.id,
            log_end: replica.log.as_ref()?.end(),
            high_watermark: replica.high_watermark,
            followers,
        })
    }

    #[cfg(test)]
    pub fn hold_lock(&self) -> impl Sized {
        self.replica.peek()
    }

    pub fn size(&self) -> u64 {
        self.replica.peek().log.as_ref().map_or(0, Log::size)
    }

    pub fn latest_epochs(&self, count: usize) -> Vec<EpochEnd> {
        let replica = self.replica.lock();
        replica
            .log
            .as_ref()
            .map_or(Vec::new(), |log| log.latest_epochs(count))
    }
}

impl Replica {
    /// Dropping a leader's state answers its waiting writes with NOT_LEADER_OR_FOLLOWER.
    fn change_role(&mut self, role: Role) {
        self.role = role;
        self.watchers.wake_all();
    }

    /// Call when `high_watermark` has risen.
    fn wake_readers(&mut self) {
        if let Some(log) = &self.log {
            let last_stable = || Reader::COMMITTED.visible_end(log, self.high_watermark);
            self.watchers.watermark_rose(last_stable);
        }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.topic, self.id.index)
    }
}
