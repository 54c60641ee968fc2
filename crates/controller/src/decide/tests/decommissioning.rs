//! What a broker that is being decommissioned may be given, and which orders are refused.

use highwater_metadata::moves::{GiveOrder, Move, Order};

use super::*;
use crate::decide::features::set_level;
use crate::decide::moves::Step;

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
