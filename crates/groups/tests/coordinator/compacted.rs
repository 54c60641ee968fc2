//! Whatever happens to a group, no partition has two owners, and any compaction of the log
//! replays to the same state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use highwater_protocol::ErrorCode::*;
use proptest::prelude::*;

use crate::consumer::Consumer;
use crate::embedded::*;
use crate::harness::*;
use crate::requests::*;

#[derive(Clone, Copy, Debug)]
enum Action {
    Beat,
    MissAnswer,
    Leave,
    Resubscribe,
    JoinClassic,
    SyncClassic,
    Commit,
    DeleteOffset,
    DeleteGroup,
    ResizeTopic,
    Wait,
    Move,
    ToggleLog,
}

fn actions() -> impl Strategy<Value = Vec<(Action, usize)>> {
    use Action::*;
    let mut all = vec![Beat; 8];
    all.extend([
        MissAnswer,
        Leave,
        Leave,
        Resubscribe,
        JoinClassic,
        SyncClassic,
        Commit,
    ]);
    all.extend([
        DeleteOffset,
        DeleteGroup,
        ResizeTopic,
        Wait,
        Move,
        ToggleLog,
    ]);
    prop::collection::vec((prop::sample::select(all), 0..60_usize), 0..70)
}

fn act(broker: &mut Broker, members: &mut [Consumer; 3], action: Action, choice: usize) {
    let member = &mut members[choice % 3];
    match action {
        Action::Beat => drop(member.beat(broker)),
        Action::MissAnswer => drop(broker.consumer_heartbeat(member.request())),
        Action::Leave => drop(member.leave(broker)),
        Action::Resubscribe => {
            member.regex = Some(["", "st.*"][choice % 2]);
            member.assignor = Some(["uniform", "range"][choice / 30]);
        }
        Action::JoinClassic => drop(broker.arrive(join_owning("", &[]))),
        Action::SyncClassic => {
            broker.pass(DELAY_SECONDS);
            for member in broker.describe().members {
                broker.sync(sync_assigning(&member.member_id, 1, &[]));
            }
        }
        Action::Commit => {
            broker.commit(commit(&member.id, member.epoch, choice as i64));
            broker.commit(commit("", -1, choice as i64));
        }
        Action::DeleteOffset => drop(broker.delete_offset("orders")),
        Action::DeleteGroup => drop(broker.delete_group()),
        Action::ResizeTopic => broker.set_topic("stock", 2, 1 + choice % 5),
        Action::Wait => broker.pass(choice as u64),
        Action::Move => broker.move_coordinator(),
        Action::ToggleLog => broker.log.refusal = (choice < 15).then_some(NotCoordinator),
    }
}

/// Drops superseded records and whole deleted keys as `dice` say, and shuffles the keys.
fn compact(log: &mut Log, dice: &[u8]) {
    let mut dice = dice.iter().copied().cycle();
    let mut histories = BTreeMap::<_, Vec<_>>::new();
    for (record, time) in log.records.drain(..).zip(log.times.drain(..)) {
        histories
            .entry(record.key.clone())
            .or_default()
            .push((record, time));
    }

    let mut placed = Vec::new();
    for mut history in histories.into_values() {
        let last = history.pop().unwrap();
        if last.0.value.is_none() && dice.next() < Some(128) {
            continue;
        }
        history.retain(|_| dice.next() < Some(64));
        history.push(last);
        let mut places = Vec::from_iter(dice.by_ref().take(history.len()));
        places.sort();
        placed.extend(places.into_iter().zip(history));
    }
    placed.sort_by_key(|(place, _)| *place);
    (log.records, log.times) = placed.into_iter().map(|(_, written)| written).unzip();
}

proptest! {
    #[test]
    fn no_partition_has_two_owners_and_compaction_changes_nothing(
        actions in actions(),
        dice in prop::collection::vec(any::<u8>(), 1..100),
        interval_seconds in 0..2_u64,
    ) {
        let mut broker = Broker::new();
        broker.assignment_interval = Duration::from_secs(interval_seconds);
        broker.move_coordinator();
        broker.set_topic("orders", 1, 4);
        let mut members = [Consumer::new("ann"), Consumer::new("bob"), Consumer::of_instance("cy", "east")];
        for (action, choice) in actions {
            act(&mut broker, &mut members, action, choice);
            let present = broker.describe_consumers().members;
            let mut owned = BTreeSet::new();
            for member in &mut members {
                // One that was removed has outstayed a timeout, and knows to stop.
                if !present.iter().any(|known| *known.member_id == *member.id) {
                    member.forget();
                }
                prop_assert!(member.owned.iter().all(|partition| owned.insert(*partition)));
            }
        }

        let stored = |broker: &mut Broker| (broker.describe_consumers(), broker.offsets());
        let live = stored(&mut broker);
        broker.move_coordinator();
        prop_assert_eq!(&stored(&mut broker), &live);
        let classic = broker.describe();
        compact(&mut broker.log, &dice);
        broker.move_coordinator();
        prop_assert_eq!(stored(&mut broker), live);
        prop_assert_eq!(broker.describe(), classic);

        // Left alone for long enough, the group leaves nothing but tombstones.
        broker.log.refusal = None;
        broker.pass(CHECK_SECONDS);
        broker.wall_clock_ms += RETENTION_MS;
        broker.pass(CHECK_SECONDS);
        compact(&mut broker.log, &[64]);
        prop_assert_eq!(&broker.log.records, &[]);
    }
}
