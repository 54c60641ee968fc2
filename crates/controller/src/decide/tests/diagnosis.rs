//! Reports made with this crate's rules, in the cases that real processes reach only with
//! effort. `tests/observe` has the rest.

use std::sync::Arc;

use highwater_diagnosis::{PartitionStatus, Report};
use highwater_metadata::condition::{Condition, Conditions};
use highwater_metadata::control::{QuorumMember, QuorumStatus};
use highwater_metadata::survey::{ActiveController, ClusterStatus};
use highwater_metadata::{BrokerState, Configs, PartitionState, Record, Registration, Topic};
use highwater_protocol::{IncarnationId, NodeId, TopicId};

use crate::WhatIf;

fn ids(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

fn broker(id: NodeId) -> Record {
    let registration = Registration {
        id,
        incarnation: IncarnationId::from_random(1),
        directories: Vec::new(),
        listeners: Vec::new(),
        inter_broker_listener: String::new(),
        rack: None,
        settings: Configs::new(),
    };
    let (epoch, state) = (Default::default(), BrokerState::Active);
    Record::Broker(Arc::new(highwater_metadata::Broker {
        registration,
        epoch,
        state,
    }))
}

/// Brokers 1, 2 and 3, all running, with one partition and a minimum of 1.
fn survey(voters: &[i32], isr: &[i32]) -> ClusterStatus {
    let replicas = ids(&[1, 2, 3]);
    let state = PartitionState {
        replicas: replicas.clone(),
        isr: ids(isr),
        leader: Some(NodeId(1)),
        ..Default::default()
    };
    let topic = Record::Topic(Arc::new(Topic {
        id: TopicId::from_random(1),
        name: "orders".into(),
        configs: Configs::new(),
        partitions: vec![Arc::new(state)],
        producers_forgotten_below: 0,
    }));
    let member = |id| QuorumMember {
        id,
        endpoint: "here:1".parse().unwrap(),
        is_voter: true,
        log_end: 1,
        silent_ms: Some(0),
    };
    let quorum = QuorumStatus {
        leader: NodeId(voters[0]),
        term: 1,
        committed: 1,
        members: ids(voters).into_iter().map(member).collect(),
        observers: Vec::new(),
    };
    let records = replicas
        .iter()
        .copied()
        .map(broker)
        .chain([topic])
        .collect();
    ClusterStatus {
        metadata: highwater_metadata::Snapshot {
            records,
            ..Default::default()
        },
        controllers: ids(voters).into_iter().map(|id| (id, true)).collect(),
        active: Some(ActiveController {
            quorum,
            settings: Configs::new(),
        }),
        replicas: replicas.into_iter().map(|id| (id, Vec::new())).collect(),
    }
}

fn report(survey: &ClusterStatus) -> Report {
    Report::new(survey, &Conditions::new(), None, "", WhatIf::new).unwrap()
}

fn failures(survey: &ClusterStatus) -> usize {
    report(survey).partitions[0].failures_to_block_writes
}

fn reasons(survey: &ClusterStatus, nodes: &[i32]) -> Vec<String> {
    report(survey).reasons_not_to_stop(&ids(nodes)).unwrap()
}

#[test]
fn brokers_that_are_also_controllers_block_writes_by_ending_the_quorum() {
    assert_eq!(failures(&survey(&[101], &[1, 2, 3])), 3);
    assert_eq!(failures(&survey(&[1, 2, 3], &[1, 2, 3])), 2);
    assert_eq!(failures(&survey(&[2], &[1, 2, 3])), 1);
    assert_eq!(
        reasons(&survey(&[1, 2, 3], &[1, 2, 3]), &[1, 2]),
        ["The quorum needs 2 of its 3 controllers, and would have 1."]
    );
}

#[test]
fn unclean_election_in_the_controllers_own_file_counts() {
    let mut survey = survey(&[101], &[1]);
    assert_eq!(failures(&survey), 1);
    assert_eq!(reasons(&survey, &[1]), ["orders-0 would have no leader."]);

    let settings = &mut survey.active.as_mut().unwrap().settings;
    settings.insert("unclean.leader.election.enable".into(), "true".into());
    assert_eq!(failures(&survey), 3);
    assert_eq!(
        reasons(&survey, &[1]),
        ["orders-0 would have an unclean election, which may lose data."]
    );
}

#[test]
fn a_broker_that_is_silent_and_not_yet_fenced_is_not_counted_on() {
    let mut survey = survey(&[101], &[1, 2]);
    assert!(reasons(&survey, &[1]).is_empty());
    survey.replicas.remove(&NodeId(2));
    assert_eq!(reasons(&survey, &[1]), ["orders-0 would have no leader."]);
}

#[test]
fn a_controller_that_is_being_readmitted_is_not_counted_on() {
    let mut survey = survey(&[101, 102, 103], &[1, 2, 3]);
    assert!(reasons(&survey, &[101]).is_empty());
    survey.active.as_mut().unwrap().quorum.members[2].is_voter = false;
    assert_eq!(reasons(&survey, &[101]).len(), 1);
    assert!(!report(&survey).quorum.is_whole);
}

#[test]
fn a_silent_leader_serves_nothing_whatever_the_isr_is() {
    let mut survey = survey(&[101], &[1, 2, 3]);
    survey.replicas.remove(&NodeId(1));
    for status in [PartitionStatus::Stalled, PartitionStatus::Offline] {
        let partition = &report(&survey).partitions[0];
        assert_eq!(partition.status, status);
        assert!(partition.verdict[0].contains("nothing can be written or read"));
        survey.active = None;
    }
}

#[test]
fn a_broker_that_cannot_write_is_named_and_not_counted_on() {
    let (mut refusing, mut hung) = (Condition::default(), Condition::default());
    (refusing.cannot_write, hung.is_disk_hung) = (true, true);
    for (condition, fault) in [(refusing, "takes no writes"), (hung, "hangs")] {
        let conditions = Conditions::from([(NodeId(2), condition)]);
        let report =
            Report::new(&survey(&[101], &[1, 2]), &conditions, None, "", WhatIf::new).unwrap();

        let problem = report.disk_problems().next().unwrap();
        assert!(problem.starts_with(&format!("A disk of broker 2 {fault}.")));
        assert!(!report.partitions[0].accepts_acks_all);
        assert_eq!(
            report.reasons_not_to_stop(&ids(&[1])).unwrap(),
            ["orders-0 would depend on broker 2, where nothing can be written to disk."]
        );
        assert!(report.reasons_not_to_stop(&ids(&[2])).unwrap().is_empty());
    }
}

#[test]
fn topics_share_a_warning_only_if_the_same_options_mend_them() {
    let mut survey = survey(&[101], &[1, 2, 3]);
    let state = PartitionState {
        replicas: ids(&[1, 2]),
        ..Default::default()
    };
    survey.metadata.records.push(Record::Topic(Arc::new(Topic {
        id: TopicId::from_random(9),
        name: "-pair".into(),
        configs: Configs::new(),
        partitions: vec![Arc::new(state)],
        producers_forgotten_below: 0,
    })));
    let report = report(&survey);
    let commands: Vec<_> = report
        .risks_alike()
        .map(|alike| &alike[0].command)
        .collect();
    assert_eq!(
        commands,
        [
            "highwater topics alter orders --config min.insync.replicas=2",
            "highwater topics alter --replication-factor 3 --config min.insync.replicas=2 -- -pair",
        ]
    );
}
