//! The metadata quorum: a Raft log of changes, and the image that they build.
//!
//! This is openraft's only home. None of its types leaves the module, or is stored or sent.
//!
//! Invariants:
//! - A Raft member is a node id together with a directory id, and every message names
//!   its cluster and its member. Nobody acts for a directory that is lost.
//! - Nothing is acknowledged before it is synced, and a failed sync ends the quorum.
//! - Timers and probes only start elections. Terms make them safe.

mod addresses;
mod config;
mod enrolment;
mod error;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod membership;
mod node;
mod published;
mod runtime;
mod service;
mod status;
mod storage;
#[cfg(test)]
mod tests;
mod transport;
mod types;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join3;
use highwater_host::{Host, Task};
use highwater_metadata::Change;
use highwater_metadata::control::QuorumStatus;
use highwater_metadata::controllers::{Addresses, Controllers};
use highwater_protocol::{DirectoryId, Endpoint, FoundingId, NodeId, Request, WireError};
use highwater_rpc::{ClientSecurity, Connection, Connector, Reply};
use openraft::ReadPolicy;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

use addresses::AddressBook;
pub use config::{QuorumConfig, directory_of};
use error::Failure;
pub use error::{NotLeader, QuorumError};
use node::{QuorumNode, Raft};
pub use published::Published;
pub use service::QuorumSession;
pub use storage::inspection::inspect;
pub use storage::replacement::{Survivor, install, read_survivor};
use storage::replacement::{has_retired_log, retire};
use storage::store::{OpenDirectory, Store};
use transport::calls::Discover;
use transport::network::Network;
use types::{Proposal, Verdict};

/// How long a stop waits for a disk that may be hung.
const CLOSE_MAX: Duration = Duration::from_secs(2);

/// Who leads, as far as this node knows. It gives no authority: see [`Quorum::confirm`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    pub leader: Option<NodeId>,
    pub term: u64,
}

/// One controller's part in the quorum.
pub struct Quorum {
    node: Arc<QuorumNode>,
    running: Mutex<Option<Running>>,
}

struct Running {
    duties: Task<()>,
    directory: OpenDirectory,
}

impl Quorum {
    /// Opens the directory, publishes what it knows to be committed, and returns without
    /// waiting for peers. It must be called in a task that `host` spawned.
    pub async fn start(
        host: Host,
        config: QuorumConfig,
        security: ClientSecurity,
    ) -> Result<Self, QuorumError> {
        let raft_config = Arc::new(config.for_raft()?);
        let config = Arc::new(config);
        let failure = Failure::default();
        let (store, directory) = Store::open(&host, &config, failure.clone()).await?;
        let member = store.contents().owner;
        let bootstrap_record = store.contents().bootstrap_record.clone();

        let node = Arc::new(QuorumNode {
            network: Network {
                host: host.clone(),
                connector: Connector::secured(host.clone(), security),
                config: config.clone(),
                addresses: Arc::new(AddressBook::new(config.clone(), store.clone())),
                sightings: watch::Sender::default(),
            },
            config,
            raft_config,
            member,
            store,
            enrolment: Default::default(),
            joined: OnceLock::new(),
            published: watch::Sender::default(),
            leadership: watch::Sender::default(),
            suspects: watch::Sender::default(),
            last_append: Mutex::default(),
            last_rival_warning: Mutex::default(),
            committed_at_start: OnceLock::new(),
            failure,
        });
        if let Some(bootstrap_record) = bootstrap_record {
            node.check_recovery_is_needed(bootstrap_record.founding)
                .await?;
            node.start_raft(bootstrap_record).await?;
        } else {
            let (disk, path) = (host.disk().clone(), node.config.directory.clone());
            let has_retired = host.blocking(move || has_retired_log(&*disk, &path));
            if has_retired.await? || !node.config.may_found {
                node.enrolment.claim();
            }
        }
        let duties = host.spawn(run(node.clone()));
        let running = Mutex::new(Some(Running { duties, directory }));
        Ok(Self { node, running })
    }

    /// Absent while this controller is blank.
    pub fn founding(&self) -> Option<FoundingId> {
        self.node.founding()
    }

    /// The controllers that the cluster is to have, as far as this one knows.
    pub fn controller_ids(&self) -> Vec<NodeId> {
        self.node.controller_ids()
    }

    /// The addresses of those, and of one that may still be leaving.
    pub fn controller_addresses(&self) -> Addresses {
        self.node.controller_addresses()
    }

    /// Every controller with its address, if this node's settings name none by its id. A single
    /// bootstrap server does not count, since several controllers may share its name.
    pub fn discovered_controllers(&self) -> Option<Addresses> {
        let config = &self.node.config;
        if !config.voters.is_empty() || config.bootstrap_servers.len() < 2 {
            return None;
        }
        let located = |id| Some((id, self.address_of(id)?));
        self.controller_ids().into_iter().map(located).collect()
    }

    pub fn address_of(&self, node: NodeId) -> Option<Endpoint> {
        self.node.network.addresses.of(node)
    }

    /// The address that this node's list of voters gives, which outranks any other.
    pub fn configured_address(&self, node: NodeId) -> Option<Endpoint> {
        self.node.config.voters.get(&node).cloned()
    }

    /// That of the controller at the other end, if it is one.
    pub async fn directory_behind(
        &self,
        connection: &mut Connection,
        limit: Duration,
    ) -> Option<DirectoryId> {
        let discover = Discover {
            may_found: false,
            is_news: true,
        };
        let report = connection.call(&discover, limit).await.ok()?;
        Some(report.member.directory)
    }

