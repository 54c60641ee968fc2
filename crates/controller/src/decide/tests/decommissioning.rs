//! What a broker that is being decommissioned may be given, and which orders are refused.

use std::time::Duration;

use highwater_metadata::moves::{GiveOrder, Move, MoveRate, Order, Usage, Usages};

use super::*;
use crate::decide::features::set_level;
use crate::decide::moves::Step;
use crate::mover::Mover;

impl Story {
    /// Brokers 1 to 5 at the newest feature level, with one partition on the first three.
    fn with_spare_brokers() -> Self {
        let mut story = Self::with_racks(&[""; 5]);
        set_level(&mut story.draft, FeatureLevel::NEWEST);
        let layout = Layout::Assigned(vec![ids(&[1, 2, 3])]);
        story.create("orders", layout).unwrap();
        story
    }

    fn order(&mut self, order: Order) -> Result<(), ErrorCode> {
        let given = GiveOrder {
            order,
            bytes_per_second: None,
        };
        orders::give(&mut self.draft, &given).map_err(|refusal| refusal.error_code())
    }

    fn step(&mut self, step: Step) {
        moves::take(&mut self.draft, step, &|_, _: &[NodeId]| true);
    }
}

fn off_broker_3() -> Step {
    Step::Start(Move {
        partition: orders(),
        from: ids(&[1, 2, 3]),
        to: ids(&[1, 2, 4]),
        bytes: 0,
        empties: Some(NodeId(3)),
    })
}

#[test]
fn a_broker_that_is_being_decommissioned_gets_nothing_new() {
    let mut story = Story::with_spare_brokers();
    story.order(Order::Decommission(NodeId(5))).unwrap();
    let counts = |factor| Layout::Counts {
        partitions: Some(20),
        replication_factor: Some(factor),
    };
    story.create("placed", counts(4)).unwrap();
    assert!(moves::holds_nothing(story.draft.image(), NodeId(5)));

    let refusals = [
        story.create("wide", counts(5)).map(drop),
        (story.create("named", Layout::Assigned(vec![ids(&[5])]))).map(drop),
        reassignment::start(&mut story.draft, orders(), &ids(&[1, 2, 5]), true),
    ];
    for refusal in refusals.map(|it| it.unwrap_err().to_string()) {
        assert!(refusal.contains("being decommissioned"), "{refusal}");
    }
}

#[test]
fn a_throttle_ends_with_its_order_however_soon_the_next_comes() {
    let mut story = Story::with_spare_brokers();
    let throttled = GiveOrder {
        order: Order::Decommission(NodeId(3)),
        bytes_per_second: Some(1),
    };
    orders::give(&mut story.draft, &throttled).unwrap();
    let rate_after = |story: &mut Story, orders: &[Order]| {
        for &order in orders {
            story.order(order).unwrap();
        }
        story.step(Step::Pace(50));
        story.draft.image().moves().rate()
    };
    let rate = rate_after(&mut story, &[throttled.order]);
    assert_eq!(rate, Some(MoveRate::Fixed(1)));
    let cancel = Order::CancelDecommission(NodeId(3));
    let rate = rate_after(&mut story, &[cancel, throttled.order]);
    assert_eq!(rate, Some(MoveRate::Automatic(50)));
}

#[test]
fn an_order_that_cannot_be_carried_out_is_refused() {
    let mut story = Story::with_spare_brokers();
    let decommission = |id| Order::Decommission(NodeId(id));
    assert_eq!(
        story.order(decommission(9)),
        Err(ErrorCode::BrokerIdNotRegistered)
    );
    assert_eq!(
        story.order(Order::CancelBalance),
        Err(ErrorCode::InvalidRequest)
    );
    story.fence(&[1]);
    assert_eq!(
        story.order(Order::Balance),
        Err(ErrorCode::BrokerNotAvailable)
    );

    for order in [
        decommission(1),
        decommission(1),
        decommission(4),
        Order::Balance,
    ] {
        assert_eq!(story.order(order), Ok(()));
    }
    // Broker 5 holds nothing, but the replica of broker 1 needs it.
    assert_eq!(
        story.order(decommission(5)),
        Err(ErrorCode::InvalidReplicationFactor)
    );
    let image = story.draft.image();
    assert_eq!(
        Image::restore(&image.snapshot()).unwrap().moves(),
        image.moves()
    );
}

