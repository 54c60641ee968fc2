use super::*;

impl Story {
    fn edit(
        &mut self,
        resource: ConfigResource,
        name: &str,
        edit: ConfigEdit,
    ) -> Result<(), ErrorCode> {
        let edits = [(name.into(), edit)];
        configs::alter(&mut self.draft, &resource, &edits, false, false)
            .map_err(|refusal| refusal.error_code())
    }
}

fn topic() -> ConfigResource {
    ConfigResource::Topic("orders".into())
}

fn set(value: &str) -> ConfigEdit {
    ConfigEdit::Set(value.into())
}

#[test]
fn raising_the_minimum_makes_no_replica_eligible_that_left_under_the_old_one() {
    let mut story = Story::new();
    story.fence(&[3]);
    story
        .edit(ConfigResource::Cluster, "min.insync.replicas", set("3"))
        .unwrap();
    story.fence(&[2]);
    assert_eq!(story.shown(), "leader 1 isr [1] elr [2] last []");

    // The watermark is as frozen under 2 as it was under 3, and moves under 1.
    story
        .edit(ConfigResource::Cluster, "min.insync.replicas", set("2"))
        .unwrap();
    assert_eq!(story.shown(), "leader 1 isr [1] elr [2] last []");
    story.configure("min.insync.replicas", "1");
    story
        .edit(topic(), "min.insync.replicas", ConfigEdit::Delete)
        .unwrap();
    assert_eq!(story.shown(), "leader 1 isr [1] elr [] last []");
}

#[test]
fn appending_to_a_list_that_is_not_set_keeps_its_default() {
    let mut story = Story::new();
    let compact = ConfigEdit::Append("compact".into());
    story.edit(topic(), "cleanup.policy", compact).unwrap();
    let configs = &story.draft.image().topic_named("orders").unwrap().configs;
    assert_eq!(configs["cleanup.policy"], "delete,compact");
}

#[test]
fn the_compaction_lags_stay_in_order_whichever_level_changes() {
    let (mut story, refused) = (Story::new(), Err(ErrorCode::InvalidConfig));
    story.configure("min.compaction.lag.ms", "10");
    assert_eq!(
        story.edit(topic(), "max.compaction.lag.ms", set("9")),
        refused
    );
    let name = "log.cleaner.max.compaction.lag.ms";
    assert_eq!(story.edit(ConfigResource::Cluster, name, set("9")), refused);
    assert_eq!(story.edit(ConfigResource::Cluster, name, set("10")), Ok(()));
    assert_eq!(
        story.edit(topic(), "min.compaction.lag.ms", set("11")),
        refused
    );
}

#[test]
fn added_partitions_continue_the_topics_rotation_of_leaders() {
    let mut story = Story::with_racks(&["", "", ""]);
    let layout = Layout::Counts {
        partitions: Some(2),
        replication_factor: Some(2),
    };
    story.create("orders", layout).unwrap();
    let more = MorePartitions {
        topic: "orders".into(),
        count: 3,
        assignment: None,
    };
    topics::add_partitions(&mut story.draft, &more, false).unwrap();
    let partitions = &story
        .draft
        .image()
        .topic_named("orders")
        .unwrap()
        .partitions;
    let leaders: BTreeSet<_> = partitions.iter().map(|state| state.leader).collect();
    assert_eq!((leaders.len(), partitions[2].isr.len()), (3, 2));

    let refusal = topics::add_partitions(&mut story.draft, &more, false).unwrap_err();
    assert!(refusal.is(ErrorCode::InvalidPartitions));
}

#[test]
fn an_unregistered_brokers_successor_is_not_taken_to_hold_its_records() {
    let mut story = Story::new();
    let unregister = |story: &mut Story| {
        brokers::unregister(&mut story.draft, NodeId(1)).map_err(|refusal| refusal.error_code())
    };
    assert_eq!(unregister(&mut story), Err(ErrorCode::InvalidRequest));
    story.fence(&[3, 2, 1]);
    assert_eq!(unregister(&mut story), Ok(()));
    assert_eq!(
        unregister(&mut story),
        Err(ErrorCode::BrokerIdNotRegistered)
    );

    story.restart(1, Stop::Wipe);
    assert_eq!(story.shown(), "leader -1 isr [] elr [2] last [1]");
}

#[test]
fn the_settings_of_all_topics_cannot_outgrow_one_message() {
    let (mut story, name) = (Story::new(), "leader.replication.throttled.replicas");
    let list = Vec::from_iter((1_000_000_000..1_000_001_300).map(|id| format!("{id}:{id}")));
    let mut throttle = |number: usize| {
        let topic = format!("topic-{number}");
        story
            .create(&topic, Layout::Assigned(vec![ids(&[1])]))
            .unwrap();
        story.edit(
            ConfigResource::Topic(topic),
            name,
            ConfigEdit::Set(list.join(",")),
        )
    };
    let refused = (0..1000).find_map(|number| Some((number, throttle(number).err()?)));
    assert_eq!(refused, Some((585, ErrorCode::PolicyViolation)));
}
