//! Links: topics that follow those of another cluster until they are promoted.
//!
//! Each partition's leader copies its records, and each group coordinator its groups' offsets. The
//! active broker with the lowest id follows the source's topics, settings and ACLs. Whatever has to
//! outlast a broker is in the logs or in the metadata.

mod admin;
mod batches;
mod catalogue;
mod check;
mod choice;
mod errors;
mod fetcher;
mod layout;
mod notes;
mod offsets;
mod promotion;
mod queries;
mod router;
mod source;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_host::Task;
use highwater_metadata::Image;
use highwater_metadata::link::{FollowSource, Link, SourceUpdate};
use highwater_metadata::settings::TopicSettings;
use highwater_protocol::{Refusal, TopicId};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::controller_client::ControllerClient;
use crate::coordinator::Coordinator;
use crate::partition::PartitionTable;
use crate::peer::PeerClient;
use crate::state::{BrokerContext, MetadataCache};
use notes::{Concern, Notes};
use source::Source;

pub use check::check_source;
pub(crate) use offsets::FinishOffsets;
pub use source::is_source_setting;
pub(crate) use status::{InspectLinks, LinkReport, assemble};

/// Between two looks at the source's topics, and between two at its groups.
const ROUND_PAUSE: Duration = Duration::from_secs(2);

/// A large source is asked for no more than one part in so many of the time.
const PAUSE_PER_WORK: u32 = 5;
const ROUND_PAUSE_MAX: Duration = Duration::from_secs(15);

const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(5);

/// A failure that may pass, as a clause for the link's status.
type Trouble = String;

/// This broker's part in all links.
pub(crate) struct Links {
    broker: Arc<BrokerContext>,
    metadata: Arc<MetadataCache>,
    partitions: Arc<PartitionTable>,
    peers: Arc<PeerClient>,
    controller: Arc<ControllerClient>,
    coordinator: Arc<Coordinator>,
    /// Both by the link's id.
    sources: Mutex<BTreeMap<u128, Arc<Source>>>,
    notes: Mutex<BTreeMap<u128, Arc<Notes>>>,
}

/// What the work on one link needs.
#[derive(Clone)]
struct OpenLink {
    links: Arc<Links>,
    link: Arc<Link>,
    source: Arc<Source>,
    notes: Arc<Notes>,
}

impl Links {
    pub fn new(
        peers: Arc<PeerClient>,
        partitions: Arc<PartitionTable>,
        controller: Arc<ControllerClient>,
        coordinator: Arc<Coordinator>,
    ) -> Self {
        Self {
            broker: peers.broker.clone(),
            metadata: peers.metadata.clone(),
            partitions,
            peers,
            controller,
            coordinator,
            sources: Mutex::default(),
            notes: Mutex::default(),
        }
    }

    /// Keeps a task running for each link that is not paused.
    pub async fn run(self: Arc<Self>) {
        let mut images = self.metadata.applied.subscribe();
        let mut running: BTreeMap<u128, (Arc<Link>, Task<()>)> = BTreeMap::new();
        loop {
            let image = images.borrow_and_update().clone();
            let links = image.links();
            running.retain(|_, (link, _)| links.named(&link.name) == Some(&*link));
            for link in links.iter().filter(|link| !link.is_paused) {
                running.entry(link.id).or_insert_with(|| {
                    let following = self.clone().follow(link.clone());
                    (link.clone(), self.broker.host.spawn(following))
                });
            }
            (self.sources.lock()).retain(|id, _| running.contains_key(id));
            (self.notes.lock()).retain(|id, _| links.iter().any(|link| link.id == *id));
            drop(image);
            let _ = images.changed().await;
        }
    }

    async fn follow(self: Arc<Self>, link: Arc<Link>) {
        let open = loop {
            let opened = self.open(&link).await;
            (self.notes_of(&link)).set_problem(Concern::Security, opened.as_ref().err().cloned());
            match opened {
                Ok(open) => break open,
                Err(_) => sleep(ROUND_PAUSE_MAX).await,
            }
        };
        open.notes.throttle.set_rate(link.throttle);
        let catalogue = async {
            loop {
                let began = Instant::now();
                let is_ours = open.is_steward();
                if is_ours {
                    let _ = open.follow_catalogue().await;
                }
                pause_after(began).await;
                if !is_ours {
                    open.notes.forget_catalogue();
                }
            }
        };
        let offsets = async {
            loop {
                let began = Instant::now();
                let followed = open.follow_offsets().await;
                open.notes.set_problem(Concern::Offsets, followed.err());
                pause_after(began).await;
            }
        };
        tokio::join!(biased; open.route_partitions(), catalogue, offsets);
    }

    fn notes_of(&self, link: &Link) -> Arc<Notes> {
        let mut notes = self.notes.lock();
        let new = || Arc::new(Notes::new(link.name.clone()));
        notes.entry(link.id).or_insert_with(new).clone()
    }

    async fn open(self: &Arc<Self>, link: &Arc<Link>) -> Result<OpenLink, Trouble> {
        let known = self.sources.lock().get(&link.id).cloned();
        let source = match known.filter(|source| source.access == link.source) {
            Some(source) => source,
            None => {
                let cluster = Some(link.source_cluster_id.clone());
                let source = Source::open(&self.broker.host, link.source.clone(), cluster).await?;
                let source = Arc::new(source);
                self.sources.lock().insert(link.id, source.clone());
                source
            }
        };
        Ok(OpenLink {
            links: self.clone(),
            link: link.clone(),
            source,
            notes: self.notes_of(link),
        })
    }
}

impl OpenLink {
    fn image(&self) -> Arc<Image> {
        self.links.metadata.image()
    }

    /// The source's `delete.retention.ms`, if it compacts the topic. The copy's may have been changed.
    fn tombstone_time_ms(&self, topic: TopicId) -> Option<i64> {
        let (image, node) = (self.image(), &self.links.broker.settings.explicit);
        let source = &image.links().topic(topic)?.configs;
        let settings = TopicSettings::resolve(source, image.configs(), node);
        settings.compacts.then_some(settings.tombstone_retention_ms)
    }

    /// Two brokers may both think so for a while, which only doubles the work.
    fn is_steward(&self) -> bool {
        let image = self.image();
        let first = image.brokers().find(|broker| broker.is_active());
        first.is_some_and(|first| first.registration.id == self.links.broker.id)
    }

    /// Returns a result for each update, once this broker's metadata shows them.
    async fn tell_controller(
        &self,
        updates: Vec<SourceUpdate>,
    ) -> Result<Vec<Result<(), Refusal>>, Trouble> {
        if updates.is_empty() {
            return Ok(Vec::new());
        }
        let call = FollowSource {
            link: self.link.name.clone(),
            link_id: self.link.id,
            updates,
        };
        let deadline = Instant::now() + CONTROLLER_TIMEOUT;
        match self.links.controller.link.ask(&call, deadline).await {
            Ok(decided)
                if self
                    .links
                    .metadata
                    .wait_for_applied(decided.version, deadline)
                    .await =>
            {
                Ok(decided.results)
            }
            _ => Err("no controller of this cluster has answered in time".to_owned()),
        }
    }
}

async fn pause_after(began: Instant) {
    sleep((began.elapsed() * PAUSE_PER_WORK).clamp(ROUND_PAUSE, ROUND_PAUSE_MAX)).await;
}
