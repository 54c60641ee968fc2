//! Real brokers and controllers on simulated machines, for tests that read like a story.
//!
//! ```
//! use highwater_sim::cluster::{A, Acks, B, C, Cluster, MinIsr};
//!
//! Cluster::with_seed(7).brokers(3).run(async |cluster| {
//!     let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
//!     let offset = cluster.produce(orders, "paid", Acks::All).await.unwrap();
//!     cluster.cut_power(A);
//!     cluster.wait_for_isr(orders, [B, C]).await;
//!     assert_eq!(cluster.read(orders, offset).await, "paid");
//! });
//! ```
//!
//! The checks of [`crate::check`] run throughout. They hear of every answer but those to
//! [`Cluster::request`] and [`Cluster::connect`].

mod admin;
mod backup;
mod client;
mod faults;
mod links;
mod node;
mod plan;
mod quorum;
mod records;
pub mod requests;
pub mod security;
mod transactions;
mod waits;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use highwater_host::Host;
use highwater_metadata::{Image, PartitionState};
use highwater_protocol::{Endpoint, NodeId, PartitionId};
use highwater_rpc::Connector;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::time::sleep;

pub use crate::check::Damage;
pub use admin::MinIsr;
pub use backup::Backup;
pub use client::{Client, ClientError};
pub use plan::Plan;
pub use quorum::Recover;
pub use requests::{Acks, READ_COMMITTED};
pub use transactions::{
    Answered, Session, TransactionVersion, TransactionalProducer, visible_entries,
};

use crate::check::{
    Checker, DATA_DIRECTORY, Elected, Replica, StoredBatch, Verdict, replica_directory,
};
use crate::world::{Machine, Options, SimNetwork, World};
use node::Node;

pub const A: NodeId = NodeId(1);
pub const B: NodeId = NodeId(2);
pub const C: NodeId = NodeId(3);
pub const D: NodeId = NodeId(4);
pub const E: NodeId = NodeId(5);

pub const BROKER_PORT: u16 = 9092;
pub const CONTROLLER_PORT: u16 = 9093;

/// The simulated time after which a wait fails the run.
pub const PATIENCE: Duration = Duration::from_secs(120);

const CLIENTS_MACHINE: &str = "clients";

/// How often every disk is checked, beside the checks that events call for.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// A handle to a running cluster.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    world: World,
    plan: Plan,
    nodes: BTreeMap<NodeId, Node>,
    clients: Host,
    /// These two dial from the clients' machine.
    as_app: Connector,
    as_node: Connector,
    checker: Mutex<Checker>,
    metadata_changed: watch::Sender<()>,
}

impl Cluster {
    pub fn with_seed(seed: u64) -> Plan {
        Plan::new(Options::new(seed))
    }

    fn assemble(world: World, plan: Plan) -> Self {
        let node = |id| {
            (
                id,
                Node::new(world.machine(&plan.host_name(id)), plan.configs_of(id)),
            )
        };
        let nodes: BTreeMap<_, _> = plan.node_ids().into_iter().map(node).collect();
        let disks = plan
            .broker_ids()
            .into_iter()
            .map(|id| (id, nodes[&id].machine.disk().clone()));
        let checker = Mutex::new(Checker::new(plan.settings.clone(), disks));
        let clients = world.machine(&plan.at_site(CLIENTS_MACHINE)).boot();
        let cluster = Self(Arc::new(Shared {
            checker,
            as_app: plan.connector(&clients, security::APP_USER, None),
            as_node: plan.connector(&clients, security::NODE_USER, None),
            clients,
            metadata_changed: watch::Sender::new(()),
            world,
            plan,
            nodes,
        }));

        cluster.world().after_each_step(cluster.observer());
        let sweeper = cluster.clone();
        let sweep = cluster.host().spawn(async move {
            loop {
                sleep(SWEEP_INTERVAL).await;
                sweeper.verify();
            }
        });
        sweep.detach();
        cluster
    }

    /// A change is decided on the image before it, in a later step than the one that
    /// published that image. So looking after every step misses no version.
    fn observer(&self) -> impl Fn(&str) + Send + use<> {
        let (observer, controllers) = (self.clone(), self.controllers());
        move |machine: &str| {
            let id = controllers
                .iter()
                .find(|&&id| observer.machine(id).name() == machine);
            if let Some((&id, image)) =
                id.and_then(|id| Some((id, observer.node(*id).new_image()?)))
            {
                observer.check(|checker| checker.committed(id, image));
                observer.0.metadata_changed.send_replace(());
            }
        }
    }

