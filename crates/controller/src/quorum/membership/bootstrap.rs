//! How a blank controller comes to belong to a cluster, and a stray one finds out.
//!
//! The voter with the lowest id founds a cluster when every voter is blank. It stores a
//! bootstrap record that names their directories. A blank controller adopts a peer's bootstrap
//! record if it is named in it, or if that peer leads a majority, so founding completes even if
//! the founder is lost, and a lone foreign directory recruits nobody.
//!
//! A founder that is wiped midway returns blank, and must not found a second cluster
//! while the first bootstrap record is still spreading:
//! - It needs two rounds of blank answers from the same directories. Between the rounds
//!   there was then a moment at which no voter held a bootstrap record.
//! - A controller that answers "blank" in the second round disregards the answers to
//!   the `Discover` calls that it has already sent, so no older bootstrap record is adopted
//!   afterwards.

use std::collections::BTreeSet;

use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt};
use highwater_host::now;
use highwater_protocol::FoundingId;
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::quorum::QuorumError;
use crate::quorum::node::{Joined, QuorumNode};
use crate::quorum::transport::calls::{BootstrapState, Discover, DiscoverReply};
use crate::quorum::types::{BootstrapRecord, ReplicaKey};

/// How many election timeouts a blank controller waits before it says for what.
const QUIET_WAIT: u32 = 5;
/// How often a founder stands before it leaves the election to the timers.
const FIRST_ELECTION_TRIES: usize = 6;

enum Finding {
    Adopted(BootstrapRecord),
    /// The voters that are blank and agree on who the voters are.
    Blank(BTreeSet<ReplicaKey>),
}

impl QuorumNode {
    pub(crate) fn answer_discover(&self, discover: Discover) -> DiscoverReply {
        let bootstrap_state = {
            let mut state = self.enrolment.state.lock();
            match self.joined.get() {
                Some(joined) => BootstrapState::Joined(joined.bootstrap_record.clone()),
                None if state.is_joining => BootstrapState::Joining,
                None => {
                    state.blank_answers += u64::from(discover.may_found);
                    BootstrapState::Blank
                }
            }
        };
        if discover.is_news {
            self.enrolment.news.notify_one();
        }
        DiscoverReply {
            member: self.member,
            voter_ids: self.config.voter_ids(),
            bootstrap_state,
            has_lease: self.has_lease(),
        }
    }

    /// Waits, however long it takes, until this blank controller belongs to a cluster.
    pub(crate) async fn enrol(&self) -> Result<&Joined, QuorumError> {
        let bootstrap_record = self.find_bootstrap_record().await?;
        let saved = self
            .store
            .save_bootstrap_record(bootstrap_record.clone())
            .await;
        saved.map_err(QuorumError::stopped)?;

        let founding = bootstrap_record.founding;
        if bootstrap_record.initial_voters.contains(&self.member) {
            let voters = bootstrap_record.voter_ids();
            info!("controllers {voters:?} founded a cluster, with founding id {founding}");
        } else {
            info!(
                "this controller is blank, and rejoins the cluster with founding id {founding}: it votes once it has caught up"
            );
        }
        self.start_raft(bootstrap_record).await
    }

    fn may_found(&self) -> bool {
        self.config.voters.keys().next() == Some(&self.config.node)
    }

