//! Answers the calls of other controllers.

use std::sync::Arc;

use highwater_host::now;
use highwater_metadata::controllers::FindControllers;
use highwater_protocol::{Call, Header, Request, WireError};
use highwater_rpc::Reply;
use openraft::raft::{AppendEntriesRequest, AppendError, VoteRequest};
use tokio::sync::watch;

use super::format::{LogId, Vote};
use super::node::{Joined, QuorumNode};
use super::transport::calls::{
    Addressed, Append, Appended, Ballot, Discover, InstallSnapshot, Invite, Message, RequestVote,
    Suspect, TransferLeader, Undelivered,
};
use super::types::RaftSnapshot;

/// The quorum's part of one connection. Drop it as soon as that closes.
pub struct QuorumSession {
    suspects: watch::Sender<Option<Suspect>>,
    /// The leader whose appends the connection has carried.
    leader: Option<Suspect>,
}

impl Drop for QuorumSession {
    fn drop(&mut self) {
        let Some(leader) = self.leader else { return };
        self.suspects.send_if_modified(|suspect| {
            let is_latest = suspect.is_none_or(|known| known.vote.term <= leader.vote.term);
            if is_latest {
                *suspect = Some(leader);
            }
            is_latest
        });
    }
}

impl QuorumNode {
    pub(crate) fn connect(&self) -> QuorumSession {
        QuorumSession {
            suspects: self.suspects.clone(),
            leader: None,
        }
    }

    pub(crate) fn handle(
        self: &Arc<Self>,
        session: &mut QuorumSession,
        request: Request,
    ) -> Result<Reply, WireError> {
        let header = request.header;
        Ok(match header.key {
            Discover::KEY => {
                let report = self.answer_discover(request.decode_call()?);
                Reply::now(header.encode_reply::<Discover>(&report))
            }
            FindControllers::KEY => {
                Reply::now(header.encode_reply::<FindControllers>(&self.whereabouts()))
            }
            Invite::KEY => {
                let member = self.answer_invite(request.decode_call()?);
                Reply::now(header.encode_reply::<Invite>(&member))
            }
            Append::KEY => {
                let call: Addressed<Append> = request.decode_call()?;
                let message = &call.message;
                let ids = message.entries.iter().map(|entry| entry.id);
                if !LogId::are_consecutive(message.previous, ids) {
                    return Err(WireError::new("the entries of an append are out of order"));
                }
                self.check_leader(message.vote, message.last())?;
                if self.admit(&call).is_ok() {
                    let (vote, incarnation) = (message.vote, call.sender);
                    session.leader = Some(Suspect { vote, incarnation });
                    *self.last_append.lock() = Some(now());
                    // Until it has committed in its own term, a leader may not know the latest.
                    if let Some(committed) = message.committed.filter(|it| it.term == vote.term) {
                        self.committed_at_start.get_or_init(|| committed.index);
                    }
                }
                self.deliver(header, call, |node, message| async move {
                    node.member_of()?.append(message).await
                })
            }
            RequestVote::KEY => {
                self.deliver(header, request.decode_call()?, |node, message| async move {
                    let own = node.store.contents().vote;
                    node.member_of()?.vote(message, own).await
                })
            }
            InstallSnapshot::KEY => {
                let call: Addressed<InstallSnapshot> = request.decode_call()?;
                self.check_leader(call.message.vote, call.message.checkpoint.last)?;
                let snapshot = RaftSnapshot::try_from(call.message.checkpoint.clone());
                let snapshot = snapshot.map_err(WireError::new)?;
                self.deliver(header, call, |node, message| async move {
                    node.member_of()?.install(message.vote, snapshot).await
                })
            }
            TransferLeader::KEY => {
                self.deliver(header, request.decode_call()?, |node, message| async move {
                    node.member_of()?.accept_transfer(message).await
                })
            }
            Suspect::KEY => self.deliver(
                header,
                request.decode_call()?,
                |node, message: Suspect| async move {
                    Ok(node.examine(node.member_of()?, message).await)
                },
            ),
            key => return Err(WireError::new(format!("call {key} is unknown"))),
        })
    }

    fn member_of(&self) -> Result<&Joined, Undelivered> {
        self.joined.get().ok_or(Undelivered::Blank)
    }

    fn admit<M>(&self, call: &Addressed<M>) -> Result<(), Undelivered> {
        if self.member_of()?.bootstrap_record.founding != call.founding {
            return Err(Undelivered::OtherCluster);
        }
        if self.member != call.to {
            return Err(Undelivered::OtherMember(self.member));
        }
        Ok(())
    }

    /// openraft asserts these, where we would rather close the connection.
    fn check_leader(&self, vote: Vote, last: Option<LogId>) -> Result<(), WireError> {
        let is_possible = |id: LogId| id.term <= vote.term && id.index < u64::MAX;
        if vote.is_elected && vote.candidate != self.member && last.is_none_or(is_possible) {
            return Ok(());
        }
        Err(WireError::new("no leader could have sent these entries"))
    }

    /// The only way by which a message reaches Raft.
    fn deliver<M: Message + 'static, F>(
        self: &Arc<Self>,
        header: Header,
        call: Addressed<M>,
        act: impl FnOnce(Arc<Self>, M) -> F,
    ) -> Reply
    where
        F: Future<Output = Result<M::Answer, Undelivered>> + Send + 'static,
    {
        let encode = move |reply| header.encode_reply::<Addressed<M>>(&reply);
        if let Err(undelivered) = self.admit(&call) {
            return Reply::now(encode(Err(undelivered)));
        }
        let answer = act(self.clone(), call.message);
        Reply::later(async move { encode(answer.await) })
    }
}

impl Joined {
    async fn append(&self, message: Append) -> Result<Appended, Undelivered> {
        let last = message.last();
        let request = AppendEntriesRequest {
            vote: message.vote.into(),
            prev_log_id: message.previous.map(Into::into),
            entries: message.entries.into_iter().map(Into::into).collect(),
            leader_commit: message.committed.map(Into::into),
        };
        let response = self.raft.append_entries(request).await;
        Ok(match response.map_err(|_| Undelivered::Stopping)? {
            Ok(accepted) if accepted.map(Into::into) == last => Appended::All,
            Ok(accepted) => Appended::UpTo(accepted.map(Into::into)),
            // Without the hint, the leader finds the common prefix by bisection.
            Err(AppendError::Conflict { .. }) => Appended::Conflict,
            Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote.into()),
        })
    }

    async fn vote(&self, message: RequestVote, own: Option<Vote>) -> Result<Ballot, Undelivered> {
        let resigned = own.filter(|&own| message.is_transfer_from(own));
        let request = VoteRequest {
            vote: message.vote.into(),
            last_log_id: message.last.map(Into::into),
            leadership_transfer_from: resigned.map(Into::into),
        };
        let response = if message.is_pre_vote {
            self.raft.pre_vote(request).await
        } else {
            self.raft.vote(request).await
        };
        let response = response.map_err(|_| Undelivered::Stopping)?;
        Ok(Ballot {
            vote: response.vote.into(),
            last: response.last_log_id.map(Into::into),
            is_granted: response.vote_granted,
        })
    }

    async fn install(&self, vote: Vote, snapshot: RaftSnapshot) -> Result<Vote, Undelivered> {
        let response = self.raft.install_full_snapshot(vote.into(), snapshot).await;
        Ok(response.map_err(|_| Undelivered::Stopping)?.vote.into())
    }
}
