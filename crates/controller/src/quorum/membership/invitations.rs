//! How the quorum reaches a controller that its roster lists, and that does not take part.
//!
//! Such a controller may be new, wiped, or left over from before a recovery. Its settings may
//! be from before the roster changed, and would then have it found a cluster of its own.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use highwater_host::now;
use highwater_metadata::Image;
use highwater_metadata::controllers::Roster;
use highwater_metadata::recovery::are_rivals;
use highwater_protocol::{DirectoryId, FoundingId, NodeId};
use tokio::time::sleep;
use tracing::{error, info, warn};

use crate::quorum::node::{Joined, QuorumNode, leads, silence};
use crate::quorum::transport::calls::Invite;
use crate::quorum::transport::network::Sightings;
use crate::quorum::types::ReplicaKey;

const RIVAL_WARNING_INTERVAL: Duration = Duration::from_secs(60);

impl QuorumNode {
    pub(crate) async fn invite_the_absent(&self, joined: &Joined) -> Infallible {
        let mut published = self.published.subscribe();
        // The sender lives as long as this node.
        drop(published.wait_for(|it| it.image.roster().is_some()).await);
        let founders = joined.bootstrap_record.voter_ids();
        loop {
            let image = published.borrow().image.clone();
            let absent = image.roster().map(|roster| self.absent(joined, roster));
            let absent = absent.unwrap_or_default();
            let invite = |&to: &NodeId| {
                self.invite(Invite {
                    to,
                    founding: joined.bootstrap_record.founding,
                    ancestors: image.ancestors().to_vec(),
                    controllers: self.controller_addresses(),
                })
            };
            join_all(absent.iter().map(invite)).await;

            // One that founded the cluster alone waits only briefly before it does so again.
            let is_urgent = matches!(founders[..], [only] if absent.contains(&only));
            sleep(match is_urgent {
                true => self.config.short_pause(),
                false => self.config.heartbeat_interval(),
            })
            .await;
        }
    }

    /// Only a leader can tell. Without one, any controller may be absent.
    fn absent(&self, joined: &Joined, roster: &Roster) -> Vec<NodeId> {
        let metrics = joined.metrics();
        let is_listed = roster.controllers.contains_key(&self.config.node);
        if !is_listed || (!leads(&metrics) && self.is_in_touch()) {
            return Vec::new();
        }
        let mut absent = Vec::from_iter(roster.controllers.keys().copied());
        absent.retain(|&id| id != self.config.node);
        for (&member, _) in metrics.membership_config.membership().nodes() {
            let age = silence(&metrics, member);
            if age.is_some_and(|age| age < self.config.heartbeat_interval() * 2) {
                absent.retain(|&id| id != member.node);
            }
        }
        absent
    }

    async fn invite(&self, invite: Invite) {
        let (node, limit) = (invite.to, self.config.election_timeout);
        if let Ok(Some(found)) = self.network.call(node, &mut None, &invite, limit).await
            && found.node == node
        {
            let note = |seen: &mut Sightings| seen.insert(node, found) != Some(found);
            self.network.sightings.send_if_modified(note);
        }
    }

    /// Returns this member, if it belongs to the cluster that invites it.
    pub(crate) fn answer_invite(&self, invite: Invite) -> Option<ReplicaKey> {
        if invite.to != self.config.node {
            return None;
        }
        let ours = self.founding();
        if ours.is_none_or(|ours| ours == invite.founding) {
            self.network.addresses.note_hearsay(invite.controllers);
        }
        let Some(ours) = ours else {
            self.enrolment.claim();
            return None;
        };
        if ours == invite.founding {
            return Some(self.member);
        }

        let image = self.published.borrow().image.clone();
        let is_recovered = !invite.ancestors.is_empty();
        let is_mistake = is_founded_by_mistake(&image, self.controller_ids().len(), is_recovered);
        if invite.ancestors.contains(&ours) || (is_mistake && self.is_in_touch()) {
            self.failure.report(self.superseded(invite.founding));
        } else if are_rivals(
            (ours, image.ancestors()),
            (invite.founding, &invite.ancestors),
        ) {
            self.warn_of_rival(ours, invite.founding);
        }
        None
    }

    /// Neither quorum gives way, since brokers may have taken writes under each.
    fn warn_of_rival(&self, ours: FoundingId, theirs: FoundingId) {
        let mut last = self.last_rival_warning.lock();
        if last.is_none_or(|at| now() - at >= RIVAL_WARNING_INTERVAL) {
            *last = Some(now());
            error!(
                "`highwater recover` has made two quorums of this cluster, this one with founding id {ours} and another with {theirs}; keep the one that brokers have joined, or else the one with the later metadata; stop every controller of the other, and empty their __cluster_metadata directories"
            );
        }
    }

    /// Waits until this controller is not one of the cluster's. It then says how to add it, and
    /// leaves its directory id where Kafka's tool looks for that.
    pub(crate) async fn offer_to_join(&self) {
        let (mut published, node) = (self.published.subscribe(), self.config.node);
        while self.controller_ids().contains(&node) {
            // The sender lives as long as this node.
            let _ = published.changed().await;
        }
        info!(
            "this controller is not one of the cluster's, as far as it knows; `highwater controllers add` makes it one"
        );

        let path = self.config.directory.with_file_name("meta.properties");
        let (header, id) = (DirectoryId::PROPERTIES_HEADER, self.member.directory);
        let content = format!("{header}\nversion=0\nbroker.id={node}\ndirectory.id={id}\n");
        let (host, target) = (&self.network.host, path.clone());
        let disk = host.disk().clone();
        let writing = host.blocking(move || disk.replace(&target, content.as_bytes()));
        if let Err(error) = writing.await {
            warn!("cannot write {path:?}, which kafka-metadata-quorum reads: {error}");
        }
    }
}

/// Wiped controllers that are started found a cluster, which the brokers then refuse. Several can
/// do so only once their quorum is lost, so they give way only to one that has been recovered.
fn is_founded_by_mistake(image: &Image, founders: usize, inviter_is_recovered: bool) -> bool {
    let is_unused = image.cluster().is_some()
        && image.brokers().next().is_none()
        && image.topics().next().is_none()
        && image.acls().iter().next().is_none()
        && image.scram_users().iter().next().is_none()
        && image.roster().is_none();
    is_unused && (founders == 1 || inviter_is_recovered)
}

#[cfg(test)]
mod tests {
    use highwater_metadata::controllers::QuorumRecord;
    use highwater_metadata::{Change, Cluster, Extension, Record};

    use super::*;

    #[test]
    fn only_a_cluster_that_nobody_has_touched_gives_way() {
        let after = |image: &Image, record| {
            let (base, records) = (image.version(), vec![record]);
            image.apply(&Change { base, records }).unwrap()
        };
        let (id, founding) = ("new".into(), FoundingId::from_random(2));
        let empty = after(&Image::default(), Record::Founded(Cluster { id, founding }));
        assert!(is_founded_by_mistake(&empty, 1, false));
        assert!(is_founded_by_mistake(&empty, 3, true));
        assert!(!is_founded_by_mistake(&empty, 3, false));

        let roster = Extension::Quorum(QuorumRecord::Roster(Roster::default()));
        let changed = after(&empty, Record::Extension(roster));
        assert!(!is_founded_by_mistake(&changed, 1, true));
    }
}
