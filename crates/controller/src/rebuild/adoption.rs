//! Takes back in the replicas that are newer than the metadata.
//!
//! A replica that the metadata has no place for was either removed or is new. It was removed
//! if its broker's own copy, which is no later, still places it there, unless it may have moved
//! back since. Any other is adopted: bringing a deleted topic back does less harm than losing a
//! new one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_metadata::{Configs, Image, PartitionState, Topic, check_topic_name};
use highwater_protocol::{NodeId, PartitionId, TopicId};

use super::evidence::Holdings;

/// A directory whose name ends in a higher number is nobody's replica.
const INDEX_MAX: i32 = 1_000_000;

/// The brokers that hold each partition of a topic.
type Holders = BTreeMap<i32, Vec<NodeId>>;

#[derive(Default)]
pub(super) struct Adoption {
    /// Every topic that the cluster is to have. An adopted partition has no ISR.
    pub topics: BTreeMap<Arc<str>, Topic>,
    pub adopted_topics: Vec<String>,
    pub adopted_partitions: Vec<(String, i32)>,
    pub notes: Vec<String>,
}

/// The `missing` brokers may hold a replica of any partition that is new or has moved.
pub(super) fn adopt(
    image: &Image,
    brokers: &BTreeMap<NodeId, Holdings>,
    missing: &[NodeId],
) -> Adoption {
    let topics = image.topics().map(|it| (it.name.clone(), (**it).clone()));
    let mut adoption = Adoption {
        topics: topics.collect(),
        ..Adoption::default()
    };
    let replicas = brokers.values().flat_map(|holdings| &holdings.replicas);
    let held: BTreeSet<_> = replicas.map(|(replica, _)| replica.id.topic).collect();
    let may_be_held = |topic: &Topic| {
        let replicas = || topic.partitions.iter().flat_map(|state| &state.replicas);
        // A broker that has kept its disks would still hold the topic, had it not been deleted.
        let is_witness = |id: &NodeId| brokers.get(id).is_some_and(|it| it.founding.is_some());
        held.contains(&topic.id)
            || (replicas().any(|id| missing.contains(id)) && !replicas().any(is_witness))
    };

    for ((name, id), holders) in strays(image, brokers) {
        match adoption.topics.get_mut(name) {
            Some(topic) if topic.id == id => {
                extend(topic, &holders, missing);
                let indexes = holders.keys().map(|&index| (name.to_owned(), index));
                adoption.adopted_partitions.extend(indexes);
            }
            Some(topic) if may_be_held(topic) => adoption.notes.push(format!(
                "The brokers hold two topics named {name}. The one with id {id} will be set aside."
            )),
            _ => {
                let mut topic = unknown_topic(image, name, id);
                extend(&mut topic, &holders, missing);
                adoption.topics.insert(topic.name.clone(), topic);
                adoption.adopted_topics.push(name.to_owned());
            }
        }
    }
    if !missing.is_empty() {
        adoption.follow_moves(image, brokers, missing);
    }
    adoption
}

impl Adoption {
    /// A partition that a broker has dropped may have moved to those that are `missing`.
    fn follow_moves(
        &mut self,
        image: &Image,
        brokers: &BTreeMap<NodeId, Holdings>,
        missing: &[NodeId],
    ) {
        let dropped = brokers
            .iter()
            .flat_map(|(&id, it)| dropped_by(image, id, it));
        for (name, id) in BTreeSet::from_iter(dropped) {
            if let Some(topic) = self.topics.get_mut(name).filter(|it| it.id == id.topic) {
                add_replicas(
                    Arc::make_mut(&mut topic.partitions[id.index as usize]),
                    missing,
                );
                self.adopted_partitions.push((name.to_owned(), id.index));
            }
        }
        self.adopted_partitions.sort();
        self.adopted_partitions.dedup();
    }
}

