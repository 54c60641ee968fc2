//! Where every replica is, as a plan changes that. Brokers and partitions go by their positions.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use highwater_metadata::Image;
use highwater_metadata::moves::{Move, Usages};
use highwater_protocol::{NodeId, PartitionId};

use crate::{Load, Plan, room};

pub(crate) struct Layout {
    pub brokers: Vec<Broker>,
    /// From the smallest to the largest.
    pub partitions: Vec<Partition>,
    /// The brokers that are registered and not leaving.
    pub members: Vec<usize>,
    /// By topic and broker.
    topic_replicas: HashMap<(usize, usize), i64>,
}

pub(crate) struct Broker {
    pub id: NodeId,
    pub rack: usize,
    pub is_member: bool,
    pub is_leaving: bool,
    pub is_active: bool,
    /// Its leaders are the partitions that prefer it.
    pub load: Load,
    /// The bytes that it may still be given. What it gives up adds none, as that may go last.
    room: u64,
}

pub(crate) struct Partition {
    id: PartitionId,
    topic: usize,
    pub bytes: u64,
    pub original: Vec<usize>,
    pub replicas: Vec<usize>,
    pub leader: Option<usize>,
    in_sync: usize,
    /// By an operator. A move of the controller's own can be given a new target.
    pub is_reassigning: bool,
    /// Whether a balance must leave it alone.
    is_pinned: bool,
}

impl Layout {
    pub fn new(image: &Image, usages: &Usages) -> Self {
        let brokers = brokers(image, usages);
        let position = |id| brokers.partition_point(|broker| broker.id < id);
        let sizes = sizes(usages);
        let mut partitions = Vec::with_capacity(image.partition_count());
        let mut arriving = Vec::new();
        for (topic, found) in image.topics().enumerate() {
            for (id, state) in found.partitions() {
                let replicas = Vec::from_iter(state.target().map(position));
                let bytes = sizes.get(&id).copied().unwrap_or(0);
                arriving.extend(state.adding.iter().map(|&to| (position(to), bytes)));
                partitions.push(Partition {
                    id,
                    topic,
                    bytes,
                    original: replicas.clone(),
                    replicas,
                    leader: state.leader.map(position),
                    in_sync: state.isr.len(),
                    is_reassigning: state.is_reassigning()
                        && image.moves().running_on(id).is_none(),
                    is_pinned: state.is_reassigning()
                        || !state.damaged.is_empty()
                        || image.moves().is_spared(id),
                });
            }
        }
        partitions.sort_by_key(|partition| partition.bytes);

        let mut layout = Self {
            members: Vec::from_iter((0..brokers.len()).filter(|&it| brokers[it].is_member)),
            brokers,
            partitions,
            topic_replicas: HashMap::new(),
        };
        for (to, bytes) in arriving {
            layout.brokers[to].room = layout.brokers[to].room.saturating_sub(bytes);
        }
        for partition in &layout.partitions {
            for (place, &broker) in partition.replicas.iter().enumerate() {
                add(
                    &mut layout.brokers[broker].load,
                    partition.bytes,
                    place == 0,
                );
                let key = (partition.topic, broker);
                *layout.topic_replicas.entry(key).or_default() += 1;
            }
        }
        layout
    }

    pub fn is_movable(&self, partition: usize) -> bool {
        let partition = &self.partitions[partition];
        !partition.is_pinned && (partition.replicas.iter()).all(|&it| self.brokers[it].is_member)
    }

    /// The partitions that each broker could give up for a balance, the smallest first.
    pub fn movable_by_broker(&self) -> Vec<Vec<usize>> {
        let mut held = vec![Vec::new(); self.brokers.len()];
        for partition in (0..self.partitions.len()).filter(|&it| self.is_movable(it)) {
            for &broker in &self.partitions[partition].replicas {
                held[broker].push(partition);
            }
        }
        held
    }

    /// How many of the partition's replicas, other than that on `except`, are in `rack`.
    pub fn neighbours(&self, partition: usize, except: usize, rack: usize) -> usize {
        let replicas = self.partitions[partition].replicas.iter();
        let alike = replicas.filter(|&&it| it != except && self.brokers[it].rack == rack);
        alike.count()
    }

    /// Whether the partition is spread over the racks at least as well after such a move.
    pub fn keeps_racks(&self, partition: usize, from: usize, to: usize) -> bool {
        let (old, new) = (self.brokers[from].rack, self.brokers[to].rack);
        old == new || self.neighbours(partition, from, new) <= self.neighbours(partition, from, old)
    }

    pub fn holds(&self, broker: usize, partition: usize) -> bool {
        self.partitions[partition].replicas.contains(&broker)
    }

    pub fn has_room(&self, broker: usize, partition: usize) -> bool {
        let partition = &self.partitions[partition];
        partition.bytes <= self.brokers[broker].room || partition.original.contains(&broker)
    }

    pub fn may_move_given_room(&self, partition: usize, from: usize, to: usize) -> bool {
        !self.holds(to, partition) && self.keeps_racks(partition, from, to)
    }

    pub fn may_move(&self, partition: usize, from: usize, to: usize) -> bool {
        self.may_move_given_room(partition, from, to) && self.has_room(to, partition)
    }

