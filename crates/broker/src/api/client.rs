//! The state of one connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use highwater_protocol::Request;
use highwater_rpc::Budget;
use parking_lot::Mutex;

use super::context::{Context, Parts};
use super::failed_batches::FailedBatches;
use super::scheduling::CpuShares;
use super::view::View;
use super::waiting::WaitingReplies;
use crate::coordinator::RelaySession;
use crate::fetch::Session;
use crate::quotas::Tenancy;
use crate::security::{Caller, Permit, Right};
use crate::state::OpenConnection;

/// What is known about one connection. It goes with a request to the compute threads.
pub(crate) struct Client {
    pub(super) parts: Arc<Parts>,
    pub(super) _counted: OpenConnection,
    pub(super) listener: Arc<str>,
    pub(super) caller: Arc<Caller>,
    /// Whether it has shown itself to be a node of this cluster that meant to reach us.
    pub(super) is_peer: AtomicBool,
    pub(super) tenancy: Arc<Tenancy>,
    pub(super) cpu_shares: CpuShares,
    /// Shared by all connections.
    pub(super) responses: Budget,
    pub(super) waiting_replies: WaitingReplies,
    pub(super) failed_batches: Arc<Mutex<FailedBatches>>,
    pub(super) fetch_session: Arc<Mutex<Option<Session>>>,
    pub(super) relay_session: Arc<Mutex<RelaySession>>,
}

impl Client {
    pub(super) fn is_peer(&self) -> bool {
        self.is_peer.load(Ordering::Relaxed)
    }

    pub(super) fn context(&self, request: &mut Request, rights: &'static [Right]) -> Context {
        Context {
            parts: self.parts.clone(),
            view: View {
                image: self.parts.metadata.image(),
                listener: self.listener.clone(),
            },
            header: request.header,
            request_bytes: request.size(),
            client_id: std::mem::take(&mut request.client_id),
            permit: Permit::for_each(self.caller.clone(), request.header.key, rights),
            cpu_share: self.cpu_shares.bulk.clone(),
        }
    }
}
