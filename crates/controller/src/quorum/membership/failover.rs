//! Replaces a leader without waiting for the election timeout.
//!
//! When a leader's connection closes, the follower probes it and asks the other voters
//! to do the same. If a majority find it gone, the one with the longest log stands, as
//! if the leader had handed over to it. That skips the pre-vote and the lease, which
//! only guard against needless elections: no read or write relies on them. Every
//! follower picks the same successor, so the vote does not split.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::{join, join_all};
use highwater_protocol::Hello;
use openraft::raft::TransferLeaderRequest;
use tokio::time::timeout;
use tracing::info;

use crate::quorum::format::Vote;
use crate::quorum::node::{Joined, QuorumNode, leads, log_end, silence};
use crate::quorum::transport::calls::{Suspect, Suspicion, TransferLeader, Undelivered};
use crate::quorum::types::ReplicaKey;

const HAND_OVER_MAX: Duration = Duration::from_secs(1);

impl QuorumNode {
    pub(crate) async fn replace_lost_leaders(&self, joined: &Joined) -> Infallible {
        let mut suspects = self.suspects.subscribe();
        loop {
            let suspect = *suspects.borrow_and_update();
            if let Some(suspect) = suspect.filter(|suspect| self.follows(joined, suspect.vote)) {
                self.replace_if_gone(joined, suspect).await;
            }
            // The sender lives as long as this node.
            let _ = suspects.changed().await;
        }
    }

    fn follows(&self, joined: &Joined, leader: Vote) -> bool {
        leader.candidate != self.member && Vote::from(joined.metrics().vote) == leader
    }

    async fn replace_if_gone(&self, joined: &Joined, suspect: Suspect) {
        let leader = suspect.vote.candidate;
        let membership = joined.metrics().membership_config;
        let mut limit = self.config.probe_timeout() * 3 / 2;
        // Followers have no connection to each other, and a handshake and a login take time.
        if self.network.connector.security().is_protected() {
            limit += self.config.election_timeout / 2;
        }
        let ask = |voter: ReplicaKey| async move {
            (
                voter,
                joined.peers.peer(voter).send(suspect, limit).await.ok(),
            )
        };
        let others = membership.voter_ids();
        let others = others.filter(|voter| voter.node != leader.node && *voter != self.member);
        let (own, mut answers) =
            join(self.examine(joined, suspect), join_all(others.map(ask))).await;
        if membership.voter_ids().any(|voter| voter == self.member) {
            answers.push((self.member, Some(own)));
        }

        let agreed = answers.into_iter().filter_map(|answer| match answer {
            (voter, Some(Suspicion::Shared { last })) => Some((last, Reverse(voter))),
            (_, Some(Suspicion::NotShared) | None) => None,
        });
        let agreed: Vec<_> = agreed.collect();
        let has_majority = membership.get_joint_config().iter().all(|voters| {
            let among = agreed.iter().filter(|(_, voter)| voters.contains(&voter.0));
            among.count() > voters.len() / 2
        });
        let Some(&(_, Reverse(successor))) = agreed.iter().max().filter(|_| has_majority) else {
            return;
        };

        info!(
            "controller {} is gone, so controller {} stands for election at once",
            leader.node, successor.node
        );
        let transfer = TransferLeader {
            from: suspect.vote,
            successor,
            last: None,
        };
        // If this fails, the election timeout still runs.
        if successor == self.member {
            let _ = joined.accept_transfer(transfer).await;
        } else {
            let mut peer = joined.peers.peer(successor);
            let _ = peer.send(transfer, self.config.election_timeout).await;
        }
    }

    /// Sees for itself whether the suspect is this node's leader, and gone.
    pub(crate) async fn examine(&self, joined: &Joined, suspect: Suspect) -> Suspicion {
        let node = suspect.vote.candidate.node;
        let endpoint = self.network.addresses.of(node);
        let Some(endpoint) = endpoint.filter(|_| self.follows(joined, suspect.vote)) else {
            return Suspicion::NotShared;
        };
        let hello = Hello {
            node: Some(node),
            founding: Some(joined.bootstrap_record.founding),
        };
        let limit = self.config.probe_timeout();
        let connector = &self.network.connector;
        match connector
            .probe(&endpoint, hello, suspect.incarnation, limit)
            .await
        {
            Ok(()) => Suspicion::NotShared,
            Err(error) if error.is_rejection() => Suspicion::NotShared,
            // To wait for proof would be to miss a killed container, which is silent, and a
            // dying process, which may still accept. A mistake costs one election.
            Err(_) => Suspicion::Shared {
                last: self.store.contents().last(),
            },
        }
    }

    /// If this node leads, has its best follower take over, and waits briefly for that.
    pub(crate) async fn hand_over(&self, joined: &Joined) {
        let metrics = joined.metrics();
        let answers = |voter| silence(&metrics, voter).is_some_and(|age| self.is_recent(age));
        let voters = metrics.membership_config.voter_ids();
        let successor = voters
            .filter(|&voter| voter != self.member && answers(voter))
            .max_by_key(|&voter| (log_end(&metrics, voter), Reverse(silence(&metrics, voter))));
        let Some(successor) = successor.filter(|_| leads(&metrics)) else {
            return;
        };

        let mut leadership = self.leadership.subscribe();
        let transfer = async {
            if joined
                .raft
                .trigger()
                .transfer_leader(successor)
                .await
                .is_ok()
            {
                let is_another = |leader| leader != self.config.node;
                let _ = leadership
                    .wait_for(|now| now.leader.is_some_and(is_another))
                    .await;
            }
        };
        let _ = timeout(HAND_OVER_MAX.min(self.config.election_timeout), transfer).await;
    }
}

impl Joined {
    /// A transfer that comes too late, or to a follower that lags, has no effect.
    pub(crate) async fn accept_transfer(
        &self,
        transfer: TransferLeader,
    ) -> Result<(), Undelivered> {
        let last = transfer.last.map(Into::into);
        let request = TransferLeaderRequest::new(transfer.from.into(), transfer.successor, last);
        let handled = self.raft.handle_transfer_leader(request).await;
        handled.map(drop).map_err(|_| Undelivered::Stopping)
    }
}
