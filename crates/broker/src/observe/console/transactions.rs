//! The transactions that a broker coordinates and that have yet to end.

use std::cmp::Reverse;
use std::sync::Arc;

use highwater_metadata::transactions::TransactionName;
use highwater_protocol::{Call, CallKey};
use serde::{Deserialize, Serialize};

use super::Question;
use crate::coordinator::{Moment, Transactions};
use crate::observe::LocalStatus;
use crate::observe::coordinated::{look, since};

const LISTED_MAX: usize = 1000;
const TOPICS_MAX: usize = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListOpenTransactions;

impl Call for ListOpenTransactions {
    const KEY: i16 = CallKey::ListOpenTransactions as i16;
    type Reply = CoordinatedIds;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CoordinatedIds {
    /// The oldest ones, oldest first.
    pub open: Vec<OpenTransaction>,
    pub open_count: u64,
    /// How many partitions of the state topic it has loaded.
    pub shards: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub name: TransactionName,
    pub producer_id: i64,
    /// As Kafka names it.
    pub state: String,
    pub age_ms: u64,
    pub timeout_ms: i32,
    pub partitions: u64,
    /// The first few.
    pub topics: Vec<Arc<str>>,
}

impl Question for ListOpenTransactions {
    async fn answer(self, local: Arc<LocalStatus>) -> CoordinatedIds {
        let mut all = CoordinatedIds::default();
        for shard in local.coordinator.transactions.runtime.shards() {
            if let Some((oldest, count)) = look(&shard, oldest).await {
                all.open.extend(oldest);
                all.open.sort_by_key(|open| Reverse(open.age_ms));
                all.open.truncate(LISTED_MAX);
                all.open_count += count as u64;
                all.shards += 1;
            }
        }
        all
    }
}

/// And how many there are in all.
fn oldest(state: &Transactions, moment: Moment<'_>) -> (Vec<OpenTransaction>, usize) {
    let mut all = Vec::from_iter(state.shard.open());
    all.sort_by_key(|(_, open)| open.start_ms);
    let first = all.iter().take(LISTED_MAX).map(|&(id, open)| {
        let mut topics = Vec::from_iter(open.partitions.iter().map(|(topic, _)| topic));
        topics.dedup();
        OpenTransaction {
            name: TransactionName::new(id),
            producer_id: open.producer.id,
            state: open.state.name().to_owned(),
            age_ms: since(open.start_ms, moment).as_millis() as u64,
            timeout_ms: open.timeout_ms,
            partitions: open.partitions.len() as u64,
            topics: topics.into_iter().take(TOPICS_MAX).cloned().collect(),
        }
    });
    (first.collect(), all.len())
}