#[test]
fn a_step_that_was_chosen_on_older_metadata_is_skipped() {
    let changes: [fn(&mut Story); 4] = [
        |story| story.order(Order::CancelDecommission(NodeId(3))).unwrap(),
        |story| story.order(Order::Decommission(NodeId(4))).unwrap(),
        |story| story.fence(&[4]),
        |story| reassignment::start(&mut story.draft, orders(), &ids(&[5, 2, 3]), true).unwrap(),
    ];
    for change in changes.map(Some).into_iter().chain([None]) {
        let mut story = Story::with_spare_brokers();
        story.order(Order::Decommission(NodeId(3))).unwrap();
        change.inspect(|change| change(&mut story));
        story.step(off_broker_3());
        story.step(Step::Retire(NodeId(3)));
        assert_eq!(story.state().adding == ids(&[4]), change.is_none());
        assert!(story.draft.image().is_active(NodeId(3)));
    }
}

#[test]
fn a_move_is_not_undone_while_its_new_replica_holds_one_of_the_needed_copies() {
    let mut story = Story::with_spare_brokers();
    story.configure("min.insync.replicas", "3");
    story.configure("unclean.leader.election.enable", "true");
    story.order(Order::Decommission(NodeId(3))).unwrap();
    story.step(off_broker_3());
    story.restart(2, Stop::Wipe);
    story.deliver(&story.proposal(&[1, 3, 4])).unwrap();
    story.step(Step::Undo(orders()));
    assert_eq!(story.state().isr, ids(&[1, 4, 3]));
}

/// Brokers 1 and 2 are leaving, for 4 and 5. Broker 4 is in sync already.
fn halfway_off_two_brokers() -> Story {
    let mut story = Story::with_spare_brokers();
    story.order(Order::Decommission(NodeId(1))).unwrap();
    story.order(Order::Decommission(NodeId(2))).unwrap();
    story.step(Step::Start(Move {
        partition: orders(),
        from: ids(&[1, 2, 3]),
        to: ids(&[4, 5, 3]),
        bytes: 0,
        empties: Some(NodeId(1)),
    }));
    story.deliver(&story.proposal(&[1, 2, 3, 4])).unwrap();
    story
}

/// Every disk holds 1,000 bytes, and the partition 100.
fn reports(free: u64) -> Usages {
    let usage = |id: i32| {
        let replicas = Vec::from_iter((id <= 3).then_some((orders(), 100)));
        let usage = Usage::new(replicas, Some((1000, free)));
        (NodeId(id), Arc::new(usage))
    };
    (1..=5).map(usage).collect()
}

fn starts(steps: &[Step]) -> usize {
    steps
        .iter()
        .filter(|it| matches!(it, Step::Start(_)))
        .count()
}

#[test]
fn a_lost_receiver_does_not_cost_the_copy_of_another() {
    let mut story = halfway_off_two_brokers();
    story.fence(&[5]);
    let (mut mover, began) = (Mover::default(), highwater_host::now());
    mover.watch_brokers(&story.draft, began);
    let later = began + Duration::from_secs(60);
    let (steps, _) = mover.advance(&story.draft, &reports(900), later);
    steps.into_iter().for_each(|step| story.step(step));
    let state = story.state();
    assert!(!state.is_reassigning() && !state.replicas.contains(&NodeId(5)));
    assert!(state.isr.len() == 3 && state.isr.contains(&NodeId(4)));
}

#[test]
fn cancelling_one_of_two_decommissions_undoes_only_its_part_of_a_move() {
    for kept in [1, 2] {
        let mut story = halfway_off_two_brokers();
        story
            .order(Order::CancelDecommission(NodeId(kept)))
            .unwrap();
        let now = highwater_host::now();
        let (steps, _) = Mover::default().advance(&story.draft, &reports(900), now);
        steps.into_iter().for_each(|step| story.step(step));
        assert_eq!(story.state().replicas, ids(&[4, kept, 3]));
    }
}