    /// What this controller reaches other controllers with.
    pub fn connector(&self) -> &Connector {
        &self.node.network.connector
    }

    pub fn published(&self) -> watch::Receiver<Published> {
        self.node.published.subscribe()
    }

    pub fn leadership(&self) -> watch::Receiver<Leadership> {
        self.node.leadership.subscribe()
    }

    /// Whether this node leads, and a majority has answered it within an election timeout.
    /// Another may have been elected all the same.
    pub fn has_lease(&self) -> bool {
        self.node.has_lease()
    }

    /// Whether this node leads a majority, or has just heard from a leader.
    pub fn is_in_touch(&self) -> bool {
        self.node.is_in_touch()
    }

    /// Whether this follower has published all that was committed before it started.
    pub fn has_caught_up(&self) -> bool {
        self.node.has_caught_up()
    }

    /// Succeeds if this node led a majority after the call began, and has published
    /// everything that was committed before.
    pub async fn confirm(&self) -> Result<(), NotLeader> {
        let barrier = self.raft()?.ensure_linearizable(ReadPolicy::ReadIndex);
        self.while_leading(barrier).await.map(drop)
    }

    /// Succeeds once `change` is committed and published. After an error it may yet be,
    /// unless the error came from the image refusing it.
    pub async fn propose(&self, change: Change) -> Result<(), NotLeader> {
        let write = self.raft()?.client_write(Proposal(Arc::new(change)));
        match self.while_leading(write).await?.data {
            Verdict::Applied => Ok(()),
            Verdict::Refused => Err(NotLeader),
        }
    }

    fn raft(&self) -> Result<&Raft, NotLeader> {
        Ok(&self.node.joined.get().ok_or(NotLeader)?.raft)
    }

    /// Awaits `work` for a bounded time, and no longer than this node's leadership.
    async fn while_leading<T, E>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, NotLeader> {
        let mut leadership = self.leadership();
        let began = *leadership.borrow();
        let is_deposed =
            |now: &Leadership| *now != began && now.leader != Some(self.node.config.node);
        tokio::select! {
            biased;
            done = timeout(self.node.config.write_timeout(), work) => {
                done.ok().and_then(Result::ok).ok_or(NotLeader)
            }
            _ = leadership.wait_for(is_deposed) => Err(NotLeader),
        }
    }

    /// Describes the quorum, if this node leads it.
    pub fn status(&self) -> Option<QuorumStatus> {
        Some(self.describe()?.quorum)
    }

    /// The same, with what a change of the controllers needs to know.
    pub fn describe(&self) -> Option<Controllers> {
        self.node.describe()
    }

    /// Whether requests with this key are for [`Quorum::handle`].
    pub fn handles(key: i16) -> bool {
        (transport::calls::KEYS.iter()).any(|keys| keys.contains(&key))
    }

    pub fn connect(&self) -> QuorumSession {
        self.node.connect()
    }

    pub fn handle(
        &self,
        session: &mut QuorumSession,
        request: Request,
    ) -> Result<Reply, WireError> {
        self.node.handle(session, request)
    }

    /// Resolves if the quorum can no longer run. A shutdown is not a failure.
    pub async fn failed(&self) -> QuorumError {
        self.node.failure.wait().await
    }

    /// Hands leadership over if this node has it, stops, and releases the directory.
    /// Requests must be served until it returns, since the successor needs this vote.
    /// A log that another quorum has superseded is set aside.
    pub async fn shutdown(&self) -> Result<(), QuorumError> {
        let Some(running) = self.running.lock().take() else {
            return Ok(());
        };
        if let Some(joined) = self.node.joined.get() {
            self.node.hand_over(joined).await;
        }
        drop(running.duties);
        self.node.forget_leader();

        // Raft may be waiting for a full disk, and then stops only once the log is closed.
        let _ = timeout(self.node.config.probe_timeout(), self.node.stop_raft()).await;
        let _ = timeout(CLOSE_MAX, running.directory.close()).await;

        if let Some(QuorumError::Superseded { directory, by }) = self.node.failure.get() {
            let host = &self.node.network.host;
            let disk = host.disk().clone();
            host.blocking(move || retire(&*disk, &directory, by))
                .await?;
        }
        Ok(())
    }
}

/// Does everything that no caller asks for, until something fatal happens.
async fn run(node: Arc<QuorumNode>) {
    let error = tokio::select! {
        biased;
        error = node.failure.wait() => error,
        error = perform_duties(&node) => error,
    };
    node.failure.report(error);
    node.forget_leader();
    node.stop_raft().await;
}

async fn perform_duties(node: &QuorumNode) -> QuorumError {
    let joined = match node.joined.get() {
        Some(joined) => joined,
        None => match node.enrol().await {
            Ok(joined) => joined,
            Err(error) => return error,
        },
    };
    let others = join3(
        node.offer_to_join(),
        node.hasten_first_election(joined),
        node.replace_lost_leaders(joined),
    );
    tokio::select! {
        biased;
        error = node.follow_leadership(joined) => error,
        error = node.find_self_astray(joined) => error,
        never = node.keep_voters_as_wanted(joined) => match never {},
        never = node.invite_the_absent(joined) => match never {},
        ((), (), never) = others => match never {},
    }
}
