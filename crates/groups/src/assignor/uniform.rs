//! The `uniform` assignor.
//!
//! Members keep what they had, the rest goes to whoever has least, and then partitions move from
//! the fullest members to the emptiest. In the end no member has a partition that a member with
//! two fewer could take. If all subscribe alike, loads therefore differ by one at most, and no
//! fewer moves would have achieved that.

use std::collections::{BTreeMap, BTreeSet};

use highwater_protocol::{PartitionId, TopicId};

use super::{Audiences, Subscriber};
use crate::record::Partitions;

struct Table<'a> {
    members: &'a [Subscriber<'a>],
    /// Each member's partitions. The latest to arrive is the first to move on.
    shares: Vec<BTreeMap<TopicId, Vec<i32>>>,
    loads: Vec<usize>,
    /// Each member's load and position.
    by_load: BTreeSet<(usize, usize)>,
}

pub(super) fn assign(members: &[Subscriber<'_>], audiences: Audiences) -> Vec<Partitions> {
    let mut table = Table {
        members,
        shares: vec![BTreeMap::new(); members.len()],
        loads: vec![0; members.len()],
        by_load: (0..members.len()).map(|member| (0, member)).collect(),
    };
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
        .map(|share| share.into_iter().flat_map(flatten).collect())
        .collect()
}

impl Table<'_> {
    fn keep_previous(&mut self) -> Partitions {
        let mut kept = Partitions::new();
        for (position, member) in self.members.iter().enumerate() {
            for partition in member.previous {
                let size = member.topics.get(&partition.topic);
                if size.is_some_and(|size| (0..*size).contains(&partition.index))
                    && kept.insert(*partition)
                {
                    self.give(position, *partition);
                }
            }
        }
        kept
    }

    fn place_the_rest(&mut self, audiences: Audiences, kept: &Partitions) {
        // Topics that few can take go first, while those few still have room.
        let mut audiences = Vec::from_iter(audiences);
        audiences.sort_by_key(|(_, (_, audience))| audience.len());
        for (topic, (size, audience)) in audiences {
            let mut queue =
                BTreeSet::from_iter(audience.iter().map(|&member| (self.loads[member], member)));
            for partition in (0..size).map(|index| PartitionId { topic, index }) {
                if !kept.contains(&partition)
                    && let Some((load, member)) = queue.pop_first()
                {
                    self.give(member, partition);
                    queue.insert((load + 1, member));
                }
            }
        }
    }

    /// Lets each member, the fullest first, give for as long as it can. Tells whether any did.
    fn even_out(&mut self) -> bool {
        let (mut givers, mut has_moved) = (self.by_load.clone(), false);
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
        let emptier = self.by_load.iter();
        let mut emptier = emptier.take_while(|(load, _)| load + 1 < self.loads[giver]);
        emptier.find_map(|&(_, taker)| {
            // Taking from the largest holding spreads each topic over the members.
            let held = self.shares[giver].iter();
            let wanted = held.filter(|(topic, _)| self.members[taker].topics.contains_key(topic));
            let (topic, _) = wanted.max_by_key(|(_, indexes)| indexes.len())?;
            Some((taker, *topic))
        })
    }

    fn give(&mut self, member: usize, partition: PartitionId) {
        self.shares[member]
            .entry(partition.topic)
            .or_default()
            .push(partition.index);
        self.set_load(member, self.loads[member] + 1);
    }

    fn take(&mut self, member: usize, topic: TopicId) -> Option<PartitionId> {
        let indexes = self.shares[member].get_mut(&topic)?;
        let index = indexes.pop()?;
        if indexes.is_empty() {
            self.shares[member].remove(&topic);
        }
        self.set_load(member, self.loads[member] - 1);
        Some(PartitionId { topic, index })
    }

    fn set_load(&mut self, member: usize, load: usize) {
        self.by_load.remove(&(self.loads[member], member));
        self.by_load.insert((load, member));
        self.loads[member] = load;
    }
}
