//! The follower's end of Fetch: one task and one connection, for some or all of a leader's partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use highwater_host::Task;
use highwater_metadata::Image;
use highwater_metadata::settings::keys;
use highwater_protocol::messages::FetchRequest;
use highwater_protocol::messages::fetch_request::{
    FetchPartition, FetchTopic, ForgottenTopic, ReplicaState,
};
use highwater_protocol::messages::fetch_response::PartitionData;
use highwater_protocol::{
    BrokerEpoch, EpochEnd, ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, TopicId, WireError,
};
use highwater_rpc::RpcError;
use highwater_storage::CopyError;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep};
use tracing::{debug, error, warn};

use super::FetcherContext;
use super::truncation::DivergedLog;
use crate::partition::{Partition, Position};
use crate::state::ThrottledBy;

const FETCH_VERSION: i16 = 17;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// How soon a follower looks whether its new start is on disk, to tell the leader.
const SAVED_START_PAUSE: Duration = Duration::from_millis(20);

/// How soon a new replica looks whether its disk still hangs.
const HUNG_DISK_PAUSE: Duration = Duration::from_millis(500);

/// Failures this many in a row outlast any failover, and are worth a warning.
const FAILURES_TO_WARN: u32 = 8;

/// Short at first, as a leader learns of its election within moments of its followers.
fn backoff(failures: u32) -> Duration {
    Duration::from_millis(4 << failures.min(7))
}

/// The partitions to fetch from one leader, each with the epoch in which it leads.
pub(super) type Assignment = BTreeMap<PartitionId, LeaderEpoch>;

/// Fetches `assignment` from `leader` until the task is dropped.
pub(super) fn start(
    context: Arc<FetcherContext>,
    leader: NodeId,
    broker_epoch: BrokerEpoch,
    assignment: Assignment,
) -> Task<()> {
    context.broker.host.clone().spawn(async move {
        let mut failures = 0;
        loop {
            let mut fetcher = Fetcher::new(&context, leader, broker_epoch, &assignment);
            let Err(error) = fetcher.run().await;
            if fetcher.has_fetched && matches!(error, RpcError::Closed | RpcError::Io(_)) {
                context.broker.suspects.lost(leader);
            }
            failures = if fetcher.has_fetched { 0 } else { failures + 1 };
            if failures == FAILURES_TO_WARN {
                warn!("cannot fetch from broker {leader}: {error}");
            }
            sleep(backoff(failures)).await;
        }
    })
}

/// Whether a reassignment is adding the broker to a partition that has its minimum ISR without it.
fn is_spare_addition(image: &Image, id: PartitionId, broker: NodeId) -> bool {
    let found = image.topic(id.topic).zip(image.partition(id));
    found.is_some_and(|(topic, state)| {
        state.adding.contains(&broker)
            && !state.isr.contains(&broker)
            && state.isr.len() >= image.min_isr(topic, state)
    })
}

struct Followed {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    /// What the leader's session holds for it.
    asked: Option<Position>,
    throttled_by: Option<ThrottledBy>,
    failures: u32,
}

/// The state of one connection.
struct Fetcher<'a> {
    context: &'a FetcherContext,
    leader: NodeId,
    /// The next request, less its partitions.
    template: FetchRequest,
    partition_bytes_max: usize,
    followed: BTreeMap<PartitionId, Followed>,
    /// Those whose position the leader has not heard.
    moved: BTreeSet<PartitionId>,
    /// Those that failed, by when to try again.
    delayed: BTreeSet<(Instant, PartitionId)>,
    /// Those to take out of the leader's session.
    forgotten: BTreeSet<PartitionId>,
    has_fetched: bool,
    /// Whether the leader was last told that the disk takes no records.
    is_disk_full: bool,
}

