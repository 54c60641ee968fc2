//! What handlers are given.

use std::sync::{Arc, OnceLock};

use highwater_host::CpuShare;
use highwater_metadata::deletions::Deletion;
use highwater_protocol::produce::TopicRef;
use highwater_protocol::{ErrorCode, Frame, Header, KafkaResponse, Refusal, WireError};
use tokio::sync::Semaphore;

use super::error_codes;
use super::view::View;
use crate::controller_client::ControllerClient;
use crate::coordinator::Coordinator;
use crate::fetch::LogReader;
use crate::health::Health;
use crate::log_tasks::{GiveUpHandler, Repairer};
use crate::observe::{LocalStatus, RequestObserver, TransactionWatch};
use crate::partition::{Partition, PartitionTable};
use crate::peer::{LeadershipCheck, PeerClient};
use crate::quotas::ClientQuotas;
use crate::rollback_guard::RollbackGuard;
use crate::security::Permit;
use crate::state::{BrokerContext, MetadataCache, ReplicationQuotas};

/// All the parts of a broker, since any request may come. Background tasks take only their own.
pub(crate) struct Parts {
    pub broker: Arc<BrokerContext>,
    pub metadata: Arc<MetadataCache>,
    pub partitions: Arc<PartitionTable>,
    pub rollback_guard: Arc<RollbackGuard>,
    pub quotas: Arc<ReplicationQuotas>,
    pub client_quotas: Arc<ClientQuotas>,
    pub peers: Arc<PeerClient>,
    pub leadership_check: LeadershipCheck,
    pub health: Arc<Health>,
    pub controller: Arc<ControllerClient>,
    pub repairer: Arc<Repairer>,
    pub give_up: Arc<GiveUpHandler>,
    pub log_reader: Arc<LogReader>,
    pub coordinator: Arc<Coordinator>,
    pub transaction_watch: Arc<TransactionWatch>,
    pub local_status: Arc<LocalStatus>,
    /// Turns to collect the cluster's status for a client.
    pub status_turns: Semaphore,
    pub request_observer: Arc<OnceLock<RequestObserver>>,
}

/// What a request is answered from.
pub(super) struct Context {
    pub parts: Arc<Parts>,
    pub view: View,
    pub header: Header,
    pub request_bytes: usize,
    pub client_id: String,
    pub permit: Permit,
    /// For work that is likely to be costly, such as encoding a large response.
    pub cpu_share: CpuShare,
}

impl Context {
    pub fn version(&self) -> i16 {
        self.header.version
    }

    /// The local replica of a partition that the request names, if the caller may use it.
    pub fn partition(&self, topic: &TopicRef, index: i32) -> Result<Arc<Partition>, ErrorCode> {
        let topic = self.permit.topic(&self.view.image, topic)?;
        self.parts.partitions.find(topic, index)
    }

    /// Encodes the response, and counts the errors in it.
    pub fn encode(&self, response: &impl KafkaResponse) -> Result<Frame, WireError> {
        error_codes::count(&self.parts.broker.errors, self.header.key, response);
        self.header.encode_response(response)
    }

    /// For a handler that encodes its own response.
    pub fn count_error(&self, error: ErrorCode) {
        self.parts.broker.errors.add(self.header.key, error.code());
    }

    /// Has what the request deleted logged, and told in the cluster's events.
    pub fn note_deletions(&self, deletions: &[Deletion<'_>]) {
        let author = self.permit.caller.author();
        (self.parts.controller.deletions).note(author.as_ref(), deletions);
    }

    /// For a handler that may wait long, and should not keep an old image alive meanwhile.
    pub fn into_parts(self) -> Arc<Parts> {
        self.parts
    }
}

/// Puts the authorizer's error into words.
pub(super) fn denied(error: ErrorCode) -> Refusal {
    Refusal::new(error, "The caller is not authorized to do this.")
}
