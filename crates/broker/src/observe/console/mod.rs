//! What the console asks brokers, beside the cluster's status.
//!
//! These are calls between nodes, so a broker answers them in full. The node that serves the
//! console decides what each viewer is shown.

mod logs;
mod records;
mod scan;
mod sieve;
#[cfg(test)]
mod tests;
mod traffic;
mod transactions;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use highwater_metadata::Image;
use highwater_protocol::{Call, NodeId};
use tokio::time::timeout;

use super::{ANSWER_TIMEOUT, LocalStatus, StatusCollector};

pub use super::console_state::Throughput;
pub use logs::{BrokerLogs, InspectLogs, LedLog};
pub use records::{Field, Outcome, Progress, ReadRecords, RecordPage, ShownRecord, Start};
pub(crate) use traffic::sample_traffic;
pub use transactions::{CoordinatedIds, ListOpenTransactions, OpenTransaction};

/// A read may have to wait for its turn, and then for a disk.
const READ_TIMEOUT: Duration = Duration::from_secs(8);

/// A call that a broker answers alike for a peer and for its own console.
pub(crate) trait Question: Call<Reply: Send + 'static> + Clone + Send + 'static {
    fn answer(self, local: Arc<LocalStatus>) -> impl Future<Output = Self::Reply> + Send + 'static;
}

impl StatusCollector {
    /// Of each broker that answers.
    pub async fn logs(&self, image: &Image) -> BTreeMap<NodeId, BrokerLogs> {
        self.question_all(image, InspectLogs).await
    }

    /// Of each broker that answers.
    pub async fn open_transactions(&self, image: &Image) -> BTreeMap<NodeId, CoordinatedIds> {
        self.question_all(image, ListOpenTransactions).await
    }

    /// Asks each partition's leader. One that does not answer leaves its partitions without
    /// [`RecordPage::progress`].
    pub async fn records(&self, image: &Image, call: &ReadRecords) -> RecordPage {
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for &(index, start) in &call.partitions {
            let topic = image.topic(call.topic);
            if let Some(leader) = topic.and_then(|topic| topic.partition(index)?.leader) {
                shares.entry(leader).or_default().push((index, start));
            }
        }
        let asked = shares.into_iter().map(|(leader, partitions)| {
            let share = ReadRecords {
                partitions,
                ..call.clone()
            };
            self.question(image, leader, share, READ_TIMEOUT)
        });
        let pages = join_all(asked).await.into_iter().flatten();
        pages.fold(RecordPage::default(), |all, page| all.merge(page, call))
    }

    async fn question_all<Q: Question>(
        &self,
        image: &Image,
        call: Q,
    ) -> BTreeMap<NodeId, Q::Reply> {
        let unfenced = image.brokers().filter(|broker| !broker.is_fenced());
        let ids = Vec::from_iter(unfenced.map(|broker| broker.registration.id));
        let mut asked = Vec::new();
        for &id in &ids {
            asked.push(self.question(image, id, call.clone(), ANSWER_TIMEOUT));
        }
        let replies = join_all(asked).await;
        let replies = ids.into_iter().zip(replies);
        BTreeMap::from_iter(replies.filter_map(|(id, reply)| Some((id, reply?))))
    }

    /// `None` if the broker does not answer, or its release does not know the call.
    async fn question<Q: Question>(
        &self,
        image: &Image,
        id: NodeId,
        call: Q,
        limit: Duration,
    ) -> Option<Q::Reply> {
        if let Some(local) = self.local.clone().filter(|local| local.broker.id == id) {
            // On the broker's own threads, since a hung disk can hold a partition's lock.
            let host = local.broker.host.clone();
            return timeout(limit, host.spawn(call.answer(local))).await.ok();
        }
        let (mut connection, _) = self.greet_broker(image, id).await?;
        if !connection.may_call::<Q>() {
            return None;
        }
        connection.call(&call, limit).await.ok()
    }
}
