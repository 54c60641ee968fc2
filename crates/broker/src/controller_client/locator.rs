//! Finds out which controllers there are, when the settings and the metadata at hand do not say.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use highwater_metadata::Image;
use highwater_metadata::control::SurveyQuorum;
use highwater_metadata::controllers::{Addresses, FindControllers, Whereabouts};
use highwater_metadata::recovery::are_rivals;
use highwater_protocol::{Endpoint, FoundingId, Hello, NodeId};
use highwater_rpc::{Connection, Connector};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tracing::error;

use crate::state::{BrokerContext, MetadataCache};

const ANSWER_TIMEOUT: Duration = Duration::from_millis(750);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(10);
const SEARCH_PAUSE: Duration = Duration::from_millis(100);

/// How long one of two recovered quorums must be gone before the other counts as the only one.
const RIVAL_SILENCE: Duration = Duration::from_secs(10);

pub(crate) struct Locator {
    broker: Arc<BrokerContext>,
    metadata: Arc<MetadataCache>,
    found: Mutex<Found>,
    wanted: Notify,
}

/// What the controllers said at the last search.
#[derive(Default)]
pub(crate) struct Found {
    /// Those that answered at the bootstrap servers.
    servers: Addresses,
    hearsay: Addresses,
    is_foreign: bool,
    rivals_met_at: Option<Instant>,
}

/// What answered at one address.
struct Answer {
    id: NodeId,
    endpoint: Endpoint,
    founding: Option<FoundingId>,
    whereabouts: Whereabouts,
}

impl Answer {
    fn lineage(&self) -> Option<(FoundingId, &[FoundingId])> {
        Some((self.founding?, &self.whereabouts.ancestors))
    }

    fn descends_from(&self, ours: FoundingId) -> bool {
        self.whereabouts.ancestors.contains(&ours)
    }
}

impl Found {
    /// Asks the bootstrap servers of a node that is in the cluster with founding id `ours`.
    pub async fn at(connector: &Connector, servers: &[Endpoint], ours: Option<FoundingId>) -> Self {
        let mut found = Self::default();
        for answer in ask_around(connector, servers.iter()).await {
            found.note(answer, servers, ours);
        }
        found
    }

    fn note(&mut self, answer: Answer, servers: &[Endpoint], ours: Option<FoundingId>) {
        if ours.zip(answer.founding).is_some_and(|(a, b)| a != b) {
            return;
        }
        if answer.founding.is_some() {
            self.hearsay.extend(answer.whereabouts.controllers);
        }
        if servers.contains(&answer.endpoint) {
            self.servers.insert(answer.id, answer.endpoint);
        }
    }

    /// The controllers that the cluster is to have. An address in the settings outranks the
    /// roster's, so that a cluster can be moved.
    pub fn controllers(&self, image: &Image, voters: &Addresses) -> Addresses {
        let mut controllers = match image.roster() {
            Some(roster) => roster.controllers.clone(),
            None if !voters.is_empty() => voters.clone(),
            None if !self.hearsay.is_empty() => self.hearsay.clone(),
            None => self.servers.clone(),
        };
        self.prefer_configured(&mut controllers, voters);
        controllers
    }

    fn prefer_configured(&self, controllers: &mut Addresses, voters: &Addresses) {
        for (id, endpoint) in controllers {
            if let Some(configured) = voters.get(id).or(self.servers.get(id)) {
                endpoint.clone_from(configured);
            }
        }
    }
}

impl Locator {
    pub fn new(broker: Arc<BrokerContext>, metadata: Arc<MetadataCache>) -> Self {
        Self {
            broker,
            metadata,
            found: Mutex::default(),
            wanted: Notify::new(),
        }
    }

    pub fn controllers(&self) -> Addresses {
        let image = self.metadata.latest();
        (self.found.lock()).controllers(&image, &self.broker.settings.voters)
    }

    /// Those, and any other that may be the active one, since the metadata may be out of date.
    pub fn candidates(&self) -> Addresses {
        let (controllers, found) = (self.controllers(), self.found.lock());
        let mut candidates = found.hearsay.clone();
        found.prefer_configured(&mut candidates, &self.broker.settings.voters);
        candidates.extend(controllers);
        candidates
    }

    /// Whether most controllers are of another cluster than this broker. A recovered cluster expects
    /// that for a while, until its controllers have had the strangers give their logs up.
    pub fn is_foreign(&self) -> bool {
        !self.is_recovered() && self.found.lock().is_foreign
    }

    fn is_recovered(&self) -> bool {
        self.metadata.latest().recovery().is_some()
    }

    pub fn search_soon(&self) {
        self.wanted.notify_one();
    }

    pub async fn run(self: Arc<Self>) {
        loop {
            self.wanted.notified().await;
            self.search().await;
            sleep(SEARCH_PAUSE).await;
        }
    }

