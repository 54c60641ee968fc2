//! Sends messages to the other members.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_host::Host;
use highwater_metadata::Image;
use highwater_protocol::{Call, FoundingId, NodeId};
use highwater_rpc::{Connection, Connector, RpcError};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::calls::{
    Addressed, Append, InstallSnapshot, Message, RequestVote, TransferLeader, Undelivered,
};
use crate::quorum::QuorumConfig;
use crate::quorum::addresses::AddressBook;
use crate::quorum::types::{RaftSnapshot, RaftVote, ReplicaKey, Types};

/// Lets a snapshot of many partitions cross a slow link.
const TRANSFER_TIME_PER_PARTITION: Duration = Duration::from_micros(200);

/// Who was last found answering for a node in place of the member that was meant, or in
/// answer to an invitation.
pub(crate) type Sightings = BTreeMap<NodeId, ReplicaKey>;

#[derive(Clone)]
pub(crate) struct Network {
    pub host: Host,
    pub connector: Connector,
    pub config: Arc<QuorumConfig>,
    pub addresses: Arc<AddressBook>,
    pub sightings: watch::Sender<Sightings>,
}

impl Network {
    /// Makes one call on `connection`, or a new one, which is kept only if all went well.
    pub async fn call<C: Call>(
        &self,
        node: NodeId,
        connection: &mut Option<Connection>,
        call: &C,
        limit: Duration,
    ) -> Result<C::Reply, RpcError> {
        let exchange = async {
            let mut open = match connection.take() {
                Some(open) => open,
                None => {
                    let unknown = || std::io::Error::other(format!("node {node} has no address"));
                    let endpoint = self.addresses.of(node).ok_or_else(unknown)?;
                    let limit = limit.min(self.config.election_timeout);
                    self.connector.connect(&endpoint, limit).await?
                }
            };
            let reply = open.call(call, limit).await?;
            *connection = Some(open);
            Ok(reply)
        };
        let timed = tokio::time::timeout(limit, exchange).await;
        timed.unwrap_or(Err(RpcError::TimedOut(limit)))
    }
}

/// The network of one cluster.
#[derive(Clone)]
pub(crate) struct Peers {
    pub network: Network,
    pub founding: FoundingId,
}

impl Peers {
    pub fn peer(&self, member: ReplicaKey) -> Peer {
        Peer {
            peers: self.clone(),
            member,
            connection: Mutex::default(),
        }
    }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    async fn new_client(&mut self, member: ReplicaKey, _: &EmptyNode) -> Peer {
        self.peer(member)
    }
}

pub(crate) struct Peer {
    peers: Peers,
    member: ReplicaKey,
    /// Kept between calls, since a follower suspects its leader when a connection closes.
    /// The mutex only makes the peer `Sync`, as openraft demands.
    connection: Mutex<Option<Connection>>,
}

impl Peer {
    pub async fn send<M: Message>(
        &mut self,
        message: M,
        limit: Duration,
    ) -> Result<M::Answer, Unreachable<Types>> {
        let (network, node) = (&self.peers.network, self.member.node);
        let call = Addressed {
            founding: self.peers.founding,
            to: self.member,
            sender: network.config.incarnation,
            message,
        };
        let connection = self.connection.get_mut();
        let reply = network.call(node, connection, &call, limit).await;
        let reply = reply.map_err(|error| Unreachable::new(&error))?;
        match reply {
            Ok(_) => {}
            Err(Undelivered::OtherMember(found)) if found.node == node => {
                let note = |seen: &mut Sightings| seen.insert(node, found) != Some(found);
                network.sightings.send_if_modified(note);
            }
            // The name may lead to the right node next time.
            Err(_) => *connection = None,
        }
        reply.map_err(|undelivered| Unreachable::new(&undelivered))
    }

    /// openraft would allow an append only a heartbeat's time, too little for a slow disk.
    /// It abandons no call that is late, so every call needs a limit from here.
    fn write_timeout(&self) -> Duration {
        self.peers.network.config.write_timeout()
    }

    async fn request_vote(
        &mut self,
        request: VoteRequest<Types>,
        is_pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let message = RequestVote {
            vote: request.vote.into(),
            last: request.last_log_id.map(Into::into),
            is_pre_vote,
            is_transfer: request.leadership_transfer_from.is_some(),
        };
        let ballot = self.send(message, self.write_timeout()).await?;
        Ok(VoteResponse {
            vote: ballot.vote.into(),
            vote_granted: ballot.is_granted,
            last_log_id: ballot.last.map(Into::into),
        })
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Arc<Image>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let message = Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        // A heartbeat that is lost holds up the next ones until it times out.
        let limit = if message.entries.is_empty() {
            self.peers.network.config.election_timeout
        } else {
            self.write_timeout()
        };
        let (previous, last) = (message.previous, message.last());
        let appended = self.send(message, limit).await?;
        let result = appended.answering(previous, last);
        Ok(result.map_err(|error| Unreachable::new(&error))?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(request, true).await
    }

    async fn full_snapshot(
        &mut self,
        vote: RaftVote,
        snapshot: RaftSnapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let partitions = snapshot.snapshot.partition_count() as u32;
        let limit = self.write_timeout() + TRANSFER_TIME_PER_PARTITION * partitions;
        let message = InstallSnapshot {
            vote: vote.into(),
            checkpoint: (&snapshot).into(),
        };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            vote = self.send(message, limit) => Ok(SnapshotResponse::new(vote?.into())),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let message = TransferLeader {
            from: (*request.from_leader()).into(),
            successor: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        };
        Ok(Ok(self.send(message, self.write_timeout()).await?))
    }
}
