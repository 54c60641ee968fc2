//! What the console has lately asked the other nodes. However many people watch, each question is
//! asked once in a while, and less often in a large cluster.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use highwater_broker::StatusCollector;
use highwater_broker::console::CoordinatedIds;
use highwater_host::Host;
use highwater_metadata::groups::{GroupListing, GroupStatus, Position};
use highwater_metadata::link::LinkStatus;
use highwater_metadata::moves::{MovesStatus, Usages};
use highwater_metadata::redaction::Viewer;
use highwater_protocol::NodeId;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::shared::Shared;
use super::survey::{Seen, Survey};
use super::volumes::Volumes;
use crate::server::http::Monitors;
use crate::untrusted;

const SURVEY_LIFE_MIN: Duration = Duration::from_millis(500);
const SURVEY_LIFE_MAX: Duration = Duration::from_secs(10);
const LIFE_PER_PARTITION: Duration = Duration::from_micros(200);

/// What is no sign of an outage is kept this much longer than the survey.
const DETAIL_FACTOR: u32 = 2;
const DETAIL_LIFE_MIN: Duration = Duration::from_secs(2);

const WATCHED_GROUPS_MAX: usize = 128;
const GROUPS_AT_ONCE_MAX: usize = 2;
const READS_AT_ONCE_MAX: usize = 4;

pub(super) struct Sources {
    pub monitors: Monitors,
    pub collector: Arc<StatusCollector>,
    pub reading_turns: Semaphore,
    survey: Shared<Survey>,
    volumes: Shared<Volumes>,
    groups: Shared<Groups>,
    /// By id, the longest watched first.
    watched_groups: Mutex<VecDeque<(String, Arc<Shared<GroupListing>>)>>,
    group_turns: Arc<Semaphore>,
    transactions: Shared<BTreeMap<NodeId, CoordinatedIds>>,
    moves: Shared<(Option<MovesStatus>, Usages)>,
    links: Shared<Vec<LinkStatus>>,
}

pub(super) struct Groups {
    pub all: Vec<Group>,
    pub is_partial: bool,
}

/// A group, with its lag summed up for each topic.
pub(super) struct Group {
    /// Stands for its id in a URL, since the id may be too long for one.
    pub name: String,
    /// Without its `topics`.
    pub status: GroupStatus,
    pub lags: Vec<(Arc<str>, Option<i64>)>,
}

impl Group {
    fn new(mut status: GroupStatus) -> Self {
        let lags = std::mem::take(&mut status.topics).into_iter().map(|it| {
            let lag: Option<i64> = it.partitions.iter().map(Position::lag).sum();
            (it.topic, lag)
        });
        Self {
            name: untrusted::name(&status.id),
            lags: lags.collect(),
            status,
        }
    }
}

impl Sources {
    pub fn new(monitors: &Monitors) -> Result<Self> {
        let host = Host::on_current_runtime();
        let collector = match &monitors.broker {
            Some(broker) => broker.status_collector(host),
            None => StatusCollector::of_node(host, &monitors.settings)?,
        };
        Ok(Self {
            monitors: monitors.clone(),
            collector: Arc::new(collector),
            reading_turns: Semaphore::new(READS_AT_ONCE_MAX),
            survey: Shared::default(),
            volumes: Shared::default(),
            groups: Shared::default(),
            watched_groups: Mutex::default(),
            group_turns: Arc::new(Semaphore::new(GROUPS_AT_ONCE_MAX)),
            transactions: Shared::default(),
            moves: Shared::default(),
            links: Shared::default(),
        })
    }

    pub fn survey_life(&self) -> Duration {
        let partitions = self.monitors.image().partition_count();
        (SURVEY_LIFE_MIN + LIFE_PER_PARTITION * partitions as u32).min(SURVEY_LIFE_MAX)
    }

    fn detail_life(&self) -> Duration {
        (self.survey_life() * DETAIL_FACTOR).max(DETAIL_LIFE_MIN)
    }

    fn take_survey(&self, viewer: &Option<Viewer>) -> impl Future<Output = Survey> + use<> {
        let (image, node) = (self.monitors.image(), self.monitors.settings.node_id);
        Survey::take(self.collector.clone(), image, node, viewer.clone())
    }

    pub async fn current_survey(&self, viewer: &Option<Viewer>) -> Result<Arc<Seen>> {
        let take = |_| self.take_survey(viewer);
        let survey = self.survey.current(self.survey_life(), take).await;
        survey.seen_by(viewer.clone()).await
    }

    pub async fn recent_survey(&self, viewer: &Option<Viewer>) -> Result<Arc<Seen>> {
        let take = |_| self.take_survey(viewer);
        let survey = self.survey.recent(self.survey_life(), take).await;
        survey.seen_by(viewer.clone()).await
    }

    pub async fn volumes(&self) -> Arc<Volumes> {
        let (collector, image) = (self.collector.clone(), self.monitors.image());
        let take = |before: Option<Arc<Volumes>>| async move {
            let logs = collector.logs(&image).await;
            Volumes::new(&image, logs, before.as_deref(), highwater_host::now())
        };
        self.volumes.recent(self.detail_life(), take).await
    }

    pub async fn groups(&self) -> Arc<Groups> {
        let (collector, image) = (self.collector.clone(), self.monitors.image());
        let take = |_| async move {
            let listing = collector.groups(&image, None).await;
            Groups {
                all: listing.groups.into_iter().map(Group::new).collect(),
                is_partial: listing.is_partial,
            }
        };
        self.groups.recent(self.detail_life(), take).await
    }

    /// That group alone, with its members and rebalances.
    pub async fn group(&self, id: String) -> Arc<GroupListing> {
        let (collector, image) = (self.collector.clone(), self.monitors.image());
        let (shared, turns) = (self.watch_group(&id), self.group_turns.clone());
        let take = |_| async move {
            let _turn = turns.acquire().await;
            collector.groups(&image, Some(&id)).await
        };
        shared.recent(self.detail_life(), take).await
    }

    fn watch_group(&self, id: &str) -> Arc<Shared<GroupListing>> {
        let mut watched = self.watched_groups.lock();
        if let Some((_, shared)) = watched.iter().find(|(known, _)| known == id) {
            return shared.clone();
        }
        if watched.len() == WATCHED_GROUPS_MAX {
            watched.pop_front();
        }
        let shared = Arc::new(Shared::default());
        watched.push_back((id.to_owned(), shared.clone()));
        shared
    }

    pub async fn transactions(&self) -> Arc<BTreeMap<NodeId, CoordinatedIds>> {
        let (collector, image) = (self.collector.clone(), self.monitors.image());
        let take = |_| async move { collector.open_transactions(&image).await };
        self.transactions.recent(self.detail_life(), take).await
    }

    /// The sizes of replicas are asked for only while some partition is moving.
    pub async fn moves(&self, is_moving: bool) -> Arc<(Option<MovesStatus>, Usages)> {
        let (collector, image) = (self.collector.clone(), self.monitors.image());
        let take = |_| async move {
            match is_moving {
                true => tokio::join!(collector.moves(&image), collector.usages(&image)),
                false => (collector.moves(&image).await, Usages::new()),
            }
        };
        self.moves.recent(self.detail_life(), take).await
    }

    pub async fn links(&self) -> Arc<Vec<LinkStatus>> {
        let (collector, image) = (self.collector.clone(), self.monitors.image());
        let take = |_| async move { collector.links(&image).await };
        self.links.recent(self.detail_life(), take).await
    }
}
