//! Large groups: members who come together share an assignment, and long steps are foreseen.

use std::collections::BTreeSet;
use std::time::Duration;

use highwater_groups::Event;
use highwater_protocol::ErrorCode::*;
use highwater_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;

use crate::consumer::Consumer;
use crate::embedded::*;
use crate::harness::*;
use crate::requests::*;

const JOINS_PER_SECOND: usize = 250;

fn batching() -> Broker {
    let mut broker = Broker::new();
    broker.assignment_interval = Duration::from_secs(1);
    broker.settings.consumer_group_size_max = usize::MAX;
    broker.settings.group_size_max = usize::MAX;
    broker.move_coordinator();
    broker
}

fn on_pattern(id: &str) -> Consumer {
    Consumer {
        topics: vec![],
        regex: Some("events-.*"),
        ..Consumer::new(id)
    }
}

impl Broker {
    fn is_heartbeat_brief(&self, member: &Consumer) -> bool {
        self.is_brief(Event::ConsumerHeartbeat(&member.request()))
    }
}

/// Returns the records that it took, and the heartbeats that were long steps.
fn settle_crowd(size: usize, assignor: &'static str) -> (usize, usize) {
    let mut broker = batching();
    for number in 0..size / 10 {
        broker.set_topic(&format!("events-{number}"), 2 + number as u128, 20);
    }
    broker.set_topic("events-wide", 1_000_000, size);
    let mut members = Vec::from_iter((0..size).map(|number| Consumer {
        assignor: Some(assignor),
        ..on_pattern(&(number * 7919 % size).to_string())
    }));

    let mut long_steps = 0;
    for _ in 0..4 {
        for arrivals in members.chunks_mut(JOINS_PER_SECOND) {
            for member in arrivals {
                long_steps += usize::from(!broker.is_heartbeat_brief(member));
                assert_eq!(member.beat(&mut broker), None);
            }
            broker.pass(1);
        }
    }
    assert_eq!(broker.listing(), "consumer Stable");
    let owned = Vec::from_iter(members.iter().flat_map(|member| &member.owned));
    assert_eq!(owned.len(), 3 * size);
    assert_eq!(BTreeSet::from_iter(owned).len(), 3 * size);
    (broker.log.records.len(), long_steps)
}

#[test]
fn a_thousand_members_settle_with_a_few_records_each_and_a_few_long_steps_in_all() {
    for assignor in ["uniform", "range"] {
        for size in [100, 1000] {
            let (records, long_steps) = settle_crowd(size, assignor);
            assert!(records <= 12 * size, "{records} records for {size}");
            assert!(long_steps <= 8, "{long_steps} long steps for {size}");
        }
    }
}

#[test]
fn a_first_member_is_assigned_at_once_and_the_next_after_the_interval() {
    let mut broker = batching();
    let [mut ann, mut bob] = ["ann", "bob"].map(Consumer::new);
    ann.beat(&mut broker);
    ann.leave(&mut broker);
    ann.beat(&mut broker);
    assert_eq!(ann.indexes(), [0, 1]);

    bob.beat(&mut broker);
    ann.beat(&mut broker);
    assert_eq!((ann.indexes(), bob.epoch), (vec![0, 1], ann.epoch));
    assert_eq!(broker.listing(), "consumer Assigning");

    broker.pass(1);
    assert_eq!(broker.settled([ann, bob])[1].indexes(), [1]);
}

#[test]
fn a_member_gives_up_a_topic_that_it_no_longer_wants_without_waiting_for_an_assignment() {
    let mut broker = batching();
    broker.set_topic("stock", 2, 1);
    let mut ann = Consumer::new("ann");
    ann.topics.push("stock");
    ann.beat(&mut broker);
    ann.topics = vec!["stock"];
    ann.beat(&mut broker);
    assert_eq!(Vec::from_iter(ann.owned), [(2, 0)]);
    assert_eq!(broker.listing(), "consumer Assigning");
}