impl<'a> Fetcher<'a> {
    fn new(
        context: &'a FetcherContext,
        leader: NodeId,
        broker_epoch: BrokerEpoch,
        assignment: &Assignment,
    ) -> Self {
        let wire = |value: u128| i32::try_from(value).unwrap_or(i32::MAX);
        let me = ReplicaState::default()
            .with_replica_id(context.broker.id.0.into())
            .with_replica_epoch(broker_epoch.0);
        let template = FetchRequest::default()
            .with_replica_state(me)
            .with_session_epoch(0)
            .with_min_bytes(1)
            .with_max_wait_ms(wire(
                context
                    .broker
                    .settings
                    .get(&keys::REPLICA_FETCH_WAIT)
                    .as_millis(),
            ))
            .with_max_bytes(wire(
                context
                    .broker
                    .settings
                    .get(&keys::REPLICA_FETCH_RESPONSE_BYTES) as u128,
            ));
        let follow = |(&id, &epoch)| {
            let partition = context.partitions.get(id)?;
            Some((
                id,
                Followed {
                    partition,
                    epoch,
                    asked: None,
                    throttled_by: None,
                    failures: 0,
                },
            ))
        };
        let followed: BTreeMap<_, _> = assignment.iter().filter_map(follow).collect();
        Self {
            context,
            leader,
            template,
            partition_bytes_max: context.broker.settings.get(&keys::REPLICA_FETCH_BYTES),
            moved: followed.keys().copied().collect(),
            followed,
            delayed: BTreeSet::new(),
            forgotten: BTreeSet::new(),
            has_fetched: false,
            is_disk_full: false,
        }
    }

    async fn run(&mut self) -> Result<std::convert::Infallible, RpcError> {
        let mut connection = self
            .context
            .peers
            .connect(self.leader, CONNECT_TIMEOUT)
            .await?;
        let limit = self
            .context
            .broker
            .settings
            .get(&keys::REPLICA_SOCKET_TIMEOUT)
            + self.context.broker.settings.get(&keys::REPLICA_FETCH_WAIT);
        loop {
            self.resume_delayed();
            self.follow_disk();
            self.sync_moved().await;
            let request = self.next_request();
            if request.session_epoch == 0 && request.topics.is_empty() {
                sleep(Duration::from_millis(request.max_wait_ms as u64).max(backoff(0))).await;
                continue;
            }
            let response = connection.request(&request, FETCH_VERSION, limit).await?;
            if let Some(error) = ErrorCode::try_from_code(response.error_code) {
                return Err(WireError::new(error).into());
            }
            self.has_fetched = true;
            self.template.session_id = response.session_id;
            self.template.session_epoch = match response.session_id {
                0 => 0,
                _ => request.session_epoch.checked_add(1).unwrap_or(1),
            };

            let mut answers = response.responses.iter().flat_map(|it| &it.partitions);
            if answers.any(|data| data.records.as_ref().is_some_and(|it| !it.is_empty())) {
                self.context.broker.signals.exchanges.record(self.leader);
            }

            let mut diverged = Vec::new();
            for topic in response.responses {
                for data in topic.partitions {
                    let id = PartitionId {
                        topic: TopicId(topic.topic_id),
                        index: data.partition_index,
                    };
                    diverged.extend(self.process_partition(id, &data));
                    consume_budget().await;
                }
            }
            for diverged in diverged {
                let id = diverged.partition.id;
                if diverged
                    .truncate(self.context, &mut connection, limit)
                    .await?
                {
                    self.moved.insert(id);
                } else {
                    self.delay(id);
                }
            }
        }
    }

    /// Under `flush.messages=1` a fetch offset is a promise that all before it is synced.
    async fn sync_moved(&self) {
        let moved = self.moved.iter().filter_map(|id| self.followed.get(id));
        let due = moved
            .map(|followed| &followed.partition)
            .filter(|partition| partition.syncs_each_write());
        self.context
            .flusher
            .sync_copied(due.cloned().collect())
            .await;
    }

    /// Ends the delay of those whose time has come.
    fn resume_delayed(&mut self) {
        let now = Instant::now();
        while let Some(&(_, id)) = self.delayed.first().filter(|(until, _)| *until <= now) {
            self.delayed.pop_first();
            self.forgotten.remove(&id);
            self.moved.insert(id);
        }
    }

    /// A full disk asks for no bytes, which gets it the leader's start and no place in the ISR.
    fn follow_disk(&mut self) {
        let is_disk_full = self.context.broker.signals.cannot_write();
        if std::mem::replace(&mut self.is_disk_full, is_disk_full) != is_disk_full {
            self.forgotten.clear();
            self.moved.extend(self.followed.keys());
        }
    }