/// The replicas that a broker is to keep and no longer holds, although it has its disks.
fn dropped_by<'a>(
    image: &'a Image,
    broker: NodeId,
    holdings: &Holdings,
) -> Vec<(&'a str, PartitionId)> {
    if holdings.founding.is_none() {
        return Vec::new();
    }
    let held = BTreeSet::from_iter(holdings.replicas.iter().map(|(replica, _)| replica.id));
    let keeps = |image: &Image, id| {
        (image.partition(id)).is_some_and(|state| state.target().any(|it| it == broker))
    };
    // It may have been down ever since the replica was placed on it.
    let knew_of = |id| holdings.copy.as_ref().is_none_or(|copy| keeps(copy, id));
    let ids = |topic: &'a Topic| topic.partitions().map(|(id, _)| (&*topic.name, id));
    let all = image.topics().flat_map(|topic| ids(topic));
    all.filter(|&(_, id)| keeps(image, id) && !held.contains(&id) && knew_of(id))
        .collect()
}

fn strays<'a>(
    image: &Image,
    brokers: &'a BTreeMap<NodeId, Holdings>,
) -> BTreeMap<(&'a str, TopicId), Holders> {
    let mut strays = BTreeMap::<_, Holders>::new();
    for (&broker, holdings) in brokers {
        for (replica, was_placed) in &holdings.replicas {
            let (id, name) = (replica.id, &*replica.topic);
            let is_placed = (image.partition(id)).is_some_and(|it| it.replicas.contains(&broker));
            let is_plausible = check_topic_name(name).is_ok()
                && (0..INDEX_MAX).contains(&id.index)
                && image.topic(id.topic).is_none_or(|it| &*it.name == name);
            // An active broker deletes a replica at once, so it may have been given this one again.
            let may_be_back = image.is_active(broker) && image.partition(id).is_some();
            if !is_placed && (!was_placed || may_be_back) && is_plausible {
                let holders = strays.entry((name, id.topic)).or_default();
                holders.entry(id.index).or_default().push(broker);
            }
        }
    }
    strays
}

/// Its settings are lost, so it gets those under which no record that it needs is removed.
fn unknown_topic(image: &Image, name: &str, id: TopicId) -> Topic {
    let mut topic = Topic {
        id,
        name: name.into(),
        configs: Configs::new(),
        partitions: Vec::new(),
        producers_forgotten_below: image.producers_forgotten_below(),
    };
    let configs: &[_] = match topic.is_internal() {
        true => &[
            ("cleanup.policy", "compact"),
            ("compression.type", "producer"),
        ],
        false => &[
            ("cleanup.policy", "delete"),
            ("retention.ms", "-1"),
            ("retention.bytes", "-1"),
        ],
    };
    let configs = configs
        .iter()
        .map(|&(name, value)| (name.into(), value.into()));
    topic.configs.extend(configs);
    topic
}

fn extend(topic: &mut Topic, holders: &Holders, missing: &[NodeId]) {
    let Some((&last, neighbours)) = holders.last_key_value() else {
        return;
    };
    for index in topic.partitions.len() as i32..=last {
        // One that nobody holds starts empty.
        let mut replicas = match missing.is_empty() && !holders.contains_key(&index) {
            true => neighbours.clone(),
            false => holders.get(&index).cloned().unwrap_or_default(),
        };
        // The first replica is the preferred leader.
        let turn = index as usize % replicas.len().max(1);
        replicas.rotate_left(turn);
        replicas.extend(missing);
        topic.partitions.push(Arc::new(PartitionState {
            replicas,
            ..PartitionState::default()
        }));
    }
    for (&index, holders) in holders {
        let state = Arc::make_mut(&mut topic.partitions[index as usize]);
        add_replicas(state, holders);
        add_replicas(state, missing);
    }
}

fn add_replicas(state: &mut PartitionState, brokers: &[NodeId]) {
    // Those that a reassignment is to remove stay at the end.
    for broker in brokers {
        if !state.replicas.contains(broker) {
            let kept = state.target().count();
            state.replicas.insert(kept, *broker);
        }
    }
    (state.isr, state.elr, state.last_known_elr) = Default::default();
}
