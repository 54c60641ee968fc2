//! Controllers that tests start, stop and wipe.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use highwater_host::{Disk, Listener, RealDisk, Task};
use highwater_metadata::{Change, Record};
use highwater_protocol::{
    Call, Endpoint, Hello, Identity, IncarnationId, NodeId, Request, WireError,
};
use highwater_rpc::{Budget, Intake, Limits, Reply, Service, serve};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::disk::Faults;
use super::host::{MemoryNetwork, lone_host};
use crate::quorum::{NotLeader, Quorum, QuorumConfig, QuorumError, QuorumSession};

pub const ELECTION_TIMEOUT: Duration = Duration::from_millis(300);
pub const PATIENCE: Duration = Duration::from_secs(20);

pub async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(Duration::from_millis(5)).await;
    }
}

struct Front(Arc<Quorum>);

impl Service for Front {
    type Session = QuorumSession;

    fn connect(&self, _: SocketAddr) -> QuorumSession {
        self.0.connect()
    }

    fn handle(&self, session: &mut QuorumSession, request: Request) -> Result<Reply, WireError> {
        if request.header.key != Hello::KEY {
            return self.0.handle(session, request);
        }
        Ok(Reply::now(request.header.encode_reply::<Hello>(
            &Identity {
                node: self.0.node.config.node,
                incarnation: self.0.node.config.incarnation,
                founding: self.0.founding(),
                ready: true,
            },
        )))
    }
}

struct Process {
    quorum: Arc<Quorum>,
    faults: Arc<Faults>,
    server: Task<()>,
}

pub struct Cluster {
    pub election_timeout: Duration,
    pub snapshot_entries: u64,
    pub voters: BTreeMap<NodeId, Endpoint>,
    processes: BTreeMap<i32, Process>,
    root: TempDir,
    network: Arc<MemoryNetwork>,
}

impl Cluster {
    pub fn new(size: i32) -> Self {
        let voter = |id| (NodeId(id), format!("controller:{id}").parse().unwrap());
        Self {
            election_timeout: ELECTION_TIMEOUT,
            snapshot_entries: 1000,
            voters: (1..=size).map(voter).collect(),
            processes: BTreeMap::new(),
            root: TempDir::new().unwrap(),
            network: Arc::default(),
        }
    }

    /// Starts every voter, and commits one change on all of them.
    pub async fn started(mut self) -> Self {
        for id in self.ids() {
            self.start(id).await;
        }
        self.commit(1).await;
        self.converge(1).await;
        self
    }

    pub fn ids(&self) -> Vec<i32> {
        self.voters.keys().map(|id| id.0).collect()
    }

    pub fn others(&self, id: i32) -> Vec<i32> {
        self.ids()
            .into_iter()
            .filter(|&other| other != id)
            .collect()
    }

    pub fn directory(&self, id: i32) -> PathBuf {
        self.root.path().join(id.to_string())
    }

    pub fn config(&self, id: i32) -> QuorumConfig {
        QuorumConfig {
            node: NodeId(id),
            incarnation: IncarnationId::from_random(rand::random()),
            voters: self.voters.clone(),
            bootstrap_servers: Vec::new(),
            may_found: true,
            directory: self.directory(id),
            election_timeout: self.election_timeout,
            snapshot_entries: self.snapshot_entries,
        }
    }

    pub async fn start(&mut self, id: i32) {
        let faults = Arc::<Faults>::default();
        let host = self.network.host_with(faults.clone());
        let Endpoint { host: name, port } = &self.voters[&NodeId(id)];
        let listener: Box<dyn Listener> = host.network().bind(name, *port).await.unwrap();
        let quorum = host.spawn(Quorum::start(
            host.clone(),
            self.config(id),
            Default::default(),
        ));
        let quorum = Arc::new(quorum.await.unwrap());
        let limits = Limits {
            connections_max: 100,
            request_bytes_max: 1 << 20,
            idle_max: PATIENCE,
            requests: Intake::new(1 << 24),
            responses: Budget::new(1 << 24),
        };
        let server = host.spawn(serve(host.clone(), listener, limits, Front(quorum.clone())));
        let process = Process {
            quorum,
            faults,
            server,
        };
        self.processes.insert(id, process);
    }

    /// Ends a node with no farewell.
    pub async fn kill(&mut self, id: i32) {
        let Process { quorum, server, .. } = self.processes.remove(&id).unwrap();
        let node = Arc::downgrade(&quorum.node);
        drop((quorum, server));
        let lock = self.directory(id).join(".lock");
        let is_gone = || node.strong_count() == 0 && RealDisk.lock(&lock).is_ok();
        until("the node is gone", async || is_gone().then_some(())).await;
    }

    pub async fn wipe(&mut self, id: i32) {
        self.kill(id).await;
        std::fs::remove_dir_all(self.directory(id)).unwrap();
    }

    pub fn quorum(&self, id: i32) -> &Quorum {
        &self.processes[&id].quorum
    }

    pub fn faults(&self, id: i32) -> &Faults {
        &self.processes[&id].faults
    }

    pub fn version(&self, id: i32) -> u64 {
        self.quorum(id).published().borrow().image.version().0
    }

    pub async fn leader(&self) -> i32 {
        until("a leader is confirmed", async || {
            for (&id, process) in &self.processes {
                if process.quorum.has_lease() && process.quorum.confirm().await.is_ok() {
                    return Some(id);
                }
            }
            None
        })
        .await
    }

    pub async fn propose(&self, id: i32) -> Result<(), NotLeader> {
        let base = self.quorum(id).published().borrow().image.version();
        let records = vec![Record::NextProducerId(base.0 as i64 + 1)];
        self.quorum(id).propose(Change { base, records }).await
    }

    /// Commits changes, through whoever leads, until the image is at `version`.
    pub async fn commit(&self, version: u64) {
        until("the changes are committed", async || {
            let leader = self.leader().await;
            while self.version(leader) < version {
                self.propose(leader).await.ok()?;
            }
            Some(())
        })
        .await;
    }

    /// Waits until every running node has published exactly `version`.
    pub async fn converge(&self, version: u64) {
        for &id in self.processes.keys() {
            let has_it = async || (self.version(id) == version).then_some(());
            until(&format!("node {id} is at version {version}"), has_it).await;
            let image = self.quorum(id).published().borrow().image.clone();
            assert_eq!(image.next_producer_id(), version as i64);
        }
    }

    /// Waits until the running nodes, with the directories they now have, are the voters.
    pub async fn await_voters(&self) {
        let members = self.processes.values().map(|p| p.quorum.node.member);
        let voters = vec![members.collect()];
        until("all are voters", async || {
            let joined = self.quorum(self.leader().await).node.joined.get()?;
            let committed = joined.metrics().committed_membership_config;
            (committed.get_joint_config() == &voters).then_some(())
        })
        .await;
    }

    pub async fn failure(&self, id: i32) -> QuorumError {
        let failed = tokio::time::timeout(PATIENCE, self.quorum(id).failed());
        failed.await.expect("the node fails")
    }

    pub async fn assert_leaderless(&self) {
        sleep(self.election_timeout * 10).await;
        for (&id, process) in &self.processes {
            assert!(!process.quorum.has_lease());
            assert_eq!(self.propose(id).await, Err(NotLeader));
        }
    }
}

/// Why a quorum with this configuration does not start.
pub async fn refusal(config: QuorumConfig) -> String {
    let host = lone_host();
    let started = host
        .spawn(Quorum::start(host.clone(), config, Default::default()))
        .await;
    started.err().expect("the start is refused").to_string()
}