    /// How many replicas of the partition's topic the broker holds.
    pub fn siblings(&self, partition: usize, broker: usize) -> i64 {
        let key = (self.partitions[partition].topic, broker);
        self.topic_replicas.get(&key).copied().unwrap_or(0)
    }

    /// The new replica takes the old one's place in the order.
    pub fn relocate(&mut self, partition: usize, from: usize, to: usize) {
        let partition = &mut self.partitions[partition];
        let (bytes, is_preferred) = (partition.bytes, partition.replicas[0] == from);
        for replica in partition.replicas.iter_mut().filter(|it| **it == from) {
            *replica = to;
        }

        let giver = &mut self.brokers[from];
        giver.load.replicas -= 1;
        giver.load.leaders -= u64::from(is_preferred);
        giver.load.bytes = giver.load.bytes.saturating_sub(bytes);
        if !partition.original.contains(&from) {
            giver.room = giver.room.saturating_add(bytes);
        }
        let receiver = &mut self.brokers[to];
        add(&mut receiver.load, bytes, is_preferred);
        if !partition.original.contains(&to) {
            receiver.room = receiver.room.saturating_sub(bytes);
        }
        for (broker, change) in [(from, -1), (to, 1)] {
            let key = (partition.topic, broker);
            *self.topic_replicas.entry(key).or_default() += change;
        }
    }

    /// Makes one of the partition's replicas its preferred leader.
    pub fn prefer(&mut self, partition: usize, leader: usize) {
        let replicas = &mut self.partitions[partition].replicas;
        if let Some(place) = replicas.iter().position(|&it| it == leader) {
            self.brokers[replicas[0]].load.leaders -= 1;
            self.brokers[leader].load.leaders += 1;
            replicas.swap(0, place);
        }
    }

    /// With `elects`, a partition whose preferred replica does not lead gets a move for that alone.
    pub fn into_plan(self, elects: bool) -> Plan {
        let ids = |brokers: &[usize]| Vec::from_iter(brokers.iter().map(|&it| self.brokers[it].id));
        let racks = |brokers: &[usize]| {
            BTreeSet::from_iter(brokers.iter().map(|&it| self.brokers[it].rack)).len()
        };
        let mut loads = vec![[Load::default(); 2]; self.brokers.len()];
        let (mut moves, mut on_fewer_racks) = (Vec::new(), 0);
        for (position, partition) in self.partitions.iter().enumerate() {
            let (from, to) = (&partition.original, &partition.replicas);
            let lacks_leader = partition.leader.is_some_and(|leader| leader != to[0]);
            let is_moved = from != to || (elects && lacks_leader && self.is_movable(position));
            let leader = if is_moved {
                Some(to[0])
            } else {
                partition.leader
            };
            for (when, replicas, leader) in [(0, from, partition.leader), (1, to, leader)] {
                for &broker in replicas {
                    let leads = leader == Some(broker);
                    add(&mut loads[broker][when], partition.bytes, leads);
                }
            }
            if !is_moved {
                continue;
            }

            let mut left = from.iter().filter(|it| !to.contains(it));
            let emptied = left.find(|&&it| self.brokers[it].is_leaving);
            on_fewer_racks += u64::from(emptied.is_some() && racks(to) < racks(from));
            let planned = Move {
                partition: partition.id,
                from: ids(from),
                to: ids(to),
                bytes: partition.bytes,
                empties: emptied.map(|&it| self.brokers[it].id),
            };
            moves.push(((emptied.is_none(), partition.in_sync), planned));
        }
        moves.sort_by_key(|(urgency, _)| *urgency);
        Plan {
            moves: moves.into_iter().map(|(_, planned)| planned).collect(),
            loads: self.brokers.iter().map(|it| it.id).zip(loads).collect(),
            on_fewer_racks,
            ..Plan::default()
        }
    }
}

fn add(load: &mut Load, bytes: u64, leads: bool) {
    load.replicas += 1;
    load.leaders += u64::from(leads);
    load.bytes = load.bytes.saturating_add(bytes);
}

/// In id order, with those that are unregistered and that a partition still names.
fn brokers(image: &Image, usages: &Usages) -> Vec<Broker> {
    let mut ids = BTreeSet::from_iter(image.brokers().map(|broker| broker.registration.id));
    let states = image.topics().flat_map(|topic| &topic.partitions);
    ids.extend(states.flat_map(|state| &state.replicas));

    let mut racks = BTreeMap::new();
    let broker = |id| {
        let found = image.broker(id);
        let rack = found.and_then(|broker| broker.registration.rack.as_deref());
        let next = racks.len();
        let is_leaving = image.moves().is_leaving(id);
        Broker {
            id,
            rack: *racks.entry(rack).or_insert(next),
            is_member: found.is_some() && !is_leaving,
            is_leaving,
            is_active: image.is_active(id),
            load: Load::default(),
            room: usages.get(&id).map_or(u64::MAX, |usage| room(usage)),
        }
    };
    ids.into_iter().map(broker).collect()
}

/// A partition is as large as its largest replica.
fn sizes(usages: &Usages) -> HashMap<PartitionId, u64> {
    let mut sizes = HashMap::new();
    for &(id, bytes) in usages.values().flat_map(|usage| &usage.replicas) {
        let size = sizes.entry(id).or_insert(0);
        *size = bytes.max(*size);
    }
    sizes
}
