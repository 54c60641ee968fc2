//! Shares out the partitions of a consumer group. Each partition of a subscribed topic goes to
//! exactly one of that topic's subscribers.

mod uniform;

use std::collections::BTreeMap;

use highwater_protocol::{PartitionId, StrBytes, TopicId};

use crate::record::Partitions;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assignor {
    /// Evens out the members' loads, and moves no more partitions than that takes.
    Uniform,
    /// Cuts each topic into ranges, so that topics of one size are shared out alike.
    Range,
}

/// A member, as an assignor sees it.
pub(crate) struct Subscriber<'a> {
    pub instance_id: Option<&'a StrBytes>,
    /// The topics that it wants and that exist, each with its number of partitions.
    pub topics: BTreeMap<TopicId, i32>,
    pub previous: &'a Partitions,
}

/// A topic's number of partitions, and the positions of its subscribers.
type Audiences = BTreeMap<TopicId, (i32, Vec<usize>)>;

impl Assignor {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range]
            .into_iter()
            .find(|assignor| assignor.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }

    /// Takes the members in the order of their ids, and returns their shares in that order.
    pub(crate) fn assign(self, members: &[Subscriber<'_>]) -> Vec<Partitions> {
        let mut audiences = Audiences::new();
        for (position, member) in members.iter().enumerate() {
            for (topic, size) in &member.topics {
                let (_, audience) = audiences.entry(*topic).or_insert((*size, Vec::new()));
                audience.push(position);
            }
        }
        match self {
            Self::Uniform => uniform::assign(members, audiences),
            Self::Range => assign_ranges(members, audiences),
        }
    }
}

fn assign_ranges(members: &[Subscriber<'_>], audiences: Audiences) -> Vec<Partitions> {
    let mut shares = vec![Partitions::new(); members.len()];
    for (topic, (size, mut audience)) in audiences {
        // A static member's id changes with each restart, and its range should not.
        audience.sort_by_key(|&position| {
            let instance_id = members[position].instance_id;
            (instance_id.is_none(), instance_id)
        });
        let mut left = (0..size).map(|index| PartitionId { topic, index });
        for (served, &position) in audience.iter().enumerate() {
            let length = left.len().div_ceil(audience.len() - served);
            shares[position].extend(left.by_ref().take(length));
        }
    }
    shares
}