    async fn search(&self) {
        let (settings, ours) = (&self.broker.settings, self.broker.founding());
        let servers = settings.bootstrap_servers();
        let mut endpoints = BTreeSet::from_iter(self.candidates().into_values());
        endpoints.extend(settings.voters.values().chain(&servers).cloned());
        let answers = ask_around(&self.broker.controller_connector, endpoints.iter()).await;

        let mut found = Found {
            servers: self.found.lock().servers.clone(),
            ..Found::default()
        };
        if let Some(ours) = ours {
            found.rivals_met_at = self.follow_heir(&answers, ours).await;
            let count = self.controllers().len().max(servers.len());
            found.is_foreign = are_mostly_strangers(&answers, ours, count);
            if found.is_foreign && self.is_recovered() && !self.found.lock().is_foreign {
                error!(
                    "this broker belongs to another cluster than most controllers do, or to another recovery of it; it waits for its own, with founding id {ours}"
                );
            }
        }
        for answer in answers {
            found.note(answer, &servers, ours);
        }

        let mut last = self.found.lock();
        if found.hearsay.is_empty() {
            found.hearsay = std::mem::take(&mut last.hearsay);
        }
        *last = found;
    }

    /// Moves to the quorum that was rebuilt in place of this broker's, if there is one. Two would
    /// divide the brokers between them if each chose one. Returns when it met two, if that was lately.
    async fn follow_heir(&self, answers: &[Answer], ours: FoundingId) -> Option<Instant> {
        let is_heir = |it: &&Answer| it.descends_from(ours) && it.whereabouts.is_leading;
        let heirs = Vec::from_iter(answers.iter().filter(is_heir));
        let lineages = || heirs.iter().filter_map(|heir| heir.lineage());
        let met_at = (self.found.lock().rivals_met_at).filter(|at| at.elapsed() < RIVAL_SILENCE);
        if lineages().any(|one| lineages().any(|other| are_rivals(one, other))) {
            if met_at.is_none() {
                let ids = Vec::from_iter(heirs.iter().map(|heir| heir.id));
                error!(
                    "`highwater recover` was run more than once, and controllers {ids:?} each lead a quorum of their own; this broker joins none until only one is left"
                );
            }
            return Some(Instant::now());
        }
        if met_at.is_none() {
            for heir in heirs {
                self.inherit_from(heir, ours).await;
            }
        }
        met_at
    }

    /// Takes the metadata of a quorum that was rebuilt in place of this broker's, if `heir` is
    /// its active controller.
    async fn inherit_from(&self, heir: &Answer, ours: FoundingId) -> Option<()> {
        if self.metadata.inherited.borrow().is_some() {
            return None;
        }
        let hello = Hello {
            node: Some(heir.id),
            founding: heir.founding,
        };
        let connector = &self.broker.controller_connector;
        let greeted = connector.greet(&heir.endpoint, hello, ANSWER_TIMEOUT).await;
        let (mut connection, _) = greeted.ok()?;
        let call = SurveyQuorum {
            known: Default::default(),
        };
        let (_, snapshot) = connection.call(&call, SNAPSHOT_TIMEOUT).await.ok()?.ok()?;
        let image = Image::restore(&snapshot?).ok()?;
        image.ancestors().contains(&ours).then(|| {
            self.metadata.inherited.send_replace(Some(Arc::new(image)));
        })
    }
}

/// Whether most of `count` controllers are known to be of a cluster that is nothing to `ours`. One
/// that lacks its metadata cannot say what its cluster descends from, and is no proof.
fn are_mostly_strangers(answers: &[Answer], ours: FoundingId, count: usize) -> bool {
    let is_kin = |it: &Answer| {
        it.descends_from(ours) || (it.founding == Some(ours) && it.whereabouts.is_leading)
    };
    let is_stranger = |it: &&Answer| {
        it.founding.is_some_and(|theirs| theirs != ours) && !it.whereabouts.lacks_metadata
    };
    !answers.iter().any(is_kin) && answers.iter().filter(is_stranger).count() > count / 2
}

async fn ask_around(
    connector: &Connector,
    endpoints: impl Iterator<Item = &Endpoint>,
) -> Vec<Answer> {
    let asked: Vec<_> = endpoints.map(|it| ask(connector, it.clone())).collect();
    join_all(asked).await.into_iter().flatten().collect()
}

async fn ask(connector: &Connector, endpoint: Endpoint) -> Option<Answer> {
    let greeted = connector.greet(&endpoint, Hello::default(), ANSWER_TIMEOUT);
    let (connection, identity) = greeted.await.ok()?;
    Some(Answer {
        id: identity.node,
        founding: identity.founding,
        whereabouts: whereabouts(connection).await?,
        endpoint,
    })
}

/// A controller of the first release has nothing to say.
async fn whereabouts(mut connection: Connection) -> Option<Whereabouts> {
    if !connection.may_call::<FindControllers>() {
        return Some(Whereabouts::default());
    }
    connection.call(&FindControllers, ANSWER_TIMEOUT).await.ok()
}
