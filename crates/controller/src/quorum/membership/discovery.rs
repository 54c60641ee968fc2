//! How a controller finds its peers, and finds out that it does not belong among them.

use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt};
use highwater_metadata::controllers::{FindControllers, Whereabouts};
use highwater_metadata::recovery::are_rivals;
use highwater_protocol::{Endpoint, FoundingId, Hello, NodeId};
use tokio::time::sleep;

use crate::quorum::QuorumError;
use crate::quorum::node::{Joined, QuorumNode};
use crate::quorum::transport::calls::{BootstrapState, Discover, DiscoverReply};

impl QuorumNode {
    pub(crate) fn whereabouts(&self) -> Whereabouts {
        let image = self.published.borrow().image.clone();
        let is_founder = (self.joined.get())
            .is_some_and(|it| it.bootstrap_record.initial_voters.contains(&self.member));
        Whereabouts {
            ancestors: image.ancestors().to_vec(),
            is_leading: self.has_lease(),
            controllers: self.controller_addresses(),
            lacks_metadata: image.cluster().is_none() && !is_founder,
        }
    }

    /// Finds out who answers at each bootstrap server.
    pub(crate) async fn identify_servers(&self) {
        let servers = self.config.bootstrap_servers.iter();
        join_all(servers.map(|endpoint| self.identify_server(endpoint))).await;
    }

    async fn identify_server(&self, endpoint: &Endpoint) {
        let hello = Hello {
            node: None,
            founding: self.founding(),
        };
        let limit = self.config.election_timeout;
        let Ok((_, found)) = self.network.connector.greet(endpoint, hello, limit).await else {
            return;
        };
        // Another process with this node's id is neither a peer nor this node.
        if found.node != self.config.node || found.incarnation == self.config.incarnation {
            (self.network.addresses).note_server(endpoint.clone(), found.node);
        }
    }

    /// Absent if the peer does not answer, or has left the cluster with that founding id. One of the
    /// first release has nothing to say.
    pub(crate) async fn ask_whereabouts(
        &self,
        node: NodeId,
        founding: FoundingId,
    ) -> Option<Whereabouts> {
        let (endpoint, limit) = (
            self.network.addresses.of(node)?,
            self.config.election_timeout,
        );
        let greeted = (self.network.connector).greet(&endpoint, Hello::default(), limit);
        let (mut connection, found) = greeted.await.ok()?;
        if (found.node, found.founding) != (node, Some(founding)) {
            return None;
        }
        if !connection.may_call::<FindControllers>() {
            return Some(Whereabouts::default());
        }
        connection.call(&FindControllers, limit).await.ok()
    }

    /// The reports of the peers that answer, as they arrive.
    pub(crate) fn discover(&self, discover: Discover) -> impl Stream<Item = DiscoverReply> + Unpin {
        let ask = move |node| async move {
            let limit = self.config.election_timeout;
            let report = self.network.call(node, &mut None, &discover, limit).await;
            report.ok().filter(|report| report.member.node == node)
        };
        let peers = self.network.addresses.peers().into_iter();
        let asked: FuturesUnordered<_> = peers.map(ask).collect();
        asked.filter_map(std::future::ready)
    }

    /// Keeps the peers' addresses known. Returns once a majority of the voters belong to another
    /// cluster, or a peer belongs to a quorum that has replaced this one.
    pub(crate) async fn find_self_astray(&self, joined: &Joined) -> QuorumError {
        let mut discover = Discover {
            may_found: false,
            is_news: true,
        };
        loop {
            let known = self.network.addresses.all();
            let lacks_an_address = (self.controller_ids().iter()).any(|id| !known.contains_key(id));
            if discover.is_news || lacks_an_address || !self.is_in_touch() {
                self.identify_servers().await;
                let ours = joined.bootstrap_record.founding;
                if let Err(astray) = self.check_peers(ours, discover, lacks_an_address).await {
                    return astray;
                }
            } else if self.network.addresses.has_unknown_server() {
                // It may be a controller that has moved away from its address in the roster.
                self.identify_servers().await;
            }
            discover.is_news = false;
            sleep(self.config.election_timeout).await;
        }
    }

    async fn check_peers(
        &self,
        ours: FoundingId,
        discover: Discover,
        lacks_an_address: bool,
    ) -> Result<(), QuorumError> {
        let reports: Vec<_> = self.discover(discover).collect().await;
        let (ids, mut strangers) = (self.controller_ids(), Vec::new());
        for report in reports {
            let BootstrapState::Joined(theirs) = report.bootstrap_state else {
                continue;
            };
            let (node, theirs) = (report.member.node, theirs.founding);
            if theirs == ours && !lacks_an_address {
                continue;
            }
            let Some(whereabouts) = self.ask_whereabouts(node, theirs).await else {
                continue;
            };
            if theirs == ours {
                self.network.addresses.note_hearsay(whereabouts.controllers);
            } else if whereabouts.ancestors.contains(&ours) {
                return Err(self.superseded(theirs));
            } else if ids.contains(&node) && !whereabouts.lacks_metadata {
                strangers.push(theirs);
            }
        }

        // A recovered quorum expects strangers, and invites them to give their logs up.
        let is_recovered = self.published.borrow().image.recovery().is_some();
        match strangers.last() {
            Some(&theirs) if strangers.len() > ids.len() / 2 && !is_recovered => {
                Err(QuorumError::OtherCluster {
                    directory: self.config.directory.clone(),
                    ours,
                    theirs,
                })
            }
            _ => Ok(()),
        }
    }

    /// Fails at the first start after a recovery if the old quorum has come back meanwhile. The
    /// recovered metadata may be far behind by then, and must not take its place. It also fails if
    /// another controller was recovered too, and has started.
    pub(crate) async fn check_recovery_is_needed(
        &self,
        ours: FoundingId,
    ) -> Result<(), QuorumError> {
        let ancestors = {
            let contents = self.store.contents();
            let unused = contents
                .snapshot
                .as_ref()
                .filter(|_| contents.vote.is_none());
            unused.map_or_else(Vec::new, |it| it.snapshot.ancestors().to_vec())
        };
        if ancestors.is_empty() {
            return Ok(());
        }
        let mut reports = self.discover(Discover {
            may_found: false,
            is_news: false,
        });
        while let Some(report) = reports.next().await {
            let theirs = match report.bootstrap_state {
                BootstrapState::Joined(theirs) if report.has_lease => theirs.founding,
                _ => continue,
            };
            let (directory, leader) = (self.config.directory.clone(), report.member.node);
            if ancestors.contains(&theirs) {
                return Err(QuorumError::Needless { directory, leader });
            }
            if let Some(found) = self.ask_whereabouts(leader, theirs).await
                && are_rivals((ours, &ancestors), (theirs, &found.ancestors))
            {
                return Err(QuorumError::RecoveredTwice { directory, leader });
            }
        }
        Ok(())
    }

    pub(crate) fn superseded(&self, by: FoundingId) -> QuorumError {
        QuorumError::Superseded {
            directory: self.config.directory.clone(),
            by,
        }
    }
}
