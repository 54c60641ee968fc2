//! Asks every node how it stands, for the commands and the page that explain the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use highwater_host::Host;
use highwater_metadata::condition::{Condition, Conditions, DescribeCondition};
use highwater_metadata::control::SurveyQuorum;
use highwater_metadata::survey::{ActiveController, ClusterStatus, Inspect, ReplicaReport};
use highwater_metadata::{Broker, Image, Snapshot};
use highwater_protocol::{Endpoint, Hello, Identity, NodeId, TopicId};
use highwater_rpc::Connection;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::node::Node;

/// A node that takes longer counts as not answering.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// A fenced broker is most often gone, and every survey would wait for it.
const FENCED_ANSWER_TIMEOUT: Duration = Duration::from_millis(500);

/// Doubles with each further look at records that are on their way to the followers.
const FIRST_PAUSE: Duration = Duration::from_millis(5);

/// A disk that refuses a write may have a little space left.
const NEARLY_FULL_BYTES: u64 = 16 << 20;

/// Takes surveys from one node, which need not be a broker.
pub struct StatusCollector {
    host: Host,
    voters: BTreeMap<NodeId, Endpoint>,
    /// A broker may be unable to reach its own advertised address.
    local: Option<Arc<Node>>,
}

impl StatusCollector {
    pub fn new(host: Host, voters: BTreeMap<NodeId, Endpoint>) -> Self {
        Self {
            host,
            voters,
            local: None,
        }
    }

    pub(crate) fn on(node: &Arc<Node>, host: Host) -> Self {
        Self {
            local: Some(node.clone()),
            ..Self::new(host, node.settings.voters.clone())
        }
    }

    /// `known` is the latest metadata at hand. Ends within seconds, whoever is silent.
    pub async fn survey(&self, known: &Image, topic: Option<&str>) -> ClusterStatus {
        let asked = self
            .voters
            .iter()
            .map(|(&id, endpoint)| self.ask_controller(known, id, endpoint));
        let (answered, said): (Vec<_>, Vec<_>) = join_all(asked).await.into_iter().unzip();
        let latest = said
            .into_iter()
            .flatten()
            .max_by_key(|(active, _)| active.quorum.term);
        let (active, later) = latest.unzip();
        let later = later
            .flatten()
            .and_then(|later| Image::restore(&later).ok());
        let image = later.as_ref().unwrap_or(known);

        let topics =
            topic.map(|name| BTreeSet::from_iter(image.topic_named(name).map(|topic| topic.id)));
        let unfenced = image.brokers().filter(|broker| !broker.is_fenced());
        let brokers = unfenced.map(|broker| broker.registration.id).collect();
        ClusterStatus {
            replicas: self.inspect(image, brokers, topics).await,
            metadata: image.snapshot(),
            controllers: self.voters.keys().copied().zip(answered).collect(),
            active,
        }
    }

    /// Asks the fenced brokers too, since a disk that hangs gets its broker fenced.
    pub async fn conditions(&self, image: &Image) -> Conditions {
        let ask = |broker: &Broker| {
            let id = broker.registration.id;
            let limit = match broker.is_fenced() {
                true => FENCED_ANSWER_TIMEOUT,
                false => ANSWER_TIMEOUT,
            };
            async move {
                Some((
                    id,
                    timeout(limit, self.ask_condition(image, id)).await.ok()??,
                ))
            }
        };
        let answers = join_all(image.brokers().map(ask)).await;
        answers.into_iter().flatten().collect()
    }

    async fn ask_condition(&self, image: &Image, id: NodeId) -> Option<Condition> {
        if let Some(node) = self.local.clone().filter(|node| node.id == id) {
            return Some(condition(node).await);
        }
        let registration = &image.broker(id)?.registration;
        let endpoint = registration.endpoint(&registration.inter_broker_listener)?;
        let (mut connection, _) = self.greet(image, id, endpoint).await?;
        let call = DescribeCondition::default();
        connection.call(&call, ANSWER_TIMEOUT).await.ok()
    }

    /// Whether it answers at all, and what it says if it is the active one.
    async fn ask_controller(
        &self,
        known: &Image,
        id: NodeId,
        endpoint: &Endpoint,
    ) -> (bool, Option<(ActiveController, Option<Snapshot>)>) {
        let Some((mut connection, _)) = self.greet(known, id, endpoint).await else {
            return (false, None);
        };
        let call = SurveyQuorum {
            known: known.version(),
        };
        (
            true,
            connection
                .call(&call, ANSWER_TIMEOUT)
                .await
                .ok()
                .and_then(Result::ok),
        )
    }