    async fn find_bootstrap_record(&self) -> Result<BootstrapRecord, QuorumError> {
        let mut explain_at = Some(now() + self.config.election_timeout * QUIET_WAIT);
        let mut discover = Discover {
            may_found: false,
            is_news: true,
        };
        let mut earlier = BTreeSet::new();
        loop {
            let blank_answers = self.enrolment.blank_answers();
            let blank = match self.look_around(discover, blank_answers).await? {
                Finding::Adopted(bootstrap_record) => return Ok(bootstrap_record),
                Finding::Blank(blank) => blank,
            };
            discover.is_news = false;

            if discover.may_found && blank == earlier && self.enrolment.begin_joining(blank_answers)
            {
                return Ok(BootstrapRecord {
                    founding: FoundingId::from_random(self.network.host.random()),
                    initial_voters: blank,
                });
            }
            // Saying so in every round could keep a peer from ever adopting a bootstrap record.
            discover.may_found = self.may_found() && blank.len() == self.config.voters.len();
            if discover.may_found {
                earlier = blank;
                continue;
            }

            if explain_at.take_if(|at| *at <= now()).is_some() {
                let mut others = self.config.voter_ids();
                others.retain(|&id| blank.iter().all(|member| member.node != id));
                info!(
                    "this controller is blank, and waits for controllers {others:?}: to found a cluster, every voter must be up, blank and configured with the same voters; to rejoin one, a majority must be intact"
                );
            }
            let pause = self.config.heartbeat_interval();
            let _ = timeout(pause, self.enrolment.news.notified()).await;
        }
    }

    async fn look_around(
        &self,
        discover: Discover,
        blank_answers: u64,
    ) -> Result<Finding, QuorumError> {
        let mut blank = BTreeSet::from([self.member]);
        let mut reports = self.discover(discover);
        while let Some(report) = reports.next().await {
            match report.bootstrap_state {
                BootstrapState::Blank if report.voter_ids == self.config.voter_ids() => {
                    blank.insert(report.member);
                }
                BootstrapState::Joined(bootstrap_record)
                    if report.has_lease
                        || bootstrap_record.initial_voters.contains(&self.member) =>
                {
                    self.config.check_voters(&bootstrap_record)?;
                    if self.enrolment.begin_joining(blank_answers) {
                        return Ok(Finding::Adopted(bootstrap_record));
                    }
                }
                BootstrapState::Blank | BootstrapState::Joining | BootstrapState::Joined(_) => {}
            }
        }
        Ok(Finding::Blank(blank))
    }

    /// The reports of the peers that answer, as they arrive.
    fn discover(&self, discover: Discover) -> impl Stream<Item = DiscoverReply> + Unpin {
        let ask = move |node| async move {
            let limit = self.config.election_timeout;
            let report = self.network.call(node, &mut None, &discover, limit).await;
            report.ok().filter(|report| report.member.node == node)
        };
        let asked: FuturesUnordered<_> = self.config.peers().map(ask).collect();
        asked.filter_map(std::future::ready)
    }

    /// Spares a new cluster, or a lone voter, the wait for an election timeout.
    pub(crate) async fn hasten_first_election(&self, joined: &Joined) {
        for attempt in 0..FIRST_ELECTION_TRIES {
            let is_new = self.may_found() && joined.metrics().current_term == 0;
            let is_alone = self.config.voters.len() == 1 && attempt == 0;
            if !(is_new || is_alone) || joined.raft.trigger().elect(true).await.is_err() {
                return;
            }
            sleep(self.config.short_pause()).await;
        }
    }

    /// Returns once a majority of the voters belong to another cluster.
    pub(crate) async fn find_self_astray(&self, joined: &Joined) -> QuorumError {
        let ours = joined.bootstrap_record.founding;
        let mut discover = Discover {
            may_found: false,
            is_news: true,
        };
        loop {
            if discover.is_news || !self.is_in_touch() {
                let (mut reports, mut strangers) = (self.discover(discover), 0);
                while let Some(report) = reports.next().await {
                    let theirs = match report.bootstrap_state {
                        BootstrapState::Joined(bootstrap_record)
                            if bootstrap_record.founding != ours =>
                        {
                            bootstrap_record.founding
                        }
                        _ => continue,
                    };
                    strangers += 1;
                    if strangers >= self.config.majority() {
                        return QuorumError::OtherCluster {
                            directory: self.config.directory.clone(),
                            ours,
                            theirs,
                        };
                    }
                }
            }
            discover.is_news = false;
            sleep(self.config.election_timeout).await;
        }
    }
}
