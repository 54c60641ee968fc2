//! Raising the feature level.

use highwater_metadata::upgrade::{VoterLevels, declare_support};

use super::*;
use crate::decide::features;

const ONE: FeatureLevel = FeatureLevel(1);

impl Story {
    fn restart_upgraded(&mut self, id: i32) -> Result<Registered, Refusal> {
        let mut request = self.registration(id);
        declare_support(&mut request.registration.settings);
        brokers::register(&mut self.draft, &request, false)
    }

    fn upgraded() -> Self {
        let mut story = Self::new();
        for id in 1..=3 {
            story.restart_upgraded(id).unwrap();
        }
        story
    }

    fn raise(&mut self, voters: &[Option<u8>], validate_only: bool) -> Result<(), String> {
        let levels = voters.iter().map(|newest| newest.map(FeatureLevel));
        let voters: VoterLevels = (101..).map(NodeId).zip(levels).collect();
        let request = RaiseLevel {
            level: ONE,
            validate_only,
        };
        features::raise(&mut self.draft, &request, &voters).map_err(|refusal| refusal.to_string())
    }

    fn level(&self) -> FeatureLevel {
        self.draft.image().feature_level()
    }
}

#[test]
fn a_refusal_names_every_node_that_is_in_the_way() {
    let mut story = Story::new();
    story.fence(&[3]);
    assert_eq!(
        story.raise(&[Some(1), Some(0), None], false).unwrap_err(),
        "The feature level cannot be raised to 1 yet: controller 102 must be restarted on a newer \
         release; controller 103 did not answer; brokers 1, 2 must be restarted on a newer \
         release; fenced broker 3 must be started on a newer release, or unregistered."
    );
    assert_eq!(story.level(), FeatureLevel::FIRST);
}

#[test]
fn a_broker_that_is_rolled_back_stops_the_raise_or_is_refused_after_it() {
    let mut story = Story::upgraded();
    story.restart(2, Stop::Clean);
    assert!(
        story
            .raise(&[Some(1)], false)
            .unwrap_err()
            .contains("broker 2")
    );

    story.restart_upgraded(2).unwrap();
    story.raise(&[Some(1)], false).unwrap();
    let (before, old) = (story.draft.image().clone(), story.registration(2));
    let refusal = brokers::register(&mut story.draft, &old, false).unwrap_err();
    assert!(
        refusal
            .to_string()
            .contains("level 1, and this node's release supports no level above 0")
    );
    assert_eq!(*story.draft.image(), before);
}

#[test]
fn a_broker_of_this_release_is_refused_at_a_level_from_the_future() {
    let mut story = Story::upgraded();
    features::set_level(&mut story.draft, FeatureLevel(FeatureLevel::NEWEST.0 + 1));
    assert!(
        story
            .restart_upgraded(1)
            .unwrap_err()
            .is(ErrorCode::UnsupportedVersion)
    );
}

#[test]
fn a_dry_run_changes_nothing_and_a_repeated_raise_needs_no_voter() {
    let mut story = Story::upgraded();
    story.raise(&[Some(1)], true).unwrap();
    assert_eq!(story.level(), FeatureLevel::FIRST);
    story.raise(&[Some(1)], false).unwrap();
    assert_eq!(story.raise(&[None], false), Ok(()));
    assert_eq!(story.level(), ONE);
}

#[test]
fn a_users_topic_with_the_name_of_the_transaction_log_stops_the_raise() {
    for name in ["__transaction_state", "__transaction.state"] {
        let mut story = Story::upgraded();
        story.set(&[1], BrokerState::Active);
        story
            .create(name, Layout::Assigned(vec![ids(&[1])]))
            .unwrap();
        let refusal = story.raise(&[Some(1)], false).unwrap_err();
        assert!(
            refusal.contains(&format!("topic {name} must be")),
            "{refusal}"
        );

        topics::delete(&mut story.draft, &TopicSelector::Name(name.into())).unwrap();
        assert_eq!(story.raise(&[Some(1)], false), Ok(()));
    }
}

#[test]
fn a_setting_that_the_first_release_would_pass_over_waits_for_the_raise() {
    let set = |story: &mut Story, name: &str, cluster_name: &str, value: &str| {
        let new = NewTopic {
            id: TopicId::from_random(100),
            name: "payments".into(),
            layout: Layout::Assigned(vec![ids(&[1])]),
            configs: Configs::from([(name.into(), value.into())]),
        };
        let created = topics::create(&mut story.draft, &new, true).map(drop);
        let mut alter = |resource: ConfigResource, name: &str| {
            let edits = [(name.to_owned(), ConfigEdit::Set(value.into()))];
            configs::alter(&mut story.draft, &resource, &edits, false, true)
        };
        [
            created,
            alter(ConfigResource::Topic("orders".into()), name),
            alter(ConfigResource::Cluster, cluster_name),
        ]
    };
    let (never, codec) = ("9223372036854775807", "compression.type");
    let record_bytes = "max.decompressed.message.bytes";
    for (name, cluster_name, default, other) in [
        ("flush.ms", "log.flush.interval.ms", never, "100"),
        ("segment.jitter.ms", "log.roll.jitter.ms", "0", "100"),
        (codec, codec, "Producer", "lz4"),
        (record_bytes, record_bytes, "2147483639", "100"),
    ] {
        let mut story = Story::upgraded();
        story.set(&[1], BrokerState::Active);
        for result in set(&mut story, name, cluster_name, default) {
            result.unwrap();
        }
        for result in set(&mut story, name, cluster_name, other) {
            let refusal = result.unwrap_err();
            assert!(refusal.is(ErrorCode::InvalidConfig));
            assert!(refusal.to_string().contains("needs feature level 1"));
        }

        story.raise(&[Some(1)], false).unwrap();
        for result in set(&mut story, name, cluster_name, other) {
            result.unwrap();
        }
    }
}
