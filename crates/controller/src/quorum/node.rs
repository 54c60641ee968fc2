//! What the quorum's tasks and request handlers share.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use highwater_host::now;
use highwater_protocol::FoundingId;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, ServerState};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tracing::info;

use super::enrolment::Enrolment;
use super::error::Failure;
use super::storage::state_machine::StateMachine;
use super::storage::store::Store;
use super::transport::calls::Suspect;
use super::transport::network::{Network, Peers};
use super::types::{BootstrapRecord, RaftMetrics, ReplicaKey, Types};
use super::{Leadership, Published, QuorumConfig, QuorumError};

pub(crate) type Raft = openraft::Raft<Types, StateMachine>;

pub(crate) struct QuorumNode {
    pub config: Arc<QuorumConfig>,
    pub raft_config: Arc<openraft::Config>,
    pub member: ReplicaKey,
    pub network: Network,
    pub store: Store,
    pub enrolment: Enrolment,
    /// Raft does not run on a blank controller.
    pub joined: OnceLock<Joined>,
    pub published: watch::Sender<Published>,
    pub leadership: watch::Sender<Leadership>,
    /// The latest leader whose connection has closed.
    pub suspects: watch::Sender<Option<Suspect>>,
    pub last_append: Mutex<Option<Instant>>,
    pub last_rival_warning: Mutex<Option<Instant>>,
    /// The index that was committed when this process first heard of one from a leader.
    pub committed_at_start: OnceLock<u64>,
    pub failure: Failure,
}

pub(crate) struct Joined {
    pub bootstrap_record: BootstrapRecord,
    pub peers: Peers,
    pub raft: Raft,
}

impl QuorumNode {
    /// Starts Raft under a bootstrap record that is durable.
    pub async fn start_raft(
        &self,
        bootstrap_record: BootstrapRecord,
    ) -> Result<&Joined, QuorumError> {
        let peers = Peers {
            network: self.network.clone(),
            founding: bootstrap_record.founding,
        };
        let (config, store) = (self.raft_config.clone(), self.store.clone());
        let history_max = self.config.snapshot_entries.max(1);
        let machine = StateMachine::new(store.clone(), self.published.clone(), history_max);
        let raft = Raft::new(self.member, config, peers.clone(), store, machine).await;
        let raft = raft.map_err(QuorumError::stopped)?;
        Ok(self.joined.get_or_init(|| Joined {
            bootstrap_record,
            peers,
            raft,
        }))
    }

    /// Safe to cancel, which openraft's own shutdown is not: later calls would panic.
    pub async fn stop_raft(&self) {
        let Some(raft) = self.joined.get().map(|joined| joined.raft.clone()) else {
            return;
        };
        let (stopped, done) = oneshot::channel();
        let stopping = async move { stopped.send(raft.shutdown().await) };
        self.network.host.spawn(stopping).detach();
        let _ = done.await;
    }

    pub fn founding(&self) -> Option<FoundingId> {
        Some(self.joined.get()?.bootstrap_record.founding)
    }

    pub fn has_lease(&self) -> bool {
        self.joined.get().is_some_and(|joined| {
            let metrics = joined.raft.metrics();
            let metrics = metrics.borrow_watched();
            let confirmed = metrics.last_quorum_acked.as_ref();
            let is_confirmed = confirmed.is_some_and(|at| self.is_recent(at.elapsed()));
            // A lone voter is its own majority, and has nobody to hear from.
            leads(&metrics) && (is_confirmed || votes_alone(&metrics))
        })
    }

    /// Whether this node leads a majority or hears from a leader.
    pub fn is_in_touch(&self) -> bool {
        let last_append = *self.last_append.lock();
        self.has_lease() || last_append.is_some_and(|at| self.is_recent(now() - at))
    }

    pub fn has_caught_up(&self) -> bool {
        let known = self.joined.get().zip(self.committed_at_start.get());
        known.is_some_and(|(joined, &committed)| {
            let applied = joined.raft.metrics().borrow_watched().last_applied;
            applied.is_some_and(|id| id.index() >= committed)
        })
    }

    pub fn is_recent(&self, age: Duration) -> bool {
        age < self.config.election_timeout
    }

    /// Publishes each change of leader until Raft stops, and returns why it did.
    pub async fn follow_leadership(&self, joined: &Joined) -> QuorumError {
        let mut changes = joined.raft.server_metrics();
        loop {
            let latest = {
                let metrics = changes.borrow_and_update();
                Leadership {
                    leader: metrics.current_leader.map(|member| member.node),
                    term: metrics.vote.leader_id.term,
                }
            };
            let publish = |known: &mut Leadership| std::mem::replace(known, latest) != latest;
            if self.leadership.send_if_modified(publish)
                && let Leadership {
                    leader: Some(leader),
                    term,
                } = latest
            {
                info!("controller {leader} leads the quorum in term {term}");
            }
            if changes.changed().await.is_err() {
                return match joined.metrics().running_state {
                    Err(fatal) => QuorumError::stopped(fatal),
                    Ok(()) => QuorumError::stopped("its task ended"),
                };
            }
        }
    }

    pub fn forget_leader(&self) {
        self.leadership
            .send_if_modified(|known| known.leader.take().is_some());
    }
}

impl Joined {
    pub fn metrics(&self) -> RaftMetrics {
        self.raft.metrics().borrow_watched().clone()
    }
}

/// An isolated leader says so too: this alone gives no authority.
pub(crate) fn leads(metrics: &RaftMetrics) -> bool {
    metrics.running_state.is_ok() && metrics.state == ServerState::Leader
}

pub(crate) fn votes_alone(metrics: &RaftMetrics) -> bool {
    metrics.membership_config.voter_ids().eq([metrics.id])
}

/// How many entries the leader knows `member` to hold.
pub(crate) fn log_end(metrics: &RaftMetrics, member: ReplicaKey) -> u64 {
    let matched = || *metrics.replication.as_ref()?.get(&member)?;
    matched().map_or(0, |id| id.index() + 1)
}

/// How long ago the leader sent the latest message that `member` answered.
pub(crate) fn silence(metrics: &RaftMetrics, member: ReplicaKey) -> Option<Duration> {
    if member == metrics.id {
        return Some(Duration::ZERO);
    }
    let answered = metrics.heartbeat.as_ref()?.get(&member)?.as_ref()?;
    Some(answered.elapsed())
}
