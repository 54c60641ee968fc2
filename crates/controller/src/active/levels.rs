//! Asks the other voters which feature levels they support.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use highwater_host::now;
use highwater_metadata::FeatureLevel;
use highwater_metadata::settings::keys;
use highwater_metadata::upgrade::VoterLevels;
use highwater_protocol::{Hello, Levels, NodeId, TooOld};
use tokio::time::sleep;
use tracing::warn;

use super::state::ControllerState;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a founding waits for a voter that has fallen silent, and how often it asks.
const FOUNDING_PATIENCE: Duration = Duration::from_secs(5);
const FOUNDING_PAUSE: Duration = Duration::from_millis(100);

const WATCH_INTERVAL: Duration = Duration::from_secs(5);

impl ControllerState {
    pub fn levels(&self) -> Levels {
        Levels::of_this_release(self.image().feature_level())
    }

    /// Each voter's own word of this moment, since a node can be rolled back at any time.
    pub async fn voter_levels(&self) -> VoterLevels {
        let answers = self.ask_voters().await.into_iter();
        let newest = answers.map(|(id, levels)| (id, levels.map(|levels| levels.newest)));
        newest.collect()
    }

    async fn ask_voters(&self) -> Vec<(NodeId, Option<Levels>)> {
        let ask = async |id| (id, self.ask_voter(id).await);
        join_all(self.quorum.controller_ids().into_iter().map(ask)).await
    }

    async fn ask_voter(&self, id: NodeId) -> Option<Levels> {
        if id == self.id {
            return Some(self.levels());
        }
        let endpoint = self.quorum.address_of(id)?;
        let hello = Hello {
            node: Some(id),
            founding: self.quorum.founding(),
        };
        let greeting = self
            .quorum
            .connector()
            .greet(&endpoint, hello, ANSWER_TIMEOUT);
        greeting.await.ok()?.0.peer_levels()
    }

    /// The highest level that every voter supports, unless the settings ask for a lower one.
    pub(super) async fn founding_level(&self) -> FeatureLevel {
        let configured = keys::INITIAL_FEATURE_LEVEL.find(&self.file);
        let configured = configured.and_then(|level| level.parse().ok());
        let mut level = configured.map_or(FeatureLevel::NEWEST, FeatureLevel);
        let mut unheard = self.quorum.controller_ids();
        let deadline = now() + FOUNDING_PATIENCE;
        loop {
            let voters = self.voter_levels().await;
            level = voters.values().flatten().copied().fold(level, Ord::min);
            unheard.retain(|id| voters.get(id).is_some_and(Option::is_none));
            if unheard.is_empty() || level == FeatureLevel::FIRST {
                return level;
            }
            if now() >= deadline {
                warn!(
                    "controllers {unheard:?} did not say which feature levels they support, so the cluster starts at level 0; raise it with `highwater upgrade`"
                );
                return FeatureLevel::FIRST;
            }
            sleep(FOUNDING_PAUSE).await;
        }
    }

    /// Notes the voters that are too old for the cluster, and returns if this one is.
    ///
    /// Such a voter cannot decode the metadata that would tell it so. It has to ask.
    pub async fn watch_levels(self: Arc<Self>) -> TooOld {
        loop {
            let answers = self.ask_voters().await.into_iter();
            let answers: Vec<_> = answers
                .filter_map(|(id, levels)| Some((id, levels?)))
                .collect();
            let known = answers.iter().map(|(_, levels)| levels.cluster);
            let level = known.max().unwrap_or_default();
            if let Err(too_old) = level.check_supported() {
                return too_old;
            }
            for (id, Levels { newest, .. }) in answers {
                if newest >= level {
                    self.too_old.lock().remove(&id);
                } else if self.too_old.lock().insert(id) {
                    warn!(
                        "controller {id} cannot follow the metadata: the cluster is at feature level {level}, and its release supports no level above {newest}; run a newer release of Highwater on it"
                    );
                }
            }
            sleep(WATCH_INTERVAL).await;
        }
    }
}
