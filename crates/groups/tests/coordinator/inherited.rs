//! A group takes its offsets from a link's source until it is active here.

use std::sync::Arc;

use highwater_groups::{Moment, SourceOffset};
use highwater_metadata::link::{LinkRecord, LinkedTopic};
use highwater_metadata::{Extension, Record};
use highwater_protocol::{Offset, PartitionId};

use crate::harness::*;
use crate::requests::*;

fn replay(broker: &mut Broker, record: LinkRecord) {
    let record = Record::Extension(Extension::Link(record));
    broker.image.replay(&record).unwrap();
}

fn linked() -> Broker {
    let mut broker = Broker::new();
    let topic = Arc::new(LinkedTopic {
        link: "old".into(),
        source_id: None,
        configs: Default::default(),
    });
    let id = broker.image.topic_named("orders").unwrap().id;
    replay(&mut broker, LinkRecord::Topic(id, topic));
    broker
}

/// Returns whether the group took it.
fn inherit(broker: &mut Broker, offset: i64, copied: i64) -> bool {
    let topic = broker.image.topic_named("orders").unwrap().id;
    let offsets = [SourceOffset {
        partition: PartitionId { topic, index: 0 },
        offset: Offset(offset),
        metadata: String::new(),
        copied: Offset(copied),
    }];
    let id = commit("", -1, 0).group_id;
    let (_, taken) = broker.call(0, |shard, context, _, log| {
        let moment = Moment {
            now: context.now,
            wall_clock_ms: context.wall_clock_ms,
            image: context.image,
        };
        shard.inherit_offsets(moment, &id, &offsets, log)
    });
    taken.unwrap()
}

#[test]
fn an_offset_stays_within_the_copy_and_goes_back_only_with_the_source() {
    let mut broker = linked();
    for (source, copied, expected) in [(9, 5, 5), (9, 20, 9), (12, 3, 9), (2, 20, 2)] {
        assert!(inherit(&mut broker, source, copied));
        broker.move_coordinator();
        assert_eq!(broker.offsets(), [expected]);
    }
    let written = broker.log.records.len();
    inherit(&mut broker, 2, 20);
    assert_eq!(broker.log.records.len(), written);
}

#[test]
fn a_commit_here_is_never_overwritten_by_any_coordinator() {
    let mut broker = linked();
    inherit(&mut broker, 5, 20);
    assert_eq!(broker.commit(commit("", -1, 5)), [None]);
    broker.move_coordinator();
    assert!(!inherit(&mut broker, 9, 20));
    assert_eq!(broker.offsets(), [5]);
}

#[test]
fn a_group_that_has_had_a_member_here_is_left_alone() {
    let mut broker = linked();
    inherit(&mut broker, 5, 20);
    let [first, second] = broker.stable_pair();
    assert!(!inherit(&mut broker, 9, 20));
    broker.leave(leave(&[(&first, None), (&second, None)]));
    broker.move_coordinator();
    assert!(!inherit(&mut broker, 9, 20));
    assert_eq!(broker.offsets(), [5]);
}

#[test]
fn what_was_read_before_a_promotion_is_not_written_after_it() {
    let mut broker = linked();
    inherit(&mut broker, 5, 20);
    let id = broker.image.topic_named("orders").unwrap().id;
    replay(&mut broker, LinkRecord::Unlinked(id));
    inherit(&mut broker, 9, 20);
    assert_eq!(broker.offsets(), [5]);
}

#[test]
fn an_inherited_offset_expires_only_after_the_promotion() {
    let mut broker = linked();
    inherit(&mut broker, 5, 20);
    broker.wall_clock_ms += 2 * RETENTION_MS;
    broker.pass(CHECK_SECONDS);
    assert_eq!(broker.offsets(), [5]);

    let id = broker.image.topic_named("orders").unwrap().id;
    replay(&mut broker, LinkRecord::Unlinked(id));
    broker.pass(CHECK_SECONDS);
    assert!(broker.offsets().is_empty());
}
