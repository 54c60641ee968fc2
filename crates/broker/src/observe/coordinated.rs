//! What this broker's coordinators can tell of their transactions.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::transactions::{
    Coordinated, OWED_REPORTED_MAX, Owner, Owners, Phase, QUESTIONS_MAX, Question, REPORTED_MAX,
    SlowEnding, TransactionName, Unloaded,
};
use highwater_protocol::{ErrorCode, PartitionId, TopicId};
use highwater_transactions::{State, Transaction};

use crate::coordinator::{Coordinator, CoordinatorShard, Moment, TransactionEvent, Transactions};
use crate::partition::PartitionTable;
use crate::state::MetadataCache;

/// Looks at a shard on a compute thread. `None` unless it is loaded.
pub(super) async fn look<T: Send + 'static>(
    shard: &Arc<CoordinatorShard<Transactions>>,
    look: impl FnOnce(&Transactions, Moment<'_>) -> T + Send + 'static,
) -> Option<T> {
    let step = shard.survey_step(TransactionEvent::WholeShard, |state, moment, _| {
        look(state, moment)
    });
    Some(step.await.ok()?.outcome)
}

pub(super) fn since(then_ms: i64, moment: Moment<'_>) -> Duration {
    Duration::from_millis(moment.wall_clock_ms.saturating_sub(then_ms).max(0) as u64)
}

fn describe(
    coordinator: PartitionId,
    state: &Transactions,
    (id, transaction): (&str, &Transaction),
    moment: Moment<'_>,
) -> Coordinated {
    let age = since(transaction.start_ms, moment);
    let deadline = state.shard.deadline(id).unwrap_or(moment.now);
    let left = deadline.saturating_duration_since(moment.now);
    Coordinated {
        name: TransactionName::new(id),
        producer_id: transaction.producer.id,
        coordinator,
        age_ms: age.as_millis() as u64,
        timeout_ms: (age + left).as_millis() as u64,
        phase: match transaction.state {
            State::PrepareCommit => Phase::Committing,
            State::PrepareAbort => Phase::Aborting,
            _ => Phase::Ongoing,
        },
    }
}

/// A coordinator owns a transaction if its next marker for that producer goes to that partition.
pub(super) async fn find_owners(
    coordinator: &Coordinator,
    metadata: &MetadataCache,
    mut questions: Vec<Question>,
) -> Owners {
    questions.truncate(QUESTIONS_MAX);
    let mut by_producer = BTreeMap::<_, Vec<_>>::new();
    for (position, question) in questions.iter().enumerate() {
        let asked = by_producer.entry(question.producer_id).or_default();
        asked.push((position, question.partition));
    }
    let by_producer = Arc::new(by_producer);

    let mut reply = Owners {
        searched: Vec::new(),
        owners: vec![Owner::Nobody; questions.len()],
    };
    for shard in coordinator.transactions.runtime.shards() {
        let (by_producer, home) = (by_producer.clone(), shard.id());
        let search = look(&shard, move |state, moment| {
            let mut claims = Vec::new();
            for (id, open) in state.shard.open() {
                for &(position, asked) in by_producer.get(&open.producer.id).into_iter().flatten() {
                    let topic = moment.image.topic(asked.topic);
                    let owner = match topic
                        .map(|it| open.partitions.contains(&it.name, asked.index))
                    {
                        Some(true) => Owner::Coordinator(describe(home, state, (id, open), moment)),
                        Some(false) => continue,
                        None => Owner::Unknown,
                    };
                    claims.push((position, owner));
                }
            }
            claims
        });
        if let Some(claims) = search.await {
            reply.searched.push((home, shard.epoch()));
            for (position, owner) in claims {
                reply.owners[position] = owner;
            }
        }
    }

    // Taken last, so that it is no older than the metadata by which any marker was sent.
    let image = metadata.image();
    for (question, owner) in questions.iter().zip(&mut reply.owners) {
        let epoch = image
            .partition(question.partition)
            .map(|it| it.leader_epoch);
        if *owner == Owner::Nobody && epoch != Some(question.leader_epoch) {
            *owner = Owner::Unknown;
        }
    }
    reply
}

/// The oldest transactions that were decided at least `slow` ago, and how many there are in all.
pub(super) async fn slow_endings(
    coordinator: &Coordinator,
    slow: Duration,
    topic: Option<TopicId>,
) -> (Vec<SlowEnding>, usize) {
    let (mut oldest, mut count) = (Vec::new(), 0);
    for shard in coordinator.transactions.runtime.shards() {
        let home = shard.id();
        let found = look(&shard, move |state, moment| {
            let topic = topic.filter(|&topic| topic != home.topic);
            let name = topic.and_then(|topic| Some(&moment.image.topic(topic)?.name));
            let concerns = |open: &Transaction| {
                name.is_none_or(|name| open.partitions.iter().any(|(topic, _)| topic == name))
            };
            let mut all = Vec::from_iter(state.shard.open().filter(|(_, open)| {
                open.state != State::Ongoing
                    && since(open.update_ms, moment) >= slow
                    && concerns(open)
            }));
            all.sort_by_key(|(_, open)| open.start_ms);
            let first = all.iter().take(REPORTED_MAX);
            let first = first.map(|&(id, open)| slow_ending(home, state, (id, open), moment));
            (Vec::from_iter(first), all.len())
        });
        let (first, all) = found.await.unwrap_or_default();
        oldest.extend(first);
        oldest.sort_by_key(|ending| Reverse(ending.transaction.age_ms));
        oldest.truncate(REPORTED_MAX);
        count += all;
    }
    (oldest, count)
}

fn slow_ending(
    home: PartitionId,
    state: &Transactions,
    (id, transaction): (&str, &Transaction),
    moment: Moment<'_>,
) -> SlowEnding {
    let image = moment.image;
    let owed = state.owed(id).into_iter().filter_map(|(name, index, _)| {
        let topic = image.topic_named(&name)?;
        let state = topic.partition(index)?;
        let is_writable = state.leader.is_some() && state.isr.len() >= image.min_isr(topic, state);
        let topic = topic.id;
        Some((is_writable, PartitionId { topic, index }))
    });
    let mut owed: Vec<_> = owed.collect();
    owed.sort();
    SlowEnding {
        transaction: describe(home, state, (id, transaction), moment),
        owed: Vec::from_iter(owed.iter().take(OWED_REPORTED_MAX).map(|&(_, id)| id)),
        owed_count: owed.len() as u64,
    }
}

/// The shards of both internal topics that do not serve yet.
pub(super) async fn unloaded(
    coordinator: &Coordinator,
    partitions: &Arc<PartitionTable>,
) -> Vec<(PartitionId, Unloaded)> {
    let groups = coordinator.groups.shards();
    let transactions = coordinator.transactions.runtime.shards();
    if groups.is_empty() && transactions.is_empty() {
        return Vec::new();
    }
    // A step writes to its partition under the shard's lock, so a disk can hold that too.
    let read = move |_: &PartitionTable| {
        let groups = groups.iter().map(|it| (it.id(), it.absence()));
        let transactions = transactions.iter().map(|it| (it.id(), it.absence()));
        let unloaded = groups
            .chain(transactions)
            .filter_map(|(id, absence)| match absence? {
                ErrorCode::CoordinatorLoadInProgress => Some((id, Unloaded::Loading)),
                ErrorCode::CoordinatorNotAvailable => Some((id, Unloaded::Blocked)),
                _ => None,
            });
        unloaded.collect()
    };
    partitions.read_for_monitoring(read).await
}
