//! Rebuilding a quorum, from the evidence to the choice of each first leader.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_metadata::link::{Link, LinkRecord, SourceAccess};
use highwater_metadata::recovery::{HeldReplica, Inventory};
use highwater_metadata::settings::Settings;
use highwater_metadata::*;
use highwater_protocol::*;
use highwater_security::Secret;

use super::evidence::Evidence;
use super::plan::{Request, draw_up};
use super::{Findings, RebuildError, Source};
use crate::decide::comparison::choose;
use crate::quorum::Survivor;

const CONTROLLER: NodeId = NodeId(101);

fn ids(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

fn partition(topic: u128, index: i32) -> PartitionId {
    let topic = TopicId::from_random(topic << 1);
    PartitionId { topic, index }
}

fn change(image: &Image, records: Vec<Record>) -> Change {
    let base = image.version();
    Change { base, records }
}

fn after(image: &Image, record: Record) -> Image {
    image.apply(&change(image, vec![record])).unwrap()
}

fn topic(number: u128, name: &str, isr: &[i32]) -> Record {
    Record::Topic(Arc::new(Topic {
        id: partition(number, 0).topic,
        name: name.into(),
        configs: Configs::from([("min.insync.replicas".into(), "2".into())]),
        producers_forgotten_below: 0,
        partitions: vec![Arc::new(PartitionState {
            replicas: ids(&[1, 2, 3]),
            isr: ids(isr),
            leader: Some(NodeId(isr[0])),
            leader_epoch: LeaderEpoch(5),
            ..PartitionState::default()
        })],
    }))
}

/// Brokers 1 to 3, and topic 1 on all of them.
fn cluster(founding: u128, isr: &[i32]) -> Image {
    let broker = |id| {
        let registration = Registration {
            id,
            incarnation: IncarnationId::from_random(0),
            directories: Vec::new(),
            listeners: Vec::new(),
            inter_broker_listener: String::new(),
            rack: None,
            settings: Configs::new(),
        };
        Record::Broker(Arc::new(Broker {
            registration,
            epoch: BrokerEpoch(1),
            state: BrokerState::Active,
        }))
    };
    let (level, since) = (FeatureLevel::NEWEST, ImageVersion(1));
    let mut records = vec![
        Record::Founded(highwater_metadata::Cluster {
            id: "ours".into(),
            founding: FoundingId::from_random(founding << 1),
        }),
        Record::Extension(Extension::FeatureLevel { level, since }),
        topic(1, "orders", isr),
    ];
    records.extend(ids(&[1, 2, 3]).into_iter().map(broker));
    let blank = Image::default();
    blank.apply(&change(&blank, records)).unwrap()
}

fn inventory(broker: i32, copy: &Image, held: &[(&str, PartitionId, i32)]) -> Inventory {
    let replica = |&(topic, id, epoch): &(&str, PartitionId, i32)| HeldReplica {
        id,
        topic: topic.into(),
        last_epoch: Some(LeaderEpoch(epoch)),
    };
    Inventory {
        broker: NodeId(broker),
        founding: copy.cluster().map(|cluster| cluster.founding),
        metadata: Some(copy.snapshot()),
        is_current: false,
        replicas: held.iter().map(replica).collect(),
    }
}

fn evidence(inventories: impl IntoIterator<Item = Inventory>) -> Evidence {
    let mut evidence = Evidence::default();
    (inventories.into_iter()).for_each(|inventory| evidence.add_inventory(inventory));
    evidence
}

fn rebuild(evidence: Evidence) -> Result<(Image, Findings), RebuildError> {
    let voters = "101@c1:9093,102@c2:9093,103@c3:9093";
    rebuild_with(evidence, ("controller.quorum.voters", voters))
}

fn rebuild_with(
    evidence: Evidence,
    quorum: (&str, &str),
) -> Result<(Image, Findings), RebuildError> {
    let configs = [
        ("node.id", "101"),
        ("process.roles", "controller"),
        ("listeners", "CONTROLLER://c1:9093"),
        ("controller.listener.names", "CONTROLLER"),
        quorum,
    ];
    let configs = configs.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let request = Request {
        settings: &Settings::from_configs(configs.into()).unwrap(),
        neighbours: BTreeMap::new(),
        founding: FoundingId::from_random(99 << 1),
        now_ms: 0,
    };
    draw_up(evidence, &request)
}

fn says(findings: &Findings, text: &str) -> bool {
    findings.notes.iter().any(|note| note.contains(text))
}

fn controller_at(host: &str) -> Endpoint {
    Endpoint {
        host: host.to_owned(),
        port: 9093,
    }
}

/// Each log is given by where its epochs end.
fn leader(image: &Image, logs: &[(i32, &[(i32, i64)])]) -> Option<(i32, Election)> {
    let end = |&(epoch, end): &(i32, i64)| EpochEnd {
        epoch: LeaderEpoch(epoch),
        end: Offset(end),
    };
    let logs = logs.iter();
    let logs: Vec<(NodeId, Vec<_>)> =
        (logs.map(|(id, log)| (NodeId(*id), log.iter().map(end).collect()))).collect();
    let logs = logs.iter().map(|(id, log)| (*id, &log[..])).collect();
    choose(image, partition(1, 0), &logs).map(|(leader, election)| (leader.0, election))
}

/// The logs' last records are of `epoch`, and the `unsure` brokers have crashed.
fn recovered(isr: &[i32], epoch: i32, unsure: &[i32]) -> Image {
    let held = [("orders", partition(1, 0), epoch)];
    let (image, _) = rebuild(evidence([inventory(1, &cluster(1, isr), &held)])).unwrap();
    let mut recovery = image.recovery().unwrap().clone();
    recovery.unsure.extend(ids(unsure));
    let record = Extension::Quorum(controllers::QuorumRecord::Recovery(recovery));
    after(&image, Record::Extension(record))
}

#[test]
fn too_few_missing_replicas_to_hold_a_record_alone_are_not_waited_for() {
    let two: &[(i32, &[(i32, i64)])] = &[(2, &[(5, 8)]), (3, &[(5, 9)])];
    assert_eq!(
        leader(&recovered(&[1, 2, 3], 5, &[]), two),
        Some((3, Election::FromElr))
    );
    assert_eq!(leader(&recovered(&[1, 2, 3], 5, &[]), &two[..1]), None);
    assert_eq!(leader(&recovered(&[1, 2, 3], 5, &[2]), two), None);
    // Only broker 1 was in sync.
    assert_eq!(leader(&recovered(&[1], 5, &[]), two), None);
    // A log shows a later leader than the metadata knows of.
    assert_eq!(leader(&recovered(&[1, 2, 3], 6, &[]), two), None);
}

#[test]
fn a_higher_epoch_on_an_abandoned_branch_does_not_win() {
    let logs: &[(i32, &[(i32, i64)])] = &[(1, &[(3, 9)]), (2, &[(3, 9)]), (3, &[(3, 4), (4, 20)])];
    assert_eq!(
        leader(&recovered(&[1, 2], 4, &[]), logs),
        Some((1, Election::FromElr))
    );
    let crashed = recovered(&[1, 2], 4, &[1, 2]);
    assert_eq!(leader(&crashed, logs), Some((1, Election::MostCompleteLog)));
    assert_eq!(leader(&recovered(&[1, 2], 6, &[]), logs), None);
}

#[test]
fn a_replica_that_its_broker_has_not_seen_deleted_is_not_taken_back_in() {
    let with = after(&cluster(1, &[1]), topic(2, "gone", &[1]));
    let latest = after(&with, Record::TopicDeleted(partition(2, 0).topic));
    let held = [("gone", partition(2, 0), 0), ("new", partition(3, 1), 0)];
    let inventories = [inventory(1, &with, &held), inventory(2, &latest, &[])];
    let (image, findings) = rebuild(evidence(inventories)).unwrap();

    assert_eq!(findings.source, Source::Broker(NodeId(2)));
    assert_eq!(findings.adopted_topics, ["new"]);
    // Broker 3 has not answered, and may hold any of it.
    let states = &image.topic_named("new").unwrap().partitions;
    assert_eq!(
        [&states[0].replicas, &states[1].replicas],
        [&ids(&[3]), &ids(&[1, 3])]
    );
    assert!(findings.waiting.contains(&("new".to_owned(), 1)));
}

#[test]
fn a_topic_that_was_created_again_replaces_the_one_that_nobody_holds() {
    let copy = cluster(1, &[1]);
    let again = ("orders", partition(2, 0), 0);
    let all = |first: &[_]| {
        [(1, first), (2, &[again]), (3, &[])].map(|(id, held)| inventory(id, &copy, held))
    };
    let id_after = |first: &[_]| {
        let (image, _) = rebuild(evidence(all(first))).unwrap();
        image.topic_named("orders").unwrap().id
    };
    assert_eq!(id_after(&[]), partition(2, 0).topic);
    assert_eq!(
        id_after(&[("orders", partition(1, 0), 0)]),
        partition(1, 0).topic
    );
}

#[test]
fn the_end_of_a_survivors_log_counts_unless_another_leader_replaced_it() {
    let committed = cluster(1, &[1]);
    let first = change(&committed, vec![topic(2, "first", &[1])]);
    let next = committed.apply(&first).unwrap();
    let tail = [first, change(&next, vec![topic(3, "second", &[1])])].map(Arc::new);
    let source = |copy: &Image| {
        let mut evidence = evidence([inventory(1, copy, &[])]);
        let (committed, tail) = (committed.clone(), tail.to_vec());
        let survivor = Survivor {
            committed,
            tail,
            has_voted: true,
        };
        evidence.add_survivor(CONTROLLER, Some(survivor));
        let (image, findings) = rebuild(evidence).unwrap();
        (findings.source, image.topics().count())
    };
    assert_eq!(source(&next), (Source::Controller(CONTROLLER), 3));
    let other = after(&committed, topic(4, "other", &[1]));
    assert_eq!(source(&other), (Source::Broker(NodeId(1)), 2));
}

#[test]
fn a_second_recovery_goes_past_the_first_and_keeps_its_doubts() {
    let first = recovered(&[1, 2], 5, &[2]);
    let (second, _) = rebuild(evidence([inventory(1, &first, &[])])).unwrap();
    let [before, now] = [&first, &second].map(|image| image.recovery().unwrap());
    assert!(now.leader_epoch > before.leader_epoch && now.unsure == before.unsure);
    assert!(second.next_producer_id() > first.next_producer_id());
    assert_eq!(now.ancestors.len(), 2);
    assert!(now.has_skipped(first.version().next()) && !now.has_skipped(first.version()));
    assert!(second.awaits_comparison(second.partition(partition(1, 0)).unwrap()));
}

#[test]
fn evidence_that_does_not_fit_is_refused() {
    let refusal = |evidence| rebuild(evidence).unwrap_err().to_string();
    let ours = inventory(1, &cluster(1, &[1]), &[]);
    assert!(refusal(Evidence::default()).contains("found no metadata"));

    let mut mixed = evidence([ours.clone()]);
    mixed.add_image(Source::Backup, cluster(2, &[1]));
    assert_eq!(
        refusal(mixed),
        "broker 1 and the backup belong to different clusters"
    );

    let mut early = ours.clone();
    early.metadata = Some(cluster(1, &[1]).snapshot_for_clients());
    assert!(refusal(evidence([early])).contains("feature level 0"));

    let is_current = true;
    let working = Inventory { is_current, ..ours };
    assert!(refusal(evidence([working])).contains("nothing to recover"));
}

#[test]
fn a_recovery_that_never_ran_counts_only_as_what_it_was_made_from() {
    let older = cluster(1, &[1]);
    let base = after(&older, topic(2, "known", &[1]));
    let later = after(&base, topic(3, "later", &[1]));
    let (first, _) = rebuild(evidence([inventory(1, &base, &[])])).unwrap();
    let again = |copy: &Image, has_voted| {
        let mut evidence = Evidence::default();
        let survivor = Survivor {
            committed: first.clone(),
            tail: Vec::new(),
            has_voted,
        };
        evidence.add_survivor(CONTROLLER, Some(survivor));
        evidence.add_inventory(inventory(1, copy, &[]));
        let (_, findings) = rebuild(evidence).unwrap();
        (
            findings.source,
            findings.topics,
            says(&findings, "stay lost"),
        )
    };
    let (own, broker) = (Source::Controller(CONTROLLER), Source::Broker(NodeId(1)));
    assert_eq!(again(&later, false), (broker, 3, false));
    assert_eq!(again(&base, false), (broker, 2, false));
    assert_eq!(again(&older, false), (own, 2, false));
    assert_eq!(again(&later, true), (own, 2, true));
}

#[test]
fn unused_recoveries_in_a_row_count_as_what_the_first_was_made_from() {
    let base = cluster(1, &[1]);
    let later = after(&base, topic(2, "later", &[1]));
    let again = |committed: Image, copy: Option<&Image>| {
        let mut evidence = evidence(copy.map(|copy| inventory(1, copy, &[])));
        let survivor = Survivor {
            committed,
            tail: Vec::new(),
            has_voted: false,
        };
        evidence.add_survivor(CONTROLLER, Some(survivor));
        rebuild(evidence).unwrap()
    };
    let (first, _) = rebuild(evidence([inventory(1, &base, &[])])).unwrap();
    let (second, _) = again(first.clone(), None);
    let (_, findings) = again(second, Some(&later));
    assert_eq!(findings.source, Source::Broker(NodeId(1)));

    let used = after(&first, topic(3, "since", &[1]));
    let (second, _) = rebuild(evidence([inventory(1, &used, &[])])).unwrap();
    let (_, findings) = again(second, Some(&later));
    assert_eq!(findings.source, Source::Controller(CONTROLLER));
}

#[test]
fn every_link_is_paused() {
    let link = Link {
        id: 1,
        name: "east".into(),
        source: SourceAccess {
            bootstrap: Vec::new(),
            client: Secret::new(Configs::new()),
        },
        source_cluster_id: "theirs".into(),
        pattern: ".*".into(),
        copies_acls: false,
        throttle: None,
        is_paused: false,
    };
    let record = Record::Extension(Extension::Link(LinkRecord::Link(link.into())));
    let copy = after(&cluster(1, &[1]), record);
    let (image, findings) = rebuild(evidence([inventory(1, &copy, &[])])).unwrap();
    assert!(image.links().named("east").unwrap().is_paused);
    assert!(says(&findings, "Link east will be paused"));
}

#[test]
fn controllers_that_are_not_heard_or_not_taken_over_are_named() {
    let mut found = evidence([inventory(1, &cluster(1, &[1]), &[])]);
    found.unheard.extend(["c1", "c2"].map(controller_at));
    let servers = ("controller.quorum.bootstrap.servers", "c1:9093,c2:9093");
    let (_, findings) = rebuild_with(found, servers).unwrap();
    for text in ["answered at", "controllers add ID"] {
        assert!(says(&findings, &format!("{text} c2:9093")));
        assert!(!says(&findings, &format!("{text} c1:9093")));
    }
}

#[test]
fn an_address_that_the_brokers_may_not_know_is_named() {
    let warns = |host| {
        let roster = controllers::Roster {
            controllers: [(CONTROLLER, controller_at(host))].into(),
            ..Default::default()
        };
        let record = Extension::Quorum(controllers::QuorumRecord::Roster(roster));
        let copy = after(&cluster(1, &[1]), Record::Extension(record));
        let (_, findings) = rebuild(evidence([inventory(1, &copy, &[])])).unwrap();
        says(&findings, "do not name c1:9093")
    };
    assert!(warns("gone") && !warns("c1"));

    let (_, findings) = rebuild(evidence([inventory(1, &cluster(1, &[1]), &[])])).unwrap();
    assert!(!says(&findings, "do not name"));
}

#[test]
fn a_copy_that_cannot_be_read_is_named_and_its_broker_still_vouches_for_the_quorum() {
    let copy = cluster(1, &[1]);
    let with = |is_current| {
        let mut broken = Inventory {
            is_current,
            ..inventory(2, &copy, &[])
        };
        let records = &mut broken.metadata.as_mut().unwrap().records;
        records.push(Record::BrokerState(NodeId(9), BrokerState::Fenced));
        rebuild(evidence([inventory(1, &copy, &[]), broken]))
    };
    assert!(says(&with(false).unwrap().1, "broker 2 cannot be read"));
    assert!(matches!(with(true), Err(RebuildError::QuorumWorks(_))));
}

#[test]
fn a_missing_broker_keeps_a_topic_alive_only_if_no_other_has_dropped_it() {
    let copy = cluster(1, &[1]);
    let id_after = |other: i32| {
        let held = [("orders", partition(2, 0), 0)];
        let (image, _) = rebuild(evidence([inventory(other, &copy, &held)])).unwrap();
        image.topic_named("orders").unwrap().id
    };
    assert_eq!(id_after(1), partition(2, 0).topic);
    // Broker 4 never had the old one.
    assert_eq!(id_after(4), partition(1, 0).topic);
}

#[test]
fn a_partition_that_may_have_moved_to_a_missing_broker_waits_for_it() {
    let base = cluster(1, &[1, 2, 3]);
    let mut fourth = base.broker(NodeId(3)).unwrap().clone();
    fourth.registration.id = NodeId(4);
    let copy = after(&base, Record::Broker(Arc::new(fourth)));
    let held = [("orders", partition(1, 0), 5)];
    let outcome = |third: Inventory| {
        let others = [1, 2].map(|id| inventory(id, &copy, &held));
        let (image, findings) = rebuild(evidence(others.into_iter().chain([third]))).unwrap();
        let replicas = image.partition(partition(1, 0)).unwrap().replicas.clone();
        (replicas, findings.waiting.len())
    };
    assert_eq!(outcome(inventory(3, &copy, &[])), (ids(&[1, 2, 3, 4]), 1));
    assert_eq!(outcome(inventory(3, &copy, &held)), (ids(&[1, 2, 3]), 0));
    // Neither a broker that never heard of the topic shows a move, nor a new disk.
    let mut earlier = after(&copy, Record::TopicDeleted(partition(1, 0).topic)).snapshot();
    earlier.version = base.version();
    let unaware = inventory(3, &Image::restore(&earlier).unwrap(), &[]);
    assert_eq!(outcome(unaware), (ids(&[1, 2, 3]), 0));
    let blank = Inventory {
        founding: None,
        metadata: None,
        ..inventory(3, &copy, &[])
    };
    assert_eq!(outcome(blank), (ids(&[1, 2, 3]), 0));
}

#[test]
fn a_removed_replica_is_taken_back_in_if_its_partition_may_have_moved_back() {
    let earlier = cluster(1, &[2, 3]);
    let mut orders = (**earlier.topic_named("orders").unwrap()).clone();
    Arc::make_mut(&mut orders.partitions[0]).replicas = ids(&[2, 3]);
    let removed = after(&earlier, Record::Topic(Arc::new(orders)));
    let replicas = |latest: &Image| {
        let held = [("orders", partition(1, 0), 5)];
        let copies = [(1, &earlier), (2, latest), (3, latest)];
        let (image, _) =
            rebuild(evidence(copies.map(|(id, it)| inventory(id, it, &held)))).unwrap();
        image.partition(partition(1, 0)).unwrap().replicas.clone()
    };
    assert_eq!(replicas(&removed), ids(&[2, 3, 1]));
    let while_down = after(
        &removed,
        Record::BrokerState(NodeId(1), BrokerState::Fenced),
    );
    assert_eq!(replicas(&while_down), ids(&[2, 3]));
}

#[test]
fn an_era_that_the_lost_quorum_entered_after_the_last_copy_is_not_used_again() {
    let copy = cluster(1, &[1, 2, 3]);
    let held = [("orders", partition(1, 0), 5)];
    let (image, _) = rebuild(evidence([1, 2, 3].map(|id| inventory(id, &copy, &held)))).unwrap();

    // What a broker with these logs asks for when it doubts them.
    let forgotten = Era::of(LeaderEpoch(5)).next().unwrap();
    let state = image.partition(partition(1, 0)).unwrap();
    assert!(Era::of(state.leader_epoch) > forgotten);
    assert!(image.next_producer_id() >= forgotten.next().unwrap().first_producer_id());
}
