//! Whatever members do, in whatever order, nobody is left waiting and nothing is left behind.

use highwater_protocol::ErrorCode::*;
use proptest::prelude::*;

use crate::harness::*;
use crate::requests::*;

#[derive(Clone, Copy, Debug)]
enum Action {
    Arrive,
    AskForId,
    Restart,
    Rejoin,
    Resubscribe,
    Sync,
    Heartbeat,
    Leave,
    Wait,
    ToggleLog,
}

fn actions() -> impl Strategy<Value = Vec<(Action, usize)>> {
    use Action::*;
    let all = vec![
        Arrive,
        AskForId,
        Restart,
        Rejoin,
        Resubscribe,
        Sync,
        Sync,
        Heartbeat,
        Leave,
        Wait,
        ToggleLog,
    ];
    prop::collection::vec((prop::sample::select(all), 0..12_usize), 0..80)
}

fn latest_generation(broker: &Broker) -> i32 {
    let generations = broker.answers.values().filter_map(|answer| match answer {
        highwater_groups::Response::Join(joined) => Some(joined.generation_id),
        highwater_groups::Response::Sync(_) => None,
    });
    generations.max().unwrap_or(0)
}

fn act(broker: &mut Broker, action: Action, choice: usize) -> Option<Ticket> {
    let members = broker.describe().members;
    let member = members.iter().cycle().nth(choice);
    let id = member.map_or("stranger", |member| &member.member_id);
    let generation = latest_generation(broker);
    match action {
        Action::Arrive => {
            return Some(broker.arrive(join("").with_rebalance_timeout_ms(choice as i32 * 2_000)));
        }
        Action::AskForId => return Some(broker.join(join(""))),
        Action::Restart => return Some(broker.join(join_static("", ["east", "west"][choice % 2]))),
        Action::Rejoin => return Some(broker.join(join(id))),
        Action::Resubscribe => {
            return Some(
                broker.join(join(id).with_protocols(protocols(&["sticky", "range"], "more"))),
            );
        }
        Action::Sync => return Some(broker.sync(sync(id, generation, &[id]))),
        Action::Heartbeat => drop(broker.heartbeat(heartbeat(id, generation))),
        Action::Leave => drop(broker.leave(leave(&[(id, None)]))),
        Action::Wait => broker.pass(choice as u64),
        Action::ToggleLog => broker.log.refusal = (choice < 4).then_some(NotCoordinator),
    }
    None
}

proptest! {
    #[test]
    fn every_waiter_is_answered_once_and_a_deserted_group_vanishes(actions in actions()) {
        let mut broker = Broker::new();
        let mut tickets = Vec::new();
        for (action, choice) in actions {
            tickets.extend(act(&mut broker, action, choice));
        }

        broker.log.refusal = None;
        broker.pass(1_200);
        prop_assert!(!tickets.iter().any(|ticket| broker.is_waiting(*ticket)));
        prop_assert_eq!(broker.shard.next_deadline(), None);
        prop_assert_eq!(broker.state(), "Dead");
        broker.move_coordinator();
        prop_assert_eq!(broker.state(), "Dead");
    }
}
