//! How a blank controller comes to belong to a cluster.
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
//!
//! With bootstrap servers in place of voters, the voters are whoever answers at those addresses.
//! A controller that is not one of them never founds a cluster. Nor does one that is claimed: by
//! an invitation, by its broker's directories or by a log that it has retired.

use std::collections::BTreeSet;

use futures_util::StreamExt;
use highwater_host::now;
use highwater_protocol::{FoundingId, NodeId};
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::quorum::QuorumError;
use crate::quorum::node::{Joined, QuorumNode, votes_alone};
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
                None if state.is_joining || state.is_claimed => BootstrapState::Joining,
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
            voter_ids: self.network.addresses.founders(),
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
                "this controller is blank, and rejoins the cluster with founding id {founding}: it votes once it is one of its controllers and has caught up"
            );
        }
        self.start_raft(bootstrap_record).await
    }

    async fn find_bootstrap_record(&self) -> Result<BootstrapRecord, QuorumError> {
        let mut explain_at = Some(now() + self.config.election_timeout * QUIET_WAIT);
        let mut discover = Discover {
            may_found: false,
            is_news: true,
        };
        // The cluster that it founded before it was wiped may have grown since.
        if self.config.voters.len() == 1 {
            sleep(self.config.invitation_wait()).await;
        }
        let mut earlier = BTreeSet::new();
        loop {
            self.identify_servers().await;
            let founders = self.network.addresses.founders();
            let blank_answers = self.enrolment.blank_answers();
            let blank = match self.look_around(discover, &founders, blank_answers).await? {
                Finding::Adopted(bootstrap_record) => return Ok(bootstrap_record),
                Finding::Blank(blank) => blank,
            };
            discover.is_news = false;

            let may_found = founders.first() == Some(&self.config.node)
                && blank.len() == founders.len()
                && !self.enrolment.is_claimed();
            if may_found
                && discover.may_found
                && blank == earlier
                && self.enrolment.begin_joining(blank_answers)
            {
                return Ok(BootstrapRecord {
                    founding: FoundingId::from_random(self.network.host.random()),
                    initial_voters: blank,
                });
            }
            // Saying so in every round could keep a peer from ever adopting a bootstrap record.
            discover.may_found = may_found;
            if may_found {
                earlier = blank;
                continue;
            }

            if explain_at.take_if(|at| *at <= now()).is_some() {
                self.explain_wait(founders, &blank);
            }
            let pause = self.config.heartbeat_interval();
            let _ = timeout(pause, self.enrolment.news.notified()).await;
        }
    }

    fn explain_wait(&self, mut founders: Vec<NodeId>, blank: &BTreeSet<ReplicaKey>) {
        let servers = self.config.bootstrap_servers.iter();
        let servers = Vec::from_iter(servers.map(ToString::to_string)).join(",");
        if self.enrolment.is_claimed() {
            info!(
                "this controller is blank, and waits to rejoin its cluster, which takes a majority of the controllers; if most have lost their disks, run `highwater recover`"
            );
        } else if founders.is_empty() {
            info!(
                "this controller is blank, and looks for a cluster at {servers}: to found one, all of those must be up and blank, and one must be this controller; if this is to be the only controller, set controller.quorum.voters={}@HOST:PORT",
                self.config.node
            );
        } else {
            founders.retain(|&id| id != self.config.node && blank.iter().all(|it| it.node != id));
            info!(
                "this controller is blank, and waits for controllers {founders:?}: to found a cluster, every voter must be up, blank and configured with the same voters; to rejoin one, a majority must be intact"
            );
        }
    }

    async fn look_around(
        &self,
        discover: Discover,
        founders: &[NodeId],
        blank_answers: u64,
    ) -> Result<Finding, QuorumError> {
        let (mut blank, mut followers) = (BTreeSet::from([self.member]), Vec::new());
        let mut reports = self.discover(discover);
        while let Some(report) = reports.next().await {
            let node = report.member.node;
            match report.bootstrap_state {
                BootstrapState::Blank
                    if report.voter_ids == founders && founders.contains(&node) =>
                {
                    blank.insert(report.member);
                }
                BootstrapState::Joined(bootstrap_record) => {
                    let is_founder = bootstrap_record.initial_voters.contains(&self.member);
                    if is_founder {
                        self.config.check_voters(&bootstrap_record)?;
                    }
                    if (is_founder || report.has_lease)
                        && self.enrolment.begin_joining(blank_answers)
                    {
                        return Ok(Finding::Adopted(bootstrap_record));
                    }
                    followers.push((node, bootstrap_record.founding));
                }
                BootstrapState::Blank | BootstrapState::Joining => {}
            }
        }

        // The leader may be a controller that the settings do not name.
        for &(node, founding) in &followers {
            if let Some(whereabouts) = self.ask_whereabouts(node, founding).await {
                self.network.addresses.note_hearsay(whereabouts.controllers);
            }
        }
        // A cluster exists, even if none of the would-be founders is in it.
        if !followers.is_empty() {
            blank.clear();
        }
        Ok(Finding::Blank(blank))
    }

    /// Spares a new cluster, or a lone voter, the wait for an election timeout.
    pub(crate) async fn hasten_first_election(&self, joined: &Joined) {
        let is_first_founder = joined.bootstrap_record.initial_voters.first() == Some(&self.member);
        for attempt in 0..FIRST_ELECTION_TRIES {
            let is_new = is_first_founder && joined.metrics().current_term == 0;
            let is_alone = attempt == 0 && self.is_only_voter(joined);
            if !(is_new || is_alone) || joined.raft.trigger().elect(true).await.is_err() {
                return;
            }
            sleep(self.config.short_pause()).await;
        }
    }

    /// The metrics may not show the membership yet.
    fn is_only_voter(&self, joined: &Joined) -> bool {
        self.controller_ids() == [self.config.node] || votes_alone(&joined.metrics())
    }
}
