//! The quorum's settings, and every interval that follows from them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use highwater_metadata::settings::Settings;
use highwater_protocol::{Endpoint, IncarnationId, NodeId};
use openraft::SnapshotPolicy;

use super::QuorumError;
use super::types::BootstrapRecord;

const ELECTION_TIMEOUT_MIN: Duration = Duration::from_millis(20);
const QUEUED_MESSAGES_MAX: u64 = 4096;

/// The controller's own directory, inside `metadata.log.dir`.
pub fn directory_of(settings: &Settings) -> PathBuf {
    settings.metadata_dir.join("__cluster_metadata")
}

#[derive(Clone, Debug)]
pub struct QuorumConfig {
    pub node: NodeId,
    pub incarnation: IncarnationId,
    /// Empty if the settings give addresses alone.
    pub voters: BTreeMap<NodeId, Endpoint>,
    /// The addresses that are not those of `voters`.
    pub bootstrap_servers: Vec<Endpoint>,
    /// False if the node is known to belong to a cluster, even with a blank directory.
    pub may_found: bool,
    /// The quorum's own directory, which is created if it is missing.
    pub directory: PathBuf,
    /// A follower that hears nothing stands after 1 to 1.5 times this.
    pub election_timeout: Duration,
    /// How many entries are committed between snapshots.
    pub snapshot_entries: u64,
}

impl QuorumConfig {
    pub(crate) fn voter_ids(&self) -> Vec<NodeId> {
        self.voters.keys().copied().collect()
    }

    pub(crate) fn heartbeat_interval(&self) -> Duration {
        self.election_timeout / 4
    }

    /// For an answer that needs no disk.
    pub(crate) fn probe_timeout(&self) -> Duration {
        self.election_timeout / 5
    }

    /// For an answer that waits for a disk.
    pub(crate) fn write_timeout(&self) -> Duration {
        self.election_timeout * 3
    }

    /// Between looks at something that is about to happen.
    pub(crate) fn short_pause(&self) -> Duration {
        self.election_timeout / 20
    }

    /// How long a controller that is alone in its settings waits for an invitation, before it
    /// founds a cluster.
    pub(crate) fn invitation_wait(&self) -> Duration {
        (self.short_pause() * 3).min(Duration::from_secs(1))
    }

    /// The least room that the journal holds for a full disk: about that of the entries
    /// between two snapshots.
    pub(crate) fn spare_bytes(&self) -> u64 {
        const ENTRY_BYTES: u64 = 128;
        (self.snapshot_entries.saturating_mul(ENTRY_BYTES)).clamp(64 << 10, 1 << 20)
    }

    /// The settings may name more voters than founded the cluster, since those can be added.
    pub(crate) fn check_voters(
        &self,
        bootstrap_record: &BootstrapRecord,
    ) -> Result<(), QuorumError> {
        let (founded, configured) = (bootstrap_record.voter_ids(), self.voter_ids());
        if configured.is_empty() || founded.iter().all(|id| configured.contains(id)) {
            return Ok(());
        }
        Err(QuorumError::OtherVoters {
            founded,
            configured,
        })
    }

    pub(crate) fn for_raft(&self) -> Result<openraft::Config, QuorumError> {
        if !self.voters.is_empty() && !self.voters.contains_key(&self.node) {
            let cause = format!("node {} is not among its voters", self.node);
            return Err(QuorumError::Config(cause));
        }
        if self.election_timeout < ELECTION_TIMEOUT_MIN {
            let cause =
                format!("controller.quorum.election.timeout.ms is below {ELECTION_TIMEOUT_MIN:?}");
            return Err(QuorumError::Config(cause));
        }

        let percent = |share: u32| (self.election_timeout * share / 100).as_millis() as u64;
        let snapshot_entries = self.snapshot_entries.max(1);
        let config = openraft::Config {
            // A follower first waits out the leader's lease, which is the maximum, and
            // then a time between the two.
            election_timeout_min: percent(45),
            election_timeout_max: percent(70),
            heartbeat_interval: self.heartbeat_interval().as_millis() as u64,
            backoff: Some(format!("{}ms ...{}ms", percent(5), percent(40))),
            install_snapshot_timeout: self.write_timeout().as_millis() as u64,
            snapshot_policy: SnapshotPolicy::LogsSinceLast(snapshot_entries),
            max_in_snapshot_log_to_keep: snapshot_entries / 4,
            api_channel_size: Some(QUEUED_MESSAGES_MAX),
            enable_pre_vote: Some(true),
            // A leader that restarts would stand at once, without a pre-vote, and its higher
            // term would depose whoever has taken over.
            enable_leader_restore: Some(false),
            // A member loses entries only if its directory is put back from a copy. It can vote
            // with what it has whether or not we notice, so the sooner it has them again, the
            // better. Otherwise it would stay behind for as long as this node leads.
            allow_log_reversion: Some(true),
            ..openraft::Config::default()
        };
        config
            .validate()
            .map_err(|error| QuorumError::Config(error.to_string()))
    }
}
