//! The clients of a seeded run. Each is a task that retries as a real client does.

mod admin;
mod balancer;
mod consumer;
mod deleter;
mod group;
mod group_sharing;
mod intruder;
mod operator;
mod producers;
mod routes;
mod transactions;
mod voters;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use highwater_host::Task;
use highwater_protocol::{NodeId, Offset, PartitionId};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::cluster::{Acks, Client, Cluster};
use crate::world::Chance;
use group::Protocol;
use group_sharing::Claims;
pub(crate) use intruder::check_for_intrusion;
use transactions::Addressee;
pub(crate) use transactions::TRANSACTIONAL_IDS;

pub(crate) const GROUPS: [&str; 2] = ["billing", "shipping"];

/// What the clients have got done.
#[derive(Default)]
struct Progress {
    /// Set once the run only waits for the clients to catch up.
    is_winding_down: AtomicBool,
    values_made: AtomicU64,
    acknowledged: AtomicU64,
    consumed: Mutex<BTreeMap<PartitionId, Offset>>,
    /// How often each group has committed an offset and read it back.
    commits: Mutex<BTreeMap<&'static str, u64>>,
    /// The transactional ids and the loops that have committed a transaction.
    transacted: Mutex<BTreeSet<&'static str>>,
    /// The groups whose offset has been read while none was pending.
    stable_groups: Mutex<BTreeSet<&'static str>>,
}

/// What one client task works with.
struct Actor {
    cluster: Cluster,
    client: Client,
    chance: Chance,
    progress: Arc<Progress>,
    /// The partitions that last for the whole run.
    partitions: Vec<PartitionId>,
    timeout: Duration,
    pause_max_ms: u64,
    /// Where a transactional client last found those that it talks to.
    addresses: BTreeMap<Addressee, NodeId>,
}

impl Actor {
    /// Another that knows what this one knows, with connections of its own.
    fn twin(&mut self) -> Self {
        Self {
            cluster: self.cluster.clone(),
            client: self.cluster.client().with_timeout(self.timeout),
            chance: self.chance.fork(),
            progress: self.progress.clone(),
            partitions: self.partitions.clone(),
            addresses: self.addresses.clone(),
            ..*self
        }
    }

    async fn pause(&mut self) {
        sleep(self.chance.millis(0..=self.pause_max_ms)).await;
    }

    async fn back_off(&mut self) {
        sleep(self.chance.millis(20..=400)).await;
    }

    /// Records that no other batch has, but for tombstones, with a few keys.
    fn new_values(&mut self) -> Vec<String> {
        let padding = "-".repeat(self.chance.pick(&[0, 0, 20, 150]));
        let count = self.chance.within(1..=3);
        let value = |_| {
            let number = self.progress.values_made.fetch_add(1, Ordering::Relaxed);
            let keys = self.chance.pick(&[3, 40]);
            match (self.chance.within(0..=keys), self.chance.one_in(6)) {
                (key, true) => format!("{key}="),
                (key, false) => format!("{key}={number}{padding}"),
            }
        };
        (0..count).map(value).collect()
    }

    fn count_acknowledgement(&self) {
        self.progress.acknowledged.fetch_add(1, Ordering::Relaxed);
    }
}

/// Dropping it ends every client.
pub(crate) struct Workload {
    progress: Arc<Progress>,
    /// Those that add records or change topics.
    writers: Vec<Task<()>>,
    readers: Vec<Task<()>>,
    /// The transactional ids and the loops that run.
    transactors: Vec<&'static str>,
}

impl Workload {
    pub fn start(cluster: &Cluster, partitions: &[PartitionId], chance: &mut Chance) -> Self {
        let progress = Arc::new(Progress::default());
        let mut seeds = chance.fork();
        let mut actor = |pause_max_ms| {
            let timeout = seeds.millis(300..=4000);
            Actor {
                cluster: cluster.clone(),
                client: cluster.client().with_timeout(timeout),
                chance: seeds.fork(),
                progress: progress.clone(),
                partitions: partitions.to_vec(),
                timeout,
                pause_max_ms,
                addresses: BTreeMap::new(),
            }
        };

        let host = cluster.host();
        let (mut writers, mut readers) = (Vec::new(), Vec::new());
        for &partition in partitions {
            // A partition that is often idle has epochs without records.
            let pause_max_ms = chance.pick(&[200, 500, 500, 3000]);
            writers.push(host.spawn(actor(pause_max_ms).produce_idempotently(partition)));
            for acks in [Acks::All, Acks::One] {
                if chance.one_in(2) {
                    writers.push(host.spawn(actor(pause_max_ms).write(partition, acks)));
                }
            }
            if chance.one_in(6) {
                writers.push(host.spawn(actor(5000).delete_records(partition)));
            }
            readers.push(host.spawn(actor(600).poll_latest_offset(partition)));
        }
        if chance.one_in(2) {
            writers.push(host.spawn(actor(2000).create_and_delete_topics()));
        }
        if chance.one_in(3) {
            writers.push(host.spawn(actor(4000).change_min_isr()));
        }
        if chance.one_in(2) {
            writers.push(host.spawn(actor(chance.pick(&[400, 1500])).operate()));
        }
        if chance.one_in(3) {
            writers.push(host.spawn(actor(2000).administer_through_lost_replies()));
        }
        if chance.one_in(3) {
            writers.push(host.spawn(actor(4000).balance_and_decommission()));
        }
        writers.push(host.spawn(actor(12_000).upgrade()));
        for broker in cluster.brokers() {
            readers.push(host.spawn(actor(200).consume(broker, !chance.one_in(3))));
        }
        for group in GROUPS {
            let protocol = chance.pick(&[Protocol::Classic, Protocol::Consumer]);
            readers.push(host.spawn(actor(700).commit_offsets(group, protocol)));
            if protocol == Protocol::Consumer {
                let claims = Arc::new(Claims::default());
                for name in ["ann", "bob", "cy"] {
                    readers.push(host.spawn(actor(900).share_partitions(
                        group,
                        name,
                        claims.clone(),
                    )));
                }
            }
        }
        if cluster.is_secured() {
            readers.push(host.spawn(actor(300).intrude()));
        }
        let mut workload = Self {
            progress: progress.clone(),
            writers,
            readers,
            transactors: Vec::new(),
        };
        if !chance.one_in(4) {
            workload.start_transactions(actor, chance);
        }
        workload
    }

    pub fn stop_writing(&mut self) {
        self.writers.clear();
        self.progress.is_winding_down.store(true, Ordering::Relaxed);
        self.progress.commits.lock().clear();
    }

    /// Whether the consumers have come this far.
    pub fn has_consumed(&self, partition: PartitionId, end: Offset) -> bool {
        self.progress.consumed.lock().get(&partition) >= Some(&end)
    }

    /// Whether each group has committed an offset and read it back since writing stopped.
    pub fn have_groups_committed(&self) -> bool {
        self.progress.commits.lock().len() == GROUPS.len()
    }

    /// Ends the clients. Returns how many batches were acknowledged under `acks=all`.
    pub fn finish(self) -> u64 {
        drop(self.readers);
        self.progress.acknowledged.load(Ordering::Relaxed)
    }
}