    /// Starts a second cluster in this one's world. Its machines' names begin with `site`.
    pub fn beside(&self, site: &'static str, mut plan: Plan) -> Self {
        plan.site = Some(site);
        let other = Self::assemble(self.world().clone(), plan);
        let (ours, theirs) = (self.observer(), other.observer());
        self.world().after_each_step(move |machine| {
            ours(machine);
            theirs(machine);
        });
        other.nodes().into_iter().for_each(|node| other.start(node));
        other
    }

    pub fn world(&self) -> &World {
        &self.0.world
    }

    pub fn network(&self) -> &SimNetwork {
        self.world().network()
    }

    /// The clients' machine, named `clients`. Spawn a story's background tasks here.
    pub fn host(&self) -> &Host {
        &self.0.clients
    }

    pub fn clients_machine(&self) -> Machine {
        self.world().machine(&self.0.plan.at_site(CLIENTS_MACHINE))
    }

    pub fn machine(&self, node: NodeId) -> &Machine {
        &self.node(node).machine
    }

    fn node(&self, id: NodeId) -> &Node {
        &self.0.nodes[&id]
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        self.0.nodes.keys().copied().collect()
    }

    pub fn brokers(&self) -> Vec<NodeId> {
        self.0.plan.broker_ids()
    }

    pub fn controllers(&self) -> Vec<NodeId> {
        self.0.plan.controller_ids()
    }

    pub fn broker_endpoint(&self, broker: NodeId) -> Endpoint {
        Endpoint {
            host: self.machine(broker).name().to_owned(),
            port: BROKER_PORT,
        }
    }

    /// The latest metadata that any controller has committed. Brokers may lag behind it.
    pub fn image(&self) -> Arc<Image> {
        self.checker().image().clone()
    }

    pub fn state(&self, partition: PartitionId) -> Arc<PartitionState> {
        self.image()
            .partition(partition)
            .expect("the partition exists")
            .clone()
    }

    pub fn topic_name(&self, partition: PartitionId) -> Arc<str> {
        self.image()
            .topic(partition.topic)
            .expect("the topic exists")
            .name
            .clone()
    }

    /// Every election so far, in order.
    pub fn elections(&self) -> Vec<Elected> {
        self.checker().elections.clone()
    }

    /// Whether all that was ever committed to the partition is still guaranteed.
    pub fn is_intact(&self, partition: PartitionId) -> bool {
        self.checker().is_intact(partition)
    }

    /// The batches in a replica's files, synced or not.
    pub fn batches(&self, broker: NodeId, partition: PartitionId) -> Vec<StoredBatch> {
        let directory = replica_directory(&self.topic_name(partition), partition.index);
        let mut replica = Replica::new(
            self.machine(broker).disk().clone(),
            directory,
            partition.topic,
        );
        replica.is_bounded = true;
        replica.refresh();
        replica.batches
    }

    /// The values of the records in a replica's files.
    pub fn values_on_disk(&self, broker: NodeId, partition: PartitionId) -> Vec<String> {
        self.batches(broker, partition)
            .iter()
            .flat_map(StoredBatch::values)
            .collect()
    }

    /// The segments that hold anything, at or under `path` of a broker's log directory.
    pub fn segments(&self, broker: NodeId, path: &str) -> Vec<PathBuf> {
        let directory = Path::new(DATA_DIRECTORY).join(path);
        let files = self.machine(broker).disk().files(directory).into_iter();
        files
            .filter(|(path, status)| status.size > 0 && path.extension() == Some("log".as_ref()))
            .map(|(path, _)| path)
            .filter(|path| !path.ends_with("quorum.log"))
            .collect()
    }

    /// Checks every disk now.
    pub fn verify(&self) {
        self.check(Checker::verify_all);
    }

    pub(crate) fn checker(&self) -> MutexGuard<'_, Checker> {
        self.0.checker.lock()
    }

    pub(crate) fn check(&self, check: impl FnOnce(&mut Checker) -> Verdict) {
        let verdict = check(&mut self.checker());
        self.judge(verdict);
    }

    /// Ends the run if a check has failed.
    pub(crate) fn judge(&self, verdict: Verdict) {
        if let Err(failure) = verdict {
            self.world().fail(failure);
        }
    }
}
