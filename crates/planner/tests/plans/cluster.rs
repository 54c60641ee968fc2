//! Makes up clusters, and checks what every plan must keep to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_metadata::moves::{Departure, MoveRecord, Usage, Usages};
use highwater_metadata::{
    Broker, BrokerState, Configs, Extension, Image, PartitionState, Record, Registration, Topic,
};
use highwater_planner::{Goal, Load, Plan, plan};
use highwater_protocol::{BrokerEpoch, IncarnationId, NodeId, PartitionId, TopicId};

pub const MIB: u64 = 1 << 20;

#[derive(Default)]
pub struct Cluster {
    pub image: Image,
    sizes: BTreeMap<PartitionId, u64>,
    pub spaces: BTreeMap<NodeId, (u64, u64)>,
}

pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = (self.0.wrapping_mul(6_364_136_223_846_793_005)).wrapping_add(1_442_695);
        (self.0 >> 33) as usize % bound
    }

    /// Distinct ids from 1 to `brokers`.
    pub fn replicas(&mut self, factor: usize, brokers: usize) -> Vec<i32> {
        let mut replicas = Vec::new();
        while replicas.len() < factor {
            let id = self.below(brokers) as i32 + 1;
            if !replicas.contains(&id) {
                replicas.push(id);
            }
        }
        replicas
    }
}

pub fn ids(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

fn in_sync(replicas: Vec<NodeId>) -> Arc<PartitionState> {
    Arc::new(PartitionState {
        leader: Some(replicas[0]),
        isr: replicas.clone(),
        replicas,
        ..PartitionState::default()
    })
}

impl Cluster {
    /// Each letter is the rack of one broker, from id 1 on.
    pub fn with_racks(racks: &str) -> Self {
        let mut cluster = Self::default();
        for (id, rack) in (1..).zip(racks.chars()) {
            let registration = Registration {
                id: NodeId(id),
                incarnation: IncarnationId::from_random(1),
                directories: Vec::new(),
                listeners: Vec::new(),
                inter_broker_listener: String::new(),
                rack: Some(rack.to_string()),
                settings: Configs::new(),
            };
            cluster.replay(Record::Broker(Arc::new(Broker {
                registration,
                epoch: BrokerEpoch(1),
                state: BrokerState::Active,
            })));
        }
        cluster
    }

    pub fn replay(&mut self, record: Record) {
        self.image.replay(&record).unwrap();
    }

    pub fn record(&mut self, record: MoveRecord) {
        self.replay(Record::Extension(Extension::Moves(record)));
    }

    pub fn decommission(&mut self, id: i32) {
        let departure = Some(Departure::Decommissioning);
        self.record(MoveRecord::Departure(NodeId(id), departure));
    }

    /// Each partition is its replicas and its size.
    pub fn create(&mut self, partitions: impl IntoIterator<Item = (Vec<i32>, u64)>) -> Arc<Topic> {
        let number = self.image.partition_count();
        let (replicas, sizes): (Vec<_>, Vec<_>) = partitions.into_iter().unzip();
        let topic = Arc::new(Topic {
            id: TopicId::from_random((number as u128) << 8),
            name: format!("topic-{number}").into(),
            configs: Configs::new(),
            partitions: replicas.iter().map(|it| in_sync(ids(it))).collect(),
            producers_forgotten_below: 0,
        });
        (self.sizes).extend(topic.partitions().map(|(id, _)| id).zip(sizes));
        self.replay(Record::Topic(topic.clone()));
        topic
    }

    pub fn set(&mut self, id: PartitionId, state: Arc<PartitionState>) {
        let election = None;
        self.replay(Record::Partition {
            id,
            state,
            election,
        });
    }

    pub fn usages(&self) -> Usages {
        let mut held =
            BTreeMap::from_iter(self.image.brokers().map(|it| (it.registration.id, vec![])));
        for (&id, &bytes) in &self.sizes {
            for broker in &self.image.partition(id).unwrap().replicas {
                held.entry(*broker).or_default().push((id, bytes));
            }
        }
        let usage = |(id, replicas)| {
            let usage = Usage::new(replicas, self.spaces.get(&id).copied());
            (id, Arc::new(usage))
        };
        held.into_iter().map(usage).collect()
    }

    pub fn racks_of(&self, replicas: &[NodeId]) -> usize {
        let rack = |id: &NodeId| &self.image.broker(*id).unwrap().registration.rack;
        BTreeSet::from_iter(replicas.iter().map(rack)).len()
    }

    /// Plans, checks the plan, and carries it out.
    pub fn reach(&mut self, goal: Goal) -> Plan {
        let plan = plan(&self.image, &self.usages(), goal);
        self.carry_out(&plan);
        plan
    }

    pub fn carry_out(&mut self, plan: &Plan) {
        let mut on_fewer_racks = 0;
        for planned in &plan.moves {
            let state = self.image.partition(planned.partition).unwrap();
            assert!(!state.is_reassigning() && state.replicas == planned.from);
            assert_eq!(BTreeSet::from_iter(&planned.to).len(), planned.from.len());
            for id in planned.receivers() {
                assert!(self.image.is_active(id) && !self.image.moves().is_leaving(id));
            }
            if self.racks_of(&planned.to) < self.racks_of(&planned.from) {
                assert!(planned.empties.is_some(), "{planned:?} gives up a rack");
                on_fewer_racks += 1;
            }
            self.set(planned.partition, in_sync(planned.to.clone()));
        }
        assert_eq!(plan.on_fewer_racks, on_fewer_racks);

        let mut loads = BTreeMap::from_iter(plan.loads.keys().map(|&id| (id, Load::default())));
        for (&id, &bytes) in &self.sizes {
            let state = self.image.partition(id).unwrap();
            for broker in state.target() {
                let load = loads.get_mut(&broker).unwrap();
                load.replicas += 1;
                load.leaders += u64::from(state.leader == Some(broker));
                load.bytes += bytes;
            }
        }
        assert!(
            loads
                .values()
                .eq(plan.loads.values().map(|[_, after]| after))
        );
    }
}

/// One figure of each broker, as it is after the plan.
pub fn after(plan: &Plan, figure: fn(&Load) -> u64) -> Vec<u64> {
    plan.loads.values().map(|[_, load]| figure(load)).collect()
}

pub fn spread(figures: &[u64]) -> u64 {
    figures.iter().max().unwrap() - figures.iter().min().unwrap()
}

pub fn copies(plan: &Plan) -> u64 {
    plan.moves.iter().map(|planned| planned.copies()).sum()
}