#[test]
fn a_classic_member_is_told_to_rejoin_only_when_an_assignment_can_be_made() {
    let mut broker = batching();
    Consumer::new("ann").beat(&mut broker);
    let ticket = broker.arrive(join_owning("", &[]));
    let joined = broker.joined(ticket);
    let beat = heartbeat(&joined.member_id, joined.generation_id);
    assert_eq!(broker.heartbeat(beat.clone()), None);
    broker.pass(1);
    assert_eq!(broker.heartbeat(beat), Some(RebalanceInProgress));
}

#[test]
fn an_assignment_that_the_journal_refuses_is_not_made_again_by_every_heartbeat() {
    let mut broker = batching();
    let mut ann = Consumer::new("ann");
    ann.beat(&mut broker);
    broker.pass(1);
    broker.set_topic("orders", 1, 3);
    broker.log.refusal = Some(MessageTooLarge);
    let refused = broker.consumer_heartbeat(ann.request());
    assert!(refused.error_message.unwrap().contains("67108864 bytes"));
    assert!(broker.is_heartbeat_brief(&ann));

    broker.log.refusal = None;
    broker.pass(1);
    assert_eq!(broker.settled([ann])[0].indexes(), [0, 1, 2]);
}

#[test]
fn matching_and_assigning_are_long_and_an_ordinary_heartbeat_is_brief() {
    let mut broker = batching();
    let [ann] = broker.settled([Consumer::new("ann")]);
    assert!(!broker.is_heartbeat_brief(&on_pattern("bob")));
    broker.pass(1);
    broker.create_topic("unrelated", 2);
    assert!(broker.is_heartbeat_brief(&ann));
    broker.set_topic("orders", 1, 3);
    assert!(!broker.is_heartbeat_brief(&ann));

    let mut bob = on_pattern("bob");
    bob.beat(&mut broker);
    broker.pass(1);
    assert!(broker.is_heartbeat_brief(&bob));
    broker.create_topic("another", 3);
    assert!(!broker.is_heartbeat_brief(&bob));
    bob.beat(&mut broker);
    assert!(broker.is_heartbeat_brief(&bob));
    broker.set_topic("another", 3, 5);
    assert!(broker.is_heartbeat_brief(&bob));
}

#[test]
fn in_a_large_classic_group_only_the_steps_that_go_through_everyone_are_long() {
    let mut broker = batching();
    let ids = broker.joined_group(std::array::from_fn::<_, 600, _>(|_| join("")));
    assert!(!broker.is_brief(Event::Sync(&sync(&ids[0], 1, &[]))));
    assert!(broker.is_brief(Event::Sync(&sync(&ids[1], 1, &[]))));
    assert!(broker.is_brief(Event::Heartbeat(&heartbeat(&ids[1], 1))));
    assert!(broker.is_brief(Event::Commit(&commit(&ids[1], 1, 5))));
    assert!(!broker.is_brief(Event::WholeGroup("shop")));
    assert!(!broker.is_brief(Event::WholeShard));
    assert!(broker.is_brief(Event::WholeGroup("another")));

    broker.sync(sync(&ids[0], 1, &[]));
    let long_joins = ids.iter().filter(|id| {
        let is_long = !broker.is_brief(Event::Join(&join(id)));
        broker.join(join(id));
        is_long
    });
    assert_eq!(long_joins.count(), 2);
}

#[test]
fn fetching_all_of_many_offsets_is_long() {
    let mut broker = batching();
    broker.set_topic("orders", 1, 6000);
    let all = OffsetFetchRequestGroup::default()
        .with_group_id(group("shop"))
        .with_topics(None);
    let mut request = commit("", -1, 5);
    broker.commit(request.clone());
    assert!(broker.is_brief(Event::FetchOffsets(&all)));

    let partition = request.topics[0].partitions[0].clone();
    let partitions = (0..6000).map(|index| partition.clone().with_partition_index(index));
    request.topics[0].partitions = partitions.collect();
    assert!(!broker.is_brief(Event::Commit(&request)));
    broker.commit(request);
    assert!(!broker.is_brief(Event::FetchOffsets(&all)));
}
