//! The transactions that hold readers back, and all that have yet to end.

use std::cmp::Reverse;

use highwater_broker::console::OpenTransaction;
use highwater_diagnosis::Transaction;
use highwater_metadata::TRANSACTIONS_TOPIC;
use highwater_security::acl::{Operation, ResourceType};
use serde_json::{Value, json};

use super::Asked;

const SLOW_SHOWN: usize = 24;

impl Asked<'_> {
    pub async fn transactions(&self) -> Value {
        let brokers = self.sources.transactions().await;
        let (report, matches) = (&self.seen.report, self.query.filter());

        let listed = brokers.values().flat_map(|told| &told.open);
        let seen = listed.filter(|open| self.sees_transaction(open));
        let mut open = Vec::from_iter(seen.cloned());
        (open.iter_mut()).for_each(|it| it.topics.retain(|name| self.sees_topic(name)));
        open.retain(|it| matches(&it.name.text) || it.topics.iter().any(|name| matches(name)));
        open.sort_by_key(|it| Reverse(it.age_ms));

        let is_found = |slow: &&Transaction| {
            matches(slow.transactional_id.as_deref().unwrap_or_default())
                || slow.holds_back.iter().any(|hold| matches(&hold.topic))
        };
        let mut slow = Vec::from_iter(report.transactions.iter().filter(is_found));
        let more_slow = slow.len().saturating_sub(SLOW_SHOWN) as u64 + report.transactions_omitted;
        slow.truncate(SLOW_SHOWN);

        let state_topic = report.image.topic_named(TRANSACTIONS_TOPIC);
        let shards = state_topic.map_or(0, |topic| topic.partitions.len() as u64);
        let omitted = brokers
            .values()
            .map(|it| it.open_count - it.open.len() as u64);
        json!({
            "open": self.query.listing(&open, |it| json!(it)),
            "omitted": omitted.sum::<u64>(),
            "is_complete": brokers.values().map(|told| told.shards).sum::<u64>() >= shards,
            "slow": slow,
            "more_slow": more_slow,
        })
    }

    /// An id that was cut short is judged by its start, which is all that is shown.
    fn sees_transaction(&self, open: &OpenTransaction) -> bool {
        self.may(
            Operation::Describe,
            ResourceType::TransactionalId,
            &open.name.text,
        )
    }
}