    /// The reports of those of `brokers` that answer.
    pub(crate) async fn inspect(
        &self,
        image: &Image,
        brokers: BTreeSet<NodeId>,
        topics: Option<BTreeSet<TopicId>>,
    ) -> BTreeMap<NodeId, Vec<ReplicaReport>> {
        let call = &Inspect {
            topics,
            version: image.version(),
        };
        let ask = |id: NodeId| async move {
            let reports = timeout(ANSWER_TIMEOUT, self.ask_broker(image, id, call)).await;
            Some((id, reports.ok()??))
        };
        join_all(brokers.into_iter().map(ask))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    async fn ask_broker(
        &self,
        image: &Image,
        id: NodeId,
        call: &Inspect,
    ) -> Option<Vec<ReplicaReport>> {
        if let Some(node) = self.local.clone().filter(|node| node.id == id) {
            return Some(report_replicas(node, call.clone()).await);
        }
        let registration = &image.broker(id)?.registration;
        let endpoint = registration.endpoint(&registration.inter_broker_listener)?;
        let (mut connection, found) = self.greet(image, id, endpoint).await?;
        // What the metadata says of a broker does not hold for its next process.
        if found.incarnation != registration.incarnation {
            return None;
        }
        connection.call(call, ANSWER_TIMEOUT).await.ok()
    }

    async fn greet(
        &self,
        image: &Image,
        id: NodeId,
        endpoint: &Endpoint,
    ) -> Option<(Connection, Identity)> {
        let hello = Hello {
            node: Some(id),
            founding: image.cluster().map(|cluster| cluster.founding),
        };
        Connection::greet(&self.host, endpoint, hello, ANSWER_TIMEOUT)
            .await
            .ok()
    }
}

pub(crate) async fn condition(node: Arc<Node>) -> Condition {
    let mut condition = Condition::default();
    condition.is_disk_hung = node.health.is_disk_hung();
    condition.cannot_write = node.signals.cannot_write();
    condition.http_listener = node.settings.http_listener.clone();
    if condition.is_disk_hung {
        return condition;
    }

    let usable_max = match condition.cannot_write {
        true => NEARLY_FULL_BYTES,
        false => 0,
    };
    let directories = node.directories.clone();
    let full = node.host.blocking(move || {
        let full = directories.iter().filter(|directory| {
            directory
                .space()
                .is_some_and(|(total, usable)| total > 0 && usable <= usable_max)
        });
        full.map(|directory| directory.path().display().to_string())
            .collect()
    });
    condition.full_directories = timeout(ANSWER_TIMEOUT / 2, full).await.ok();
    condition
}

/// Reports each log's end as of now, and gives the records up to there a moment to be
/// committed. So those above a leader's watermark are held back, and not just on their way.
pub(crate) async fn report_replicas(node: Arc<Node>, call: Inspect) -> Vec<ReplicaReport> {
    let deadline = Instant::now() + ANSWER_TIMEOUT / 2;
    let mut applied = node.applied.subscribe();
    let caught_up = applied.wait_for(|image| image.version() >= call.version);
    drop(timeout_at(deadline, caught_up).await);

    let mut reports = snapshot_replicas(&node, call.topics).await;
    let _ = timeout_at(deadline, await_commits(&node, &mut reports)).await;
    reports
}

/// The replicas of `topics`, or else all, as they are at this moment.
pub(crate) async fn snapshot_replicas(
    node: &Arc<Node>,
    topics: Option<BTreeSet<TopicId>>,
) -> Vec<ReplicaReport> {
    node.read_for_monitoring(move |node| {
        let mut partitions = node.all_partitions();
        if let Some(topics) = &topics {
            partitions.retain(|partition| topics.contains(&partition.id.topic));
        }
        partitions
            .iter()
            .filter_map(|partition| partition.report())
            .collect()
    })
    .await
}

/// Keeps the reports up to date until every watermark that can rise has reached its log's end.
async fn await_commits(node: &Arc<Node>, reports: &mut [ReplicaReport]) {
    let image = node.image();
    let can_rise = |report: &ReplicaReport| {
        let id = report.partition;
        let found = image.topic(id.topic).zip(image.partition(id));
        found.is_some_and(|(topic, state)| {
            state.leader == Some(node.id) && state.isr.len() >= image.min_isr(topic, state)
        })
    };
    let mut pending: Vec<_> = reports.iter_mut().collect();
    let mut pause = FIRST_PAUSE;
    loop {
        pending.retain(|report| report.high_watermark < report.log_end && can_rise(report));
        if pending.is_empty() {
            return;
        }
        sleep(pause).await;
        pause *= 2;

        let ids: Vec<_> = pending.iter().map(|report| report.partition).collect();
        let later = node.read_for_monitoring(move |node| {
            let reports = ids.iter().map(|&id| node.partition(id)?.report());
            reports.collect::<Vec<_>>()
        });
        for (report, later) in pending.iter_mut().zip(later.await) {
            let Some(later) = later else { continue };
            let end = report.log_end;
            report.high_watermark = later.high_watermark.min(end);
            report.followers = (later.followers.into_iter())
                .map(|(follower, reached)| (follower, reached.min(end)))
                .collect();
        }
    }
}
