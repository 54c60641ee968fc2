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
    /// The position of its subscription, which many members may share.
    pub subscription: usize,
    pub previous: &'a Partitions,
}

/// The topics that a member wants and that exist, each with its number of partitions.
pub(crate) type Subscription = BTreeMap<TopicId, i32>;

/// Topics that have the same subscribers.
struct Audience {
    /// Their positions.
    members: Vec<usize>,
    topics: Vec<(TopicId, i32)>,
}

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
    pub(crate) fn assign(
        self,
        members: &[Subscriber<'_>],
        subscriptions: &[Subscription],
    ) -> Vec<Partitions> {
        let audiences = audiences(members, subscriptions);
        match self {
            Self::Uniform => uniform::assign(members, subscriptions, audiences),
            Self::Range => assign_ranges(members, audiences),
        }
    }
}

/// Pairs each topic with its subscriptions, and never with each of their members.
fn audiences(members: &[Subscriber<'_>], subscriptions: &[Subscription]) -> Vec<Audience> {
    let mut holders = vec![Vec::new(); subscriptions.len()];
    for (position, member) in members.iter().enumerate() {
        holders[member.subscription].push(position);
    }
    let mut wanted_by = BTreeMap::<_, Vec<usize>>::new();
    for (position, subscription) in subscriptions.iter().enumerate() {
        for (&topic, &size) in subscription {
            wanted_by.entry((topic, size)).or_default().push(position);
        }
    }
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (topic, wanting) in wanted_by {
        alike.entry(wanting).or_default().push(topic);
    }
    let audiences = alike.into_iter().map(|(wanting, topics)| {
        let members = wanting.iter().flat_map(|&position| &holders[position]);
        Audience {
            members: members.copied().collect(),
            topics,
        }
    });
    audiences.collect()
}

fn assign_ranges(members: &[Subscriber<'_>], audiences: Vec<Audience>) -> Vec<Partitions> {
    let mut shares = vec![Partitions::new(); members.len()];
    for mut audience in audiences {
        // A static member's id changes with each restart, and its range should not.
        audience.members.sort_by_key(|&position| {
            let instance_id = members[position].instance_id;
            (instance_id.is_none(), instance_id, position)
        });
        for (topic, size) in audience.topics {
            let mut left = (0..size).map(|index| PartitionId { topic, index });
            for (served, &position) in audience.members.iter().enumerate().take(left.len()) {
                let length = left.len().div_ceil(audience.members.len() - served);
                shares[position].extend(left.by_ref().take(length));
            }
        }
    }
    shares
}
