//! Watches the transactions that are open in the partitions that this broker leads, and reports
//! those that no coordinator will end. The rules are in `highwater_diagnosis::hanging`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use highwater_diagnosis::hanging::{self, Sighting, Watchlist};
use highwater_host::now;
use highwater_metadata::settings::keys;
use highwater_metadata::transactions::{
    BrokerTransactions, FindOwners, LongOpen, Owner, Owners, Question, REPORTED_MAX,
};
use highwater_metadata::{Image, TRANSACTIONS_TOPIC};
use highwater_protocol::{PartitionId, TopicId};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{ANSWER_TIMEOUT, coordinated};
use crate::coordinator::Coordinator;
use crate::partition::PartitionTable;
use crate::peer::PeerClient;
use crate::state::{BrokerContext, MetadataCache, Round};

/// A later one holds no reader back yet, and gets its turn as these end.
const WATCHED_PER_PARTITION: usize = 5;

/// How long a report waits for locks that a disk may hold.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct TransactionWatch {
    broker: Arc<BrokerContext>,
    metadata: Arc<MetadataCache>,
    partitions: Arc<PartitionTable>,
    peers: Arc<PeerClient>,
    coordinator: Arc<Coordinator>,
    interval: Duration,
    watchlist: Mutex<Watchlist>,
    /// As of the last check.
    in_doubt: Mutex<Vec<PartitionId>>,
}

#[derive(Default)]
struct Scan {
    sightings: Vec<Sighting>,
    /// The partitions in which damage may hide a marker.
    in_doubt: Vec<PartitionId>,
}

impl Scan {
    fn of(table: &PartitionTable, ids: BTreeSet<PartitionId>) -> Self {
        let mut scan = Self::default();
        for partition in ids.into_iter().filter_map(|id| table.get(id)) {
            match partition.oldest_transactions(WATCHED_PER_PARTITION) {
                Some(sightings) => scan.sightings.extend(sightings),
                None => scan.in_doubt.push(partition.id),
            }
        }
        scan
    }
}

impl TransactionWatch {
    pub fn new(
        partitions: Arc<PartitionTable>,
        peers: Arc<PeerClient>,
        coordinator: Arc<Coordinator>,
    ) -> Self {
        let interval = peers.broker.settings.get(&keys::HANGING_CHECK_INTERVAL);
        Self {
            broker: peers.broker.clone(),
            metadata: peers.metadata.clone(),
            partitions,
            peers,
            coordinator,
            interval,
            watchlist: Mutex::new(Watchlist::new(interval)),
            in_doubt: Mutex::default(),
        }
    }

    pub async fn run(self: Arc<Self>) {
        // No other partition can have an open transaction until it is used again.
        let mut watched = BTreeSet::<PartitionId>::new();
        loop {
            sleep(self.interval).await;
            let signals = self.broker.signals.clone();
            let scanning = self.partitions.read_for_monitoring(move |table| {
                watched.extend(table.take_used(&signals, Round::TransactionCheck));
                Scan::of(table, watched)
            });
            let scan = scanning.await;
            let open = scan.sightings.iter().map(|it| it.question.partition);
            watched = open.chain(scan.in_doubt.iter().copied()).collect();
            if self.metadata.image().feature_level().has_transactions() {
                self.check(scan).await;
            }
        }
    }

    async fn check(&self, mut scan: Scan) {
        scan.in_doubt.truncate(REPORTED_MAX);
        *self.in_doubt.lock() = scan.in_doubt;
        let questions = self.watchlist.lock().scanned(scan.sightings, now());
        if questions.is_empty() {
            return;
        }
        let owners = self.find_owners(&questions).await;
        for (question, owner) in questions.iter().zip(owners) {
            if self.watchlist.lock().answered(question, owner, now()) {
                self.announce(question);
            }
        }
    }

    /// Asks every coordinator about transactions that were open before this is called.
    pub async fn find_owners(&self, questions: &[Question]) -> Vec<Owner> {
        let image = self.metadata.image();
        let topic = image.topic_named(TRANSACTIONS_TOPIC);
        let shards = topic.iter().flat_map(|topic| &topic.partitions);
        let brokers: BTreeSet<_> = shards.filter_map(|state| state.leader).collect();

        let call = &FindOwners(questions.to_vec());
        let ask = |broker| async move {
            match broker == self.broker.id {
                true => timeout(ANSWER_TIMEOUT, self.answer(call.clone()))
                    .await
                    .ok(),
                false => self.peers.call(broker, call).await.ok(),
            }
        };
        let replies = join_all(brokers.into_iter().map(ask)).await;
        let replies: Vec<_> = replies.into_iter().flatten().collect();
        hanging::combine(&image, questions.len(), &replies)
    }

    pub async fn answer(&self, FindOwners(questions): FindOwners) -> Owners {
        coordinated::find_owners(&self.coordinator, &self.metadata, questions).await
    }

    fn announce(&self, question: &Question) {
        let image = self.metadata.image();
        let Some(topic) = image.topic(question.partition.topic) else {
            return;
        };
        let (topic, index, offset) = (&topic.name, question.partition.index, question.first_offset);
        warn!(
            "{topic}-{index}: the transaction of producer {} hangs: no coordinator knows it, so \
             read_committed consumers stop at offset {offset} until it is aborted with `{}{}`",
            question.producer_id,
            hanging::abort_command(topic, index, offset),
            self.server_option(&image).unwrap_or_default()
        );
    }

    fn server_option(&self, image: &Image) -> Option<String> {
        let (_, address) = image
            .broker(self.broker.id)?
            .registration
            .listeners
            .last()?;
        Some(format!(" --bootstrap-server '{address}'"))
    }

    /// Takes no partition's lock unless a transaction has long been open there.
    pub async fn long_open(&self) -> Vec<LongOpen> {
        let watched = self.watchlist.lock().partitions();
        if watched.is_empty() {
            return Vec::new();
        }
        let scanning = (self.partitions).read_for_monitoring(|table| Scan::of(table, watched));
        let later = timeout(REFRESH_TIMEOUT, scanning).await;
        let later = later.ok().map(|scan| scan.sightings);
        self.watchlist.lock().report(later.as_deref(), now())
    }

    /// What concerns `topic`, or else everything.
    pub async fn report(&self, topic: Option<TopicId>) -> BrokerTransactions {
        let (mut open, endings, unloaded) = tokio::join!(
            biased;
            self.long_open(),
            timeout(REFRESH_TIMEOUT, coordinated::slow_endings(&self.coordinator, self.interval, topic)),
            timeout(REFRESH_TIMEOUT, coordinated::unloaded(&self.coordinator, &self.partitions)),
        );
        open.retain(|open| topic.is_none_or(|topic| topic == open.partition.topic));
        let (ending, ending_count) = endings.unwrap_or_default();

        let count = open.len() + ending_count;
        open.truncate(REPORTED_MAX);
        BrokerTransactions {
            omitted: (count - open.len() - ending.len()) as u64,
            open,
            ending,
            in_doubt: self.in_doubt.lock().clone(),
            unloaded: unloaded.unwrap_or_default(),
        }
    }
}
