//! How a blank controller comes to belong to a cluster, and a stray one finds out.
//!
//! The voter with the lowest id founds a cluster when every voter is blank. It stores a
//! charter that names their directories. A blank controller adopts a peer's charter if
//! it is named in it, or if that peer leads a majority, so founding completes even if
//! the founder is lost, and a lone foreign directory recruits nobody.
//!
//! A founder that is wiped midway returns blank, and must not found a second cluster
//! while the first charter is still spreading:
//! - It needs two rounds of blank answers from the same directories. Between the rounds
//!   there was then a moment at which no voter held a charter.
//! - A controller that answers "blank" in the second round disregards the answers to
//!   the surveys that it has already sent, so no older charter is adopted afterwards.

use std::collections::BTreeSet;

use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt};
use highwater_host::now;
use highwater_protocol::FoundingId;
use tokio::time::{sleep, timeout};
use tracing::info;

use crate::quorum::QuorumError;
use crate::quorum::node::{Joined, Node};
use crate::quorum::transport::calls::{Report, Standing, Survey};
use crate::quorum::types::{Charter, Member};

/// How many election timeouts a blank controller waits before it says for what.
const QUIET_WAIT: u32 = 5;
/// How often a founder stands before it leaves the election to the timers.
const FIRST_ELECTION_TRIES: usize = 6;

enum Finding {
    Adopted(Charter),
    /// The voters that are blank and agree on who the voters are.
    Blank(BTreeSet<Member>),
}

impl Node {
    pub(crate) fn answer_survey(&self, survey: Survey) -> Report {
        let standing = {
            let mut state = self.enrolment.state.lock();
            match self.joined.get() {
                Some(joined) => Standing::Joined(joined.charter.clone()),
                None if state.is_joining => Standing::Joining,
                None => {
                    state.blank_answers += u64::from(survey.may_found);
                    Standing::Blank
                }
            }
        };
        if survey.is_news {
            self.enrolment.news.notify_one();
        }
        Report {
            member: self.member,
            voter_ids: self.config.voter_ids(),
            standing,
            has_lease: self.has_lease(),
        }
    }

    /// Waits, however long it takes, until this blank controller belongs to a cluster.
    pub(crate) async fn enrol(&self) -> Result<&Joined, QuorumError> {
        let charter = self.find_charter().await?;
        let saved = self.store.save_charter(charter.clone()).await;
        saved.map_err(QuorumError::stopped)?;

        let founding = charter.founding;
        if charter.founders.contains(&self.member) {
            let voters = charter.voter_ids();
            info!("controllers {voters:?} founded a cluster, with founding id {founding}");
        } else {
            info!(
                "this controller is blank, and rejoins the cluster with founding id {founding}: it votes once it has caught up"
            );
        }
        self.start_raft(charter).await
    }

    fn may_found(&self) -> bool {
        self.config.voters.keys().next() == Some(&self.config.node)
    }

    async fn find_charter(&self) -> Result<Charter, QuorumError> {
        let mut explain_at = Some(now() + self.config.election_timeout * QUIET_WAIT);
        let mut survey = Survey {
            may_found: false,
            is_news: true,
        };
        let mut earlier = BTreeSet::new();
        loop {
            let blank_answers = self.enrolment.blank_answers();
            let blank = match self.look_around(survey, blank_answers).await? {
                Finding::Adopted(charter) => return Ok(charter),
                Finding::Blank(blank) => blank,
            };
            survey.is_news = false;

            if survey.may_found && blank == earlier && self.enrolment.begin_joining(blank_answers) {
                return Ok(Charter {
                    founding: FoundingId::from_random(self.network.host.random()),
                    founders: blank,
                });
            }
            // Saying so in every round could keep a peer from ever adopting a charter.
            survey.may_found = self.may_found() && blank.len() == self.config.voters.len();
            if survey.may_found {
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
        survey: Survey,
        blank_answers: u64,
    ) -> Result<Finding, QuorumError> {
        let mut blank = BTreeSet::from([self.member]);
        let mut reports = self.survey(survey);
        while let Some(report) = reports.next().await {
            match report.standing {
                Standing::Blank if report.voter_ids == self.config.voter_ids() => {
                    blank.insert(report.member);
                }
                Standing::Joined(charter)
                    if report.has_lease || charter.founders.contains(&self.member) =>
                {
                    self.config.check_voters(&charter)?;
                    if self.enrolment.begin_joining(blank_answers) {
                        return Ok(Finding::Adopted(charter));
                    }
                }
                Standing::Blank | Standing::Joining | Standing::Joined(_) => {}
            }
        }
        Ok(Finding::Blank(blank))
    }

    /// The reports of the peers that answer, as they arrive.
    fn survey(&self, survey: Survey) -> impl Stream<Item = Report> + Unpin {
        let ask = move |node| async move {
            let limit = self.config.election_timeout;
            let report = self.network.call(node, &mut None, &survey, limit).await;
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
        let ours = joined.charter.founding;
        let mut survey = Survey {
            may_found: false,
            is_news: true,
        };
        loop {
            if survey.is_news || !self.is_in_touch() {
                let (mut reports, mut strangers) = (self.survey(survey), 0);
                while let Some(report) = reports.next().await {
                    let theirs = match report.standing {
                        Standing::Joined(charter) if charter.founding != ours => charter.founding,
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
            survey.is_news = false;
            sleep(self.config.election_timeout).await;
        }
    }
}