    fn next_request(&mut self) -> FetchRequest {
        let mut request = self.template.clone();
        let (image, throttles) = (self.context.metadata.image(), &self.context.quotas.follower);
        let allowances = throttles.allowances(&image);
        // A disk that hangs may keep the latest metadata from being applied.
        let latest_if_hung = (self.context.health.is_disk_hung())
            .then(|| self.context.metadata.received.borrow().clone());
        for id in std::mem::take(&mut self.moved) {
            // By catching up, it would take the place of a replica whose disk works.
            if let Some(latest) = &latest_if_hung
                && is_spare_addition(latest, id, self.context.broker.id)
            {
                self.delay_until(id, Instant::now() + HUNG_DISK_PAUSE);
                continue;
            }
            let Some(followed) = self.followed.get_mut(&id) else {
                continue;
            };
            let (by, allowance) = followed.partition.allowance(&image, allowances).unzip();
            followed.throttled_by = by;
            if let (Some(by), Some(0)) = (by, allowance) {
                self.delay_until(id, throttles.of(by).retry_at());
                continue;
            }
            let room = if self.is_disk_full {
                Some(0)
            } else {
                allowance
            };
            let bytes_max = self.partition_bytes_max.min(room.unwrap_or(usize::MAX));
            followed.asked = followed.partition.position(followed.epoch);
            let Some(position) = followed.asked else {
                self.delay(id);
                continue;
            };
            if position.is_start_unsaved {
                self.delayed
                    .insert((Instant::now() + SAVED_START_PAUSE, id));
            }
            let asked = FetchPartition::default()
                .with_partition(id.index)
                .with_current_leader_epoch(position.leader_epoch.0)
                .with_fetch_offset(position.log_end.0)
                .with_last_fetched_epoch(LeaderEpoch::to_wire(position.last_epoch))
                .with_log_start_offset(position.log_start.0)
                .with_partition_max_bytes(i32::try_from(bytes_max).unwrap_or(i32::MAX));
            match request.topics.last_mut() {
                Some(topic) if topic.topic_id == id.topic.0 => topic.partitions.push(asked),
                _ => request.topics.push(
                    FetchTopic::default()
                        .with_topic_id(id.topic.0)
                        .with_partitions(vec![asked]),
                ),
            }
        }
        let forget = |id: PartitionId| {
            ForgottenTopic::default()
                .with_topic_id(id.topic.0)
                .with_partitions(vec![id.index])
        };
        request.forgotten_topics_data = std::mem::take(&mut self.forgotten)
            .into_iter()
            .map(forget)
            .collect();
        if let Some((until, _)) = self.delayed.first() {
            request.max_wait_ms = request
                .max_wait_ms
                .min(until.saturating_duration_since(Instant::now()).as_millis() as i32 + 1);
        }
        request
    }

    /// Applies one partition's response. Returns the log if it does not fit the leader's.
    fn process_partition(&mut self, id: PartitionId, data: &PartitionData) -> Option<DivergedLog> {
        let followed = self.followed.get_mut(&id)?;
        let (partition, asked, leader) = (&followed.partition, followed.asked?, self.leader);

        let diverged = |diverging| DivergedLog {
            partition: partition.clone(),
            asked,
            diverging,
        };
        if data.error_code == ErrorCode::OffsetOutOfRange.code() {
            return Some(diverged(None));
        } else if let Some(code) = ErrorCode::try_from_code(data.error_code) {
            if followed.failures == FAILURES_TO_WARN {
                warn!("{partition}: broker {leader} keeps answering fetches with {code}");
            } else {
                debug!("{partition}: broker {leader} answered a fetch with {code}");
            }
        } else if let Some(epoch) = LeaderEpoch::from_wire(data.diverging_epoch.epoch) {
            // The watermark beside it may lie in the part that is about to be cut.
            let end = Offset(data.diverging_epoch.end_offset);
            return Some(diverged(Some(EpochEnd { epoch, end })));
        } else {
            let records = data.records.as_deref().unwrap_or_default();
            if let Some(by) = followed.throttled_by {
                self.context.quotas.follower.of(by).charge(records.len());
            }
            let (watermark, start) = (Offset(data.high_watermark), Offset(data.log_start_offset));
            match partition.copy(asked, records, watermark, start) {
                Ok(position) => {
                    followed.failures = 0;
                    if position != Some(asked) {
                        self.moved.insert(id);
                    }
                    return None;
                }
                Err(CopyError::Storage(error)) => self.context.broker.signals.write_failed(error),
                Err(error) => error!("{partition}: refusing what broker {leader} sent: {error}"),
            }
        }
        self.delay(id);
        None
    }

    /// Leaves out a partition that has failed, for longer each time.
    fn delay(&mut self, id: PartitionId) {
        if let Some(followed) = self.followed.get_mut(&id) {
            let until = Instant::now() + backoff(followed.failures);
            followed.failures = followed.failures.saturating_add(1);
            self.delay_until(id, until);
        }
    }

    fn delay_until(&mut self, id: PartitionId, until: Instant) {
        self.followed
            .entry(id)
            .and_modify(|followed| followed.asked = None);
        self.forgotten.insert(id);
        self.delayed.insert((until, id));
    }
}
