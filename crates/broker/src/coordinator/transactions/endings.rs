//! Ends the transactions whose result is decided: sends their markers, and then completes them.
//!
//! Each marker goes its own way, so a partition that cannot take one holds up only the
//! transactions that it is part of. All of this stops when the shard resigns, and the next
//! coordinator starts it again from the log.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use highwater_metadata::{Image, PartitionState};
use highwater_protocol::batch::{Marker, TransactionResult};
use highwater_protocol::{ErrorCode, NodeId, PartitionId};
use highwater_transactions::{Cause, Ending};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::machine::{Endings, Owed, TransactionEvent, Transactions, shortened};
use super::relay_client::RelayClient;
use super::relayed::{RelayedMarker, RelayedRequest};
use crate::coordinator::markers::MarkerWriter;
use crate::coordinator::shard::CoordinatorShard;
use crate::state::MetadataCache;

const RETRY_PAUSE_MIN: Duration = Duration::from_millis(5);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(1);

type Shard = Arc<CoordinatorShard<Transactions>>;

/// The results that this broker has decided as a coordinator.
#[derive(Default)]
pub(crate) struct EndingCounts {
    pub committed: AtomicU64,
    /// Because their producers asked.
    pub aborted: AtomicU64,
    pub timed_out: AtomicU64,
    /// Aborted by an InitProducerId.
    pub fenced: AtomicU64,
}

pub(super) struct MarkerSender {
    pub me: NodeId,
    pub metadata: Arc<MetadataCache>,
    pub writer: MarkerWriter,
    pub relay: Arc<RelayClient>,
    pub counts: Arc<EndingCounts>,
}

impl MarkerSender {
    pub async fn run(self: Arc<Self>, shard: Shard, mut endings: Endings) {
        let mut under_way = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                Some((ending, owed)) = endings.recv() => {
                    under_way.push(self.end(&shard, ending, owed));
                }
                Some(()) = under_way.next() => {}
                else => return,
            }
        }
    }

    async fn end(&self, shard: &Shard, ending: Ending, owed: Owed) {
        // Until it is committed, the next coordinator may decide otherwise.
        persist(|| shard.committed()).await;
        self.note(&ending);

        let marker = Marker {
            producer_id: ending.producer.id,
            producer_epoch: ending.producer.epoch,
            result: ending.result,
            coordinator_epoch: shard.epoch().0,
        };
        let partitions = ending.partitions.iter();
        let deliveries = partitions.map(|(topic, index)| Delivery {
            sender: self,
            ending: &ending,
            owed: &owed,
            partition: (topic.clone(), index),
            marker,
        });
        let mut deliveries = FuturesUnordered::from_iter(deliveries.map(Delivery::run));
        while deliveries.next().await.is_some() {}

        let event = TransactionEvent::OneId(&ending.id, None);
        persist(|| async {
            let step = Transactions::completing(ending.id.clone());
            shard.step(event, step).await?.outcome
        })
        .await;
    }

    fn note(&self, ending: &Ending) {
        let counts = &self.counts;
        let count = match (ending.cause, ending.result) {
            (Cause::Asked, TransactionResult::Commit) => &counts.committed,
            (Cause::Asked, TransactionResult::Abort) => &counts.aborted,
            (Cause::Fenced, _) => &counts.fenced,
            (Cause::TimedOut, _) => {
                let id = shortened(&ending.id);
                info!("aborting the transaction of {id:?}, which has outlasted its timeout");
                &counts.timed_out
            }
            _ => return,
        };
        count.fetch_add(1, Ordering::Relaxed);
    }
}

/// One marker, for one partition.
struct Delivery<'a> {
    sender: &'a MarkerSender,
    ending: &'a Ending,
    owed: &'a Owed,
    partition: (Arc<str>, i32),
    marker: Marker,
}

impl Delivery<'_> {
    async fn run(self) {
        let mut pause = RETRY_PAUSE_MIN;
        // A partition gets a transaction's records only once the coordinator's own metadata has
        // it. So if it is missing there now, it was deleted.
        while let Some((id, state)) = self.find(&self.sender.metadata.image()) {
            let epoch = state.leader_epoch;
            let attempt = tokio::select! {
                biased;
                attempt = self.attempt(id, &state) => attempt,
                () = self.until(id, |now| now.leader_epoch != epoch) => continue,
            };
            let Err(error) = attempt else { break };
            if error == ErrorCode::InvalidProducerEpoch {
                self.warn_of_later_epoch();
                break;
            }
            self.owed.lock().insert(self.partition.clone(), Some(error));
            let changed = self.until(id, |now| *now != *state);
            if error == ErrorCode::TransactionCoordinatorFenced {
                // A later coordinator is at work, and this one will resign once it hears of it.
                changed.await;
            } else {
                let _ = timeout(pause, changed).await;
            }
            pause = RETRY_PAUSE_MAX.min(pause * 2);
        }
        self.owed.lock().remove(&self.partition);
    }

    fn find(&self, image: &Image) -> Option<(PartitionId, Arc<PartitionState>)> {
        let (topic, index) = (image.topic_named(&self.partition.0)?, self.partition.1);
        let state = topic.partition(index)?.clone();
        let topic = topic.id;
        // A linked topic joins no transaction, so it has only taken a deleted one's name.
        (image.links().topic(topic).is_none()).then_some((PartitionId { topic, index }, state))
    }

    /// Also resolves when the partition is deleted.
    async fn until(&self, id: PartitionId, is_met: impl Fn(&PartitionState) -> bool) {
        let mut images = self.sender.metadata.applied.subscribe();
        let met = images.wait_for(|image| image.partition(id).is_none_or(|state| is_met(state)));
        let _ = met.await;
    }

    async fn attempt(&self, id: PartitionId, state: &PartitionState) -> Result<(), ErrorCode> {
        let (sender, raises_epoch) = (self.sender, self.ending.raises_epoch);
        let leader = state.leader.ok_or(ErrorCode::LeaderNotAvailable)?;
        if leader == sender.me {
            let (topic, index) = &self.partition;
            let written = sender
                .writer
                .write(topic, *index, self.marker, raises_epoch);
            return written.await;
        }
        let request = RelayedMarker::new(id, state.leader_epoch, self.marker, raises_epoch);
        let results = sender
            .relay
            .send(leader, RelayedRequest::Marker(request))
            .await;
        let result = results.and_then(|results| results.into_iter().next());
        result.unwrap_or(Err(ErrorCode::BrokerNotAvailable))
    }

    /// The partition will never take this marker, so waiting would only block the id for ever.
    fn warn_of_later_epoch(&self) {
        let ((topic, index), id) = (&self.partition, shortened(&self.ending.id));
        warn!(
            "{topic}-{index} takes no marker for the transaction of {id:?}, because it has seen a \
             later epoch or transaction of producer {}",
            self.marker.producer_id
        );
    }
}

/// Tries until it succeeds, with growing pauses.
async fn persist<F: Future<Output = Result<(), ErrorCode>>>(attempt: impl Fn() -> F) {
    let mut pause = RETRY_PAUSE_MIN;
    while attempt().await.is_err() {
        sleep(pause).await;
        pause = RETRY_PAUSE_MAX.min(pause * 2);
    }
}