#[test]
fn a_planned_move_starts_only_while_its_receiver_reports_room() {
    let mut story = Story::with_spare_brokers();
    story.order(Order::Decommission(NodeId(3))).unwrap();
    let (mut mover, now) = (Mover::default(), highwater_host::now());
    assert_eq!(
        starts(&mover.advance(&story.draft, &reports(200), now).0),
        1
    );
    for (usages, cause) in [
        (reports(199), "too little free disk"),
        (Usages::new(), "does not report"),
    ] {
        let (steps, status) = mover.advance(&story.draft, &usages, now);
        assert_eq!(starts(&steps), 0);
        assert!(status.obstacles[0].contains(cause), "{status:?}");
    }
}

#[test]
fn refused_changes_of_leader_are_reported_and_keep_no_others_waiting() {
    let mut story = Story::with_racks(&[""; 3]);
    set_level(&mut story.draft, FeatureLevel::NEWEST);
    let layout = Layout::Assigned(vec![ids(&[1, 2, 3]); 900]);
    story.create("orders", layout).unwrap();
    story.order(Order::Balance).unwrap();
    let (mut mover, now) = (Mover::default(), highwater_host::now());
    let mut offered = BTreeSet::new();
    for _ in 0..2 {
        for step in mover.advance(&story.draft, &reports(900), now).0 {
            if let Step::Start(planned) = step {
                offered.insert(planned.partition);
            }
        }
    }
    assert_eq!(offered.len(), 600);
    let (_, status) = mover.advance(&story.draft, &reports(900), now);
    assert!(status.obstacles[0].starts_with("600 partitions cannot move to a leader"));
}

#[test]
fn stranded_replicas_are_planned_for_by_the_clock_and_not_at_every_change() {
    let mut story = Story::with_spare_brokers();
    story.order(Order::Decommission(NodeId(3))).unwrap();
    let (mut mover, began) = (Mover::default(), highwater_host::now());
    assert_eq!(
        starts(&mover.advance(&story.draft, &reports(0), began).0),
        0
    );
    let change = highwater_metadata::Change {
        base: story.draft.image().version(),
        records: Vec::new(),
    };
    story.draft = Draft::new(&story.draft.image().apply(&change).unwrap(), Arc::default());
    for (seconds, expected) in [(1, 0), (10, 1)] {
        let now = began + Duration::from_secs(seconds);
        assert_eq!(
            starts(&mover.advance(&story.draft, &reports(900), now).0),
            expected
        );
    }
}

#[test]
fn a_replica_that_is_arriving_or_leaving_is_owed_no_leadership() {
    let displaced = |story: &Story| elections::displaced(story.draft.image(), story.state());
    assert_eq!(displaced(&halfway_off_two_brokers()), None);

    let mut story = Story::with_spare_brokers();
    story.fence(&[1]);
    assert_eq!(displaced(&story), Some(NodeId(1)));
    story.order(Order::Decommission(NodeId(1))).unwrap();
    assert_eq!(displaced(&story), None);
}

#[test]
fn a_broker_that_cannot_write_is_not_said_to_need_starting() {
    let mut story = Story::with_spare_brokers();
    story.set(&[2], BrokerState::Draining);
    let refusal = orders::check_balance(story.draft.image()).unwrap_err();
    assert!(refusal.to_string().contains("free some space"), "{refusal}");
}

#[test]
fn an_operator_completes_a_move_that_waits_for_a_rack_by_taking_it_over() {
    let mut story = Story::with_racks(&["a", "b", "b", "a"]);
    set_level(&mut story.draft, FeatureLevel::NEWEST);
    let layout = Layout::Assigned(vec![ids(&[1, 2, 3])]);
    story.create("orders", layout).unwrap();
    story.fence(&[2]);
    story.order(Order::Decommission(NodeId(3))).unwrap();
    story.step(off_broker_3());
    story.deliver(&story.proposal(&[1, 3, 4])).unwrap();
    assert_eq!(story.state().removing, ids(&[3]));

    reassignment::start(&mut story.draft, orders(), &ids(&[1, 2, 4]), true).unwrap();
    assert_eq!(story.state().replicas, ids(&[1, 2, 4]));
}
