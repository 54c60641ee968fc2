//! The `uniform` assignor.
//!
//! Members keep what they had, the rest goes to whoever has least, and then partitions move from
//! the fullest members to the emptiest. In the end no member has a partition that a member with
//! two fewer could take. If all subscribe alike, loads therefore differ by one at most, and no
//! fewer moves would have achieved that. Each placement or move then takes logarithmic time.

use std::collections::{BTreeMap, BTreeSet};

use highwater_protocol::{PartitionId, TopicId};

use super::{Audience, Subscriber, Subscription};
use crate::record::Partitions;

/// A member's load and position.
type Rank = (usize, usize);

/// One member's partitions.
#[derive(Clone, Default)]
struct Share {
    /// The latest to arrive is the first to move on.
    indexes: BTreeMap<TopicId, Vec<i32>>,
    /// Its topics, by how many partitions it has of each.
    by_count: BTreeSet<(usize, TopicId)>,
}

struct Table<'a> {
    members: &'a [Subscriber<'a>],
    subscriptions: &'a [Subscription],
    shares: Vec<Share>,
    loads: Vec<usize>,
    /// The members of each subscription.
    ranks: Vec<BTreeSet<Rank>>,
    /// The emptiest member of each subscription. What it cannot take, nor can the others.
    takers: BTreeSet<Rank>,
}

pub(super) fn assign(
    members: &[Subscriber<'_>],
    subscriptions: &[Subscription],
    audiences: Vec<Audience>,
) -> Vec<Partitions> {
    let mut table = Table {
        members,
        subscriptions,
        shares: vec![Share::default(); members.len()],
        loads: vec![0; members.len()],
        ranks: vec![BTreeSet::new(); subscriptions.len()],
        takers: BTreeSet::new(),
    };
    (0..members.len()).for_each(|member| table.set_load(member, 0));
    let kept = table.keep_previous();
    table.place_the_rest(audiences, &kept);
    // Each move lowers the sum of the squared loads, so this ends.
    while table.even_out() {}

    let flatten = |(topic, indexes): (TopicId, Vec<i32>)| {
        indexes
            .into_iter()
            .map(move |index| PartitionId { topic, index })
    };
    let shares = table.shares.into_iter();
    shares
        .map(|share| share.indexes.into_iter().flat_map(flatten).collect())
        .collect()
}

impl Table<'_> {
    fn keep_previous(&mut self) -> Partitions {
        let mut kept = Partitions::new();
        for (position, member) in self.members.iter().enumerate() {
            for partition in member.previous {
                let size = self.subscriptions[member.subscription].get(&partition.topic);
                if size.is_some_and(|size| (0..*size).contains(&partition.index))
                    && kept.insert(*partition)
                {
                    self.give(position, *partition);
                }
            }
        }
        kept
    }

    fn place_the_rest(&mut self, mut audiences: Vec<Audience>, kept: &Partitions) {
        // Topics that few can take go first, while those few still have room.
        audiences.sort_by_key(|audience| audience.members.len());
        for Audience { members, topics } in audiences {
            let mut queue =
                BTreeSet::from_iter(members.iter().map(|&member| (self.loads[member], member)));
            let partitions = topics
                .into_iter()
                .flat_map(|(topic, size)| (0..size).map(move |index| PartitionId { topic, index }));
            for partition in partitions.filter(|partition| !kept.contains(partition)) {
                if let Some((load, member)) = queue.pop_first() {
                    self.give(member, partition);
                    queue.insert((load + 1, member));
                }
            }
        }
    }

    /// Lets each member, the fullest first, give for as long as it can. Tells whether any did.
    fn even_out(&mut self) -> bool {
        let mut givers = BTreeSet::from_iter(self.ranks.iter().flatten().copied());
        let mut has_moved = false;
        while let Some((load, giver)) = givers.pop_last() {
            if let Some((taker, topic)) = self.find_taker(giver)
                && let Some(partition) = self.take(giver, topic)
            {
                givers.remove(&(self.loads[taker], taker));
                self.give(taker, partition);
                givers.extend([(load - 1, giver), (self.loads[taker], taker)]);
                has_moved = true;
            }
        }
        has_moved
    }

    /// The emptiest member that would be better off with one of the giver's topics.
    fn find_taker(&self, giver: usize) -> Option<(usize, TopicId)> {
        let emptier = self.takers.iter();
        let mut emptier = emptier.take_while(|(load, _)| load + 1 < self.loads[giver]);
        emptier.find_map(|&(_, taker)| {
            // Taking from the largest holding spreads each topic over the members.
            let wanted = &self.subscriptions[self.members[taker].subscription];
            let mut held = self.shares[giver].by_count.iter().rev();
            let (_, topic) = held.find(|(_, topic)| wanted.contains_key(topic))?;
            Some((taker, *topic))
        })
    }

    fn give(&mut self, member: usize, PartitionId { topic, index }: PartitionId) {
        let share = &mut self.shares[member];
        let indexes = share.indexes.entry(topic).or_default();
        share.by_count.remove(&(indexes.len(), topic));
        indexes.push(index);
        share.by_count.insert((indexes.len(), topic));
        self.set_load(member, self.loads[member] + 1);
    }

    fn take(&mut self, member: usize, topic: TopicId) -> Option<PartitionId> {
        let share = &mut self.shares[member];
        let indexes = share.indexes.get_mut(&topic)?;
        share.by_count.remove(&(indexes.len(), topic));
        let index = indexes.pop()?;
        if !indexes.is_empty() {
            share.by_count.insert((indexes.len(), topic));
        }
        self.set_load(member, self.loads[member] - 1);
        Some(PartitionId { topic, index })
    }

    fn set_load(&mut self, member: usize, load: usize) {
        let ranks = &mut self.ranks[self.members[member].subscription];
        if let Some(emptiest) = ranks.first() {
            self.takers.remove(emptiest);
        }
        ranks.remove(&(self.loads[member], member));
        ranks.insert((load, member));
        self.takers.extend(ranks.first());
        self.loads[member] = load;
    }
}
