//! The story that the tests of decisions share: one draft, to which each step adds.

mod access;
mod creating;
mod decommissioning;
mod diagnosis;
mod failover;
mod feature_levels;
mod history;
mod linking;
mod operations;
mod reassigning;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_metadata::control::*;
use highwater_metadata::{BrokerState, Configs, Image, PartitionState, Registration};
use highwater_protocol::*;

use super::*;

/// A cluster whose controller's file sets a minimum ISR of 2.
struct Story {
    draft: Draft,
    incarnations: u128,
}

#[derive(PartialEq)]
enum Stop {
    Clean,
    Crash,
    Wipe,
}

fn ids(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

fn orders() -> PartitionId {
    PartitionId {
        topic: TopicId::from_random(0),
        index: 0,
    }
}

impl Story {
    fn with_racks(racks: &[&str]) -> Self {
        let file = Configs::from([("min.insync.replicas".into(), "2".into())]);
        let mut story = Self {
            draft: Draft::new(&Image::default(), Arc::new(file)),
            incarnations: 0,
        };
        cluster::take_over(
            &mut story.draft,
            FoundingId::from_random(1),
            None,
            Default::default(),
        );
        for (id, rack) in (1..).zip(racks) {
            let mut request = story.registration(id);
            request.registration.rack = Some(rack.to_string());
            brokers::register(&mut story.draft, &request, false).unwrap();
            story.set(&[id], BrokerState::Active);
        }
        story
    }

    /// Brokers 1, 2 and 3 with one partition on all of them.
    fn new() -> Self {
        let mut story = Self::with_racks(&["", "", ""]);
        story
            .create("orders", Layout::Assigned(vec![ids(&[1, 2, 3])]))
            .unwrap();
        story
    }

    fn create(&mut self, name: &str, layout: Layout) -> Result<CreatedTopic, Refusal> {
        let id = TopicId::from_random(self.draft.image().topics().count() as u128 * 2);
        topics::create(
            &mut self.draft,
            &NewTopic {
                id,
                name: name.into(),
                layout,
                configs: Configs::new(),
            },
            false,
        )
    }

    fn registration(&mut self, id: i32) -> Register {
        self.incarnations += 2;
        let registration = Registration {
            id: NodeId(id),
            incarnation: IncarnationId::from_random(self.incarnations),
            directories: vec![DirectoryId::from_random(0)],
            listeners: Vec::new(),
            inter_broker_listener: String::new(),
            rack: None,
            settings: Configs::new(),
        };
        Register {
            registration,
            cluster_id: None,
            intact_since: Vec::new(),
        }
    }

    fn set(&mut self, brokers: &[i32], state: BrokerState) {
        let changes: Vec<_> = brokers.iter().map(|&id| (NodeId(id), state, "")).collect();
        brokers::change_states(&mut self.draft, &changes, &BTreeMap::new());
    }

    fn report_damage(&mut self, broker: NodeId, damaged: &BTreeSet<PartitionId>) {
        brokers::change_states(&mut self.draft, &[], &[(broker, damaged)].into());
    }

    fn fence(&mut self, brokers: &[i32]) {
        brokers
            .iter()
            .for_each(|&id| self.set(&[id], BrokerState::Fenced));
    }

    fn restart(&mut self, id: i32, stop: Stop) {
        let mut request = self.registration(id);
        if self.draft.image().feature_level() > highwater_protocol::FeatureLevel::FIRST {
            highwater_metadata::upgrade::declare_support(&mut request.registration.settings);
        }
        if stop == Stop::Clean {
            request.intact_since.push(
                self.draft
                    .image()
                    .broker(NodeId(id))
                    .unwrap()
                    .registration
                    .incarnation,
            );
        } else if stop == Stop::Wipe {
            request.registration.directories = vec![DirectoryId::from_random(self.incarnations)];
        }
        brokers::register(&mut self.draft, &request, false).unwrap();
        self.set(&[id], BrokerState::Active);
    }

    fn configure(&mut self, name: &str, value: &str) {
        let edits = [(name.into(), ConfigEdit::Set(value.into()))];
        configs::alter(
            &mut self.draft,
            &ConfigResource::Topic("orders".into()),
            &edits,
            false,
            false,
        )
        .unwrap();
    }

    fn proposal(&self, isr: &[i32]) -> AlterPartitions {
        let (state, epoch) = (self.state(), |id| {
            self.draft.image().broker(id).unwrap().epoch
        });
        let isr = ids(isr)
            .into_iter()
            .map(|id| (id, Some(epoch(id))))
            .collect();
        let proposal = IsrProposal {
            leader_epoch: state.leader_epoch,
            partition_epoch: state.partition_epoch,
            isr,
            departures: Vec::new(),
        };
        let broker = state.leader.unwrap();
        AlterPartitions {
            broker,
            epoch: epoch(broker),
            proposals: vec![(orders(), proposal)],
        }
    }

    fn deliver(&mut self, request: &AlterPartitions) -> Result<(), ErrorCode> {
        let result = isr::alter(&mut self.draft, request).and_then(|mut results| results.remove(0));
        result.map_err(|refusal| refusal.error_code())
    }

    fn state(&self) -> &PartitionState {
        self.draft.image().partition(orders()).unwrap()
    }

    fn shown(&self) -> String {
        let PartitionState {
            leader,
            isr,
            elr,
            last_known_elr,
            ..
        } = self.state();
        format!(
            "leader {} isr {isr:?} elr {elr:?} last {last_known_elr:?}",
            NodeId::to_wire(*leader)
        )
    }

    /// Each log is its epochs with their end offsets. Returns who is still awaited.
    fn recover(&mut self, logs: &[(i32, &[(i32, i64)])]) -> Vec<NodeId> {
        let epoch_end = |&(epoch, end): &(i32, i64)| EpochEnd {
            epoch: LeaderEpoch(epoch),
            end: Offset(end),
        };
        let logs: Vec<(_, Vec<_>)> = logs
            .iter()
            .map(|(id, log)| (NodeId(*id), log.iter().map(epoch_end).collect()))
            .collect();
        let logs = logs.iter().map(|(id, log)| (*id, &log[..])).collect();
        let awaited = recovery::awaited(self.state(), &logs);
        if awaited.is_empty() {
            recovery::elect(&mut self.draft, orders(), &logs);
        }
        awaited
    }

    fn after_all_crashed() -> Self {
        let mut story = Self::new();
        story.fence(&[3, 2, 1]);
        (1..=3).for_each(|id| story.restart(id, Stop::Crash));
        assert_eq!(story.shown(), "leader -1 isr [] elr [] last [1, 2]");
        story
    }
}
