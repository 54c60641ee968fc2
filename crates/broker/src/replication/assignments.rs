//! Deals the partitions that this broker follows out to its fetchers.
//!
//! A fetcher starts over when its partitions change, and names them all to its leader again. With
//! several fetchers for a leader, a new topic or an election disturbs only a share of them.

use std::collections::{BTreeMap, BTreeSet};

use highwater_protocol::{LeaderEpoch, NodeId, PartitionId};

use super::fetcher::Assignment;

const PARTITIONS_PER_FETCHER: usize = 4096;

/// Each takes one of the connections that a leader reserves for nodes. With this many, they grow.
const FETCHERS_PER_LEADER_MAX: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FetcherId {
    pub leader: NodeId,
    number: u64,
}

#[derive(Default)]
pub(super) struct Assignments {
    /// None is empty.
    by_fetcher: BTreeMap<FetcherId, Assignment>,
    fetcher_of: BTreeMap<PartitionId, FetcherId>,
    last_number: u64,
}

impl Assignments {
    pub fn iter(&self) -> impl Iterator<Item = (&FetcherId, &Assignment)> {
        self.by_fetcher.iter()
    }

    /// Takes in whom these partitions follow now. Returns the fetchers whose partitions change.
    pub fn update(
        &mut self,
        news: BTreeMap<PartitionId, Option<(NodeId, LeaderEpoch)>>,
    ) -> BTreeSet<FetcherId> {
        let mut changed = BTreeSet::new();
        let mut arrivals = BTreeMap::<NodeId, Vec<_>>::new();
        for (id, followed) in news {
            if let Some(&fetcher) = self.fetcher_of.get(&id) {
                let assignment = self.by_fetcher.entry(fetcher).or_default();
                if assignment.get(&id).map(|&epoch| (fetcher.leader, epoch)) == followed {
                    continue;
                }
                assignment.remove(&id);
                self.fetcher_of.remove(&id);
                changed.insert(fetcher);
            }
            if let Some((leader, epoch)) = followed {
                arrivals.entry(leader).or_default().push((id, epoch));
            }
        }
        for (leader, mut partitions) in arrivals {
            while !partitions.is_empty() {
                let fetcher = self.fetcher_with_room(leader);
                let assignment = self.by_fetcher.entry(fetcher).or_default();
                let room = PARTITIONS_PER_FETCHER - assignment.len() % PARTITIONS_PER_FETCHER;
                for (id, epoch) in partitions.drain(partitions.len().saturating_sub(room)..) {
                    assignment.insert(id, epoch);
                    self.fetcher_of.insert(id, fetcher);
                }
                changed.insert(fetcher);
            }
        }
        self.by_fetcher
            .retain(|_, assignment| !assignment.is_empty());
        changed
    }

    /// The one with the fewest partitions, which is the cheapest to start over, or a new one.
    fn fetcher_with_room(&mut self, leader: NodeId) -> FetcherId {
        let own = self.by_fetcher.iter().filter(|(id, _)| id.leader == leader);
        let may_add = own.clone().count() < FETCHERS_PER_LEADER_MAX;
        if let Some((&id, smallest)) = own.min_by_key(|(_, assignment)| assignment.len())
            && (smallest.len() < PARTITIONS_PER_FETCHER || !may_add)
        {
            return id;
        }
        self.last_number += 1;
        let number = self.last_number;
        FetcherId { leader, number }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use highwater_protocol::TopicId;

    use super::*;

    /// Returns how many partitions have to be named to their leaders again.
    fn follow(all: &mut Assignments, indexes: Range<i32>, whom: Option<(i32, i32)>) -> usize {
        let topic = TopicId::from_random(1);
        let whom = whom.map(|(leader, epoch)| (NodeId(leader), LeaderEpoch(epoch)));
        let news = indexes.map(|index| (PartitionId { topic, index }, whom));
        let changed = all.update(news.collect());
        let restarted = all.iter().filter(|(id, _)| changed.contains(id));
        restarted.map(|(_, assignment)| assignment.len()).sum()
    }

    fn sizes(all: &Assignments) -> Vec<(i32, usize)> {
        (all.iter().map(|(id, its)| (id.leader.0, its.len()))).collect()
    }

    #[test]
    fn a_leader_has_one_fetcher_until_that_is_full() {
        let mut all = Assignments::default();
        follow(&mut all, 0..4000, Some((2, 0)));
        follow(&mut all, 4000..4096, Some((2, 0)));
        assert_eq!(sizes(&all), [(2, 4096)]);
        assert_eq!(follow(&mut all, 4096..4100, Some((2, 0))), 4);
        assert_eq!(sizes(&all), [(2, 4096), (2, 4)]);
    }

    #[test]
    fn beyond_eight_fetchers_for_a_leader_they_grow() {
        let mut all = Assignments::default();
        follow(&mut all, 0..16 * 4096, Some((2, 0)));
        assert_eq!(sizes(&all), [(2, 2 * 4096); 8]);
    }

    #[test]
    fn a_change_disturbs_only_the_fetchers_that_it_concerns() {
        let mut all = Assignments::default();
        follow(&mut all, 0..3 * 4096, Some((2, 0)));
        assert_eq!(follow(&mut all, 0..3 * 4096, Some((2, 0))), 0);
        assert_eq!(follow(&mut all, 7..8, Some((2, 1))), 4096);
        assert_eq!(follow(&mut all, 7..8, Some((3, 2))), 4095 + 1);
        assert_eq!(sizes(&all), [(2, 4096), (2, 4096), (2, 4095), (3, 1)]);

        follow(&mut all, 0..3 * 4096, None);
        assert!(all.by_fetcher.is_empty() && all.fetcher_of.is_empty());
    }
}
