//! What this broker reports of its own disks and replicas.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::condition::Condition;
use highwater_metadata::protection::{Protection, ignores_acls};
use highwater_metadata::survey::{Inspect, ReplicaReport};
use highwater_metadata::transactions::{BrokerTransactions, InspectTransactions};
use highwater_protocol::TopicId;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::console_state::ConsoleState;
use super::{ANSWER_TIMEOUT, TransactionWatch};
use crate::coordinator::Coordinator;
use crate::health::Health;
use crate::link::Links;
use crate::partition::PartitionTable;
use crate::state::{BrokerContext, MetadataCache};

/// Doubles with each further look at records that are on their way to the followers.
const FIRST_PAUSE: Duration = Duration::from_millis(5);

/// A disk that refuses a write may have a little space left.
const NEARLY_FULL_BYTES: u64 = 16 << 20;

pub(crate) struct LocalStatus {
    pub broker: Arc<BrokerContext>,
    pub metadata: Arc<MetadataCache>,
    pub partitions: Arc<PartitionTable>,
    pub health: Arc<Health>,
    pub links: Arc<Links>,
    pub coordinator: Arc<Coordinator>,
    pub transactions: Arc<TransactionWatch>,
    pub console: ConsoleState,
}

impl LocalStatus {
    pub async fn condition(self: Arc<Self>) -> Condition {
        let mut condition = Condition::default();
        condition.is_disk_hung = self.health.is_disk_hung();
        condition.cannot_write = self.broker.signals.cannot_write();
        condition.http_listener = self.broker.settings.http_listener.clone();
        let (certificates, now_ms) = (&self.broker.certificates, self.broker.host.wall_clock_ms());
        condition.protection = Protection::of_settings(&self.broker.settings).with_stores(
            certificates.expiring(now_ms),
            certificates.has_refused_store(),
        );
        let image = self.metadata.received.borrow().clone();
        condition.protection.ignores_acls = ignores_acls(&self.broker.settings.explicit, &image);
        if condition.is_disk_hung {
            return condition;
        }

        let usable_max = match condition.cannot_write {
            true => NEARLY_FULL_BYTES,
            false => 0,
        };
        let directories = self.partitions.directories.clone();
        let full = self.broker.host.blocking(move || {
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

    pub async fn inspect_transactions(
        self: Arc<Self>,
        call: InspectTransactions,
    ) -> (Condition, BrokerTransactions) {
        // The news of a disk that hangs must not wait for that disk.
        if self.health.is_disk_hung() {
            return (self.condition().await, BrokerTransactions::default());
        }
        tokio::join!(biased; self.clone().condition(), self.transactions.report(call.topic))
    }

    /// Reports each log's end as of now, and gives the records up to there a moment to be
    /// committed. So those above a leader's watermark are held back, and not just on their way.
    pub async fn report_replicas(self: Arc<Self>, call: Inspect) -> Vec<ReplicaReport> {
        let deadline = Instant::now() + ANSWER_TIMEOUT / 2;
        self.metadata.wait_for_applied(call.version, deadline).await;

        let mut reports = self.snapshot_replicas(call.topics).await;
        let _ = timeout_at(deadline, self.await_commits(&mut reports)).await;
        reports
    }

    /// The replicas of `topics`, or else all, as they are at this moment.
    pub async fn snapshot_replicas(&self, topics: Option<BTreeSet<TopicId>>) -> Vec<ReplicaReport> {
        self.partitions
            .read_for_monitoring(move |table| {
                let mut partitions = table.all();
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
    async fn await_commits(&self, reports: &mut [ReplicaReport]) {
        let image = self.metadata.image();
        let can_rise = |report: &ReplicaReport| {
            let id = report.partition;
            let found = image.topic(id.topic).zip(image.partition(id));
            found.is_some_and(|(topic, state)| {
                state.leader == Some(self.broker.id)
                    && state.isr.len() >= image.min_isr(topic, state)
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
            let later = self.partitions.read_for_monitoring(move |table| {
                let reports = ids.iter().map(|&id| table.get(id)?.report());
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
}
