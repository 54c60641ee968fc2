//! What the controller accepts of a link's brokers, whose calls may come late.

use highwater_metadata::link::*;
use highwater_metadata::{Era, FeatureLevel};

use super::*;
use crate::decide::features;

const ID: u128 = 7;

fn link(id: u128) -> LinkEdit {
    LinkEdit::Create(Arc::new(Link {
        id,
        name: "old".into(),
        source: SourceAccess {
            bootstrap: Vec::new(),
            client: Default::default(),
        },
        source_cluster_id: String::new(),
        pattern: ".*".into(),
        copies_acls: false,
        throttle: None,
        is_paused: false,
    }))
}

fn copy() -> PartitionId {
    let topic = TopicId::from_random(100);
    PartitionId { topic, index: 0 }
}

fn topic(id: TopicId, name: &str) -> SourceUpdate {
    SourceUpdate::Topic(SourceTopic {
        id,
        name: name.into(),
        source_id: None,
        partitions: 2,
        replication_factor: Some(5),
        configs: Configs::new(),
    })
}

fn copying(origin: i64, epoch: i32) -> Progress {
    Progress::Copying(Checkpoint {
        origin: Offset(origin),
        source_epoch: Some(LeaderEpoch(epoch)),
        caught_up_at_ms: 0,
    })
}

impl Story {
    /// With `orders`, and a linked topic `copied`.
    fn linked() -> Self {
        let mut story = Self::new();
        assert!(links::alter(&mut story.draft, &link(ID)).is_err());
        features::set_level(&mut story.draft, FeatureLevel::TRANSACTIONS);
        links::alter(&mut story.draft, &link(ID)).unwrap();
        assert!(story.follows(topic(copy().topic, "copied")));
        story
    }

    fn follows(&mut self, update: SourceUpdate) -> bool {
        let call = FollowSource {
            link: "old".into(),
            link_id: ID,
            updates: vec![update],
        };
        links::follow(&mut self.draft, call, None)[0].is_ok()
    }

    fn reports(&mut self, leader_epoch: i32, progress: Progress) -> Option<Progress> {
        self.follows(SourceUpdate::Progress(
            copy(),
            LeaderEpoch(leader_epoch),
            progress,
        ));
        self.draft.image().links().progress(copy()).cloned()
    }
}

#[test]
fn progress_never_goes_back_and_never_comes_from_a_deposed_leader() {
    let mut story = Story::linked();
    assert_eq!(story.reports(0, copying(5, 3)), Some(copying(5, 3)));
    assert_eq!(story.reports(0, copying(9, 2)), Some(copying(5, 3)));

    let leader = story.draft.image().partition(copy()).unwrap().leader;
    story.fence(&[leader.unwrap().0]);
    assert_eq!(story.reports(0, copying(5, 4)), Some(copying(5, 3)));
    let stopped = Progress::Stopped(highwater_metadata::link::Stop::Recreated);
    story.reports(1, stopped.clone());
    assert_eq!(story.reports(1, copying(5, 4)), Some(stopped));
}

#[test]
fn a_topic_that_is_ours_or_was_promoted_is_never_linked() {
    let (mut story, fresh) = (Story::linked(), TopicId::from_random(200));
    assert!(!story.follows(topic(orders().topic, "orders")));
    assert!(!story.follows(topic(fresh, "orders")));

    let promote = LinkEdit::Promote {
        link: "old".into(),
        topics: vec![copy().topic],
        is_forced: false,
    };
    links::alter(&mut story.draft, &promote).unwrap();
    assert!(!story.follows(topic(copy().topic, "copied")));
    assert_eq!(story.reports(0, copying(0, 0)), None);
    topics::delete(&mut story.draft, &TopicSelector::Id(copy().topic)).unwrap();
    assert!(!story.follows(topic(fresh, "copied")));
}

#[test]
fn a_link_of_the_same_name_takes_nothing_that_was_meant_for_the_last() {
    let mut story = Story::linked();
    let first_id = story.draft.image().next_producer_id();
    let delete = LinkEdit::Change("old".into(), LinkChange::Delete);
    links::alter(&mut story.draft, &delete).unwrap();
    links::alter(&mut story.draft, &link(ID + 1)).unwrap();
    assert!(!story.follows(topic(TopicId::from_random(200), "late")));
    assert!(first_id > 1 << 32 && story.draft.image().next_producer_id() == first_id);
}

#[test]
fn a_late_update_does_not_bring_a_deleted_copy_back() {
    let (mut story, mut update) = (Story::linked(), topic(copy().topic, "copied"));
    if let SourceUpdate::Topic(topic) = &mut update {
        topic.replication_factor = None;
    }
    assert!(story.follows(update.clone()));
    topics::delete(&mut story.draft, &TopicSelector::Id(copy().topic)).unwrap();
    assert!(!story.follows(update));
}

#[test]
fn restored_metadata_pauses_every_link() {
    let mut story = Story::linked();
    cluster::enter_era(&mut story.draft, Era::default().next().unwrap());
    assert!(story.draft.image().links().named("old").unwrap().is_paused);
}
