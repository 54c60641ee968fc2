//! What a coordinator can tell of why its groups rebalance.

use highwater_groups::Moment;
use highwater_metadata::groups::Cause::{self, *};
use highwater_metadata::groups::{GroupStatus, Trigger};
use highwater_protocol::messages::ConsumerProtocolSubscription;
use highwater_protocol::{ErrorCode, text};

use crate::consumer::Consumer;
use crate::embedded::{encoded, join_owning, sync_assigning};
use crate::harness::*;
use crate::requests::*;

impl Broker {
    fn status_of(&mut self, id: &str) -> GroupStatus {
        let (_, status) = self.call(0, |shard, context, _, _| {
            let moment = Moment {
                now: context.now,
                wall_clock_ms: context.wall_clock_ms,
                image: context.image,
            };
            shard.status(id, moment)
        });
        status.unwrap()
    }

    /// Those of each rebalance of "shop".
    fn causes(&mut self) -> Vec<Vec<Cause>> {
        let rebalances = self.status_of("shop").rebalances.into_iter();
        let causes = rebalances.map(|it| it.triggers.iter().map(|it| it.cause).collect());
        causes.collect()
    }

    fn last_trigger(&mut self) -> Trigger {
        let mut last = self.status_of("shop").rebalances.pop().unwrap();
        last.triggers.pop().unwrap()
    }

    fn assert_blames(&mut self, member: &str, cause: Cause, timeout_seconds: Option<u64>) {
        let trigger = self.last_trigger();
        assert_eq!(
            (&*trigger.member.unwrap().id, trigger.cause),
            (member, cause)
        );
        assert_eq!(trigger.timeout_ms, timeout_seconds.map(|it| it * 1000));
    }
}

#[test]
fn members_that_start_together_share_a_rebalance_and_each_is_logged() {
    let mut broker = Broker::new();
    let [leader, _] = broker.stable_pair();
    assert_eq!(broker.causes(), [[Joined, Joined]]);
    let settled = broker.status_of("shop").rebalances[0].outcome.unwrap();
    assert_eq!(
        (settled.took_ms, settled.epoch, settled.member_count),
        (6000, 1, 2)
    );

    let lines = broker.shard.take_log_lines();
    let member = format!(r#"member "{leader}" (client "app" at 127.0.0.1)"#);
    assert_eq!(lines.len(), 3);
    assert_eq!(
        lines[0],
        format!(r#"group "shop" rebalances: {member} joined"#)
    );
    assert!(lines[2].ends_with("rebalanced in 6000 ms, and has 2 members in generation 1"));
}

#[test]
fn each_timeout_of_a_classic_member_is_told_apart() {
    let mut broker = Broker::new();
    let [alive, silent] = broker.stable_pair();
    broker.pass(SESSION_SECONDS - 1);
    broker.heartbeat(heartbeat(&alive, 1));
    broker.pass(1);
    broker.assert_blames(&silent, SessionExpired, Some(SESSION_SECONDS));

    let mut broker = Broker::new();
    let [leader, stuck] = broker.stable_pair();
    broker.join(join(&leader));
    for _ in 0..REBALANCE_SECONDS {
        broker.heartbeat(heartbeat(&stuck, 1));
        broker.pass(1);
    }
    assert_eq!(broker.causes()[1], [LeaderRejoined, MissedJoin]);
    broker.assert_blames(&stuck, MissedJoin, Some(REBALANCE_SECONDS));

    for _ in 0..REBALANCE_SECONDS {
        broker.heartbeat(heartbeat(&leader, 2));
        broker.pass(1);
    }
    broker.assert_blames(&leader, MissedSync, Some(REBALANCE_SECONDS));
    assert_eq!(broker.status_of("shop").rebalances[1].outcome, None);
}

#[test]
fn a_classic_member_that_joins_again_is_judged_by_what_it_changed() {
    let mut other_topic = join_owning("", &[0, 1]);
    let subscription = ConsumerProtocolSubscription::default().with_topics(vec![text("refunds")]);
    other_topic.protocols[0].metadata = encoded(&subscription);
    for (request, cause) in [
        (other_topic, Resubscribed),
        (join_owning("", &[0]), Revoked),
        (join_owning("", &[1, 0]), Rejoined),
    ] {
        let mut broker = Broker::new();
        let [_, member] = broker.stable_group([join_owning("", &[]), join_owning("", &[0, 1])]);
        broker.join((request.with_member_id(member.clone())).with_reason(Some(text("I\nmust"))));
        broker.assert_blames(&member, cause, None);
        let line = broker.shard.take_log_lines().pop().unwrap();
        assert!(line.ends_with(r#", saying "I\nmust""#), "{line}");
    }
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_an_operator_removes_it_with_one() {
    let mut broker = Broker::new();
    let [_, west] = broker.stable_static_pair();
    broker.join_at_once(join_static("", "east"));
    assert_eq!(broker.causes().len(), 1);
    let line = broker.shard.take_log_lines().pop().unwrap();
    assert!(line.ends_with("came back to its former place"), "{line}");

    broker.leave(leave(&[("", Some("west"))]));
    broker.assert_blames(&west, Removed, None);
}

#[test]
fn the_consumer_protocol_names_each_cause_of_a_new_epoch() {
    let mut broker = Broker::new();
    let mut members = broker.settled([Consumer::new("a"), Consumer::new("b")]);
    broker.set_topic("orders", 1, 4);
    broker.settle(&mut members);
    members[0].topics.push("refunds");
    broker.settle(&mut members);
    members[0].assignor = Some("range");
    broker.settle(&mut members);
    members[1].leave(&mut broker);
    broker.assert_blames("b", Left, None);
    broker.settle(&mut members[..1]);
    broker.pass(CONSUMER_SESSION_SECONDS);
    broker.assert_blames("a", SessionExpired, Some(CONSUMER_SESSION_SECONDS));

    let causes = [
        Joined,
        Joined,
        TopicsChanged,
        Resubscribed,
        ChangedAssignor,
        Left,
        SessionExpired,
    ];
    assert_eq!(broker.causes(), causes.map(|cause| [cause]));
    let outcomes = broker.status_of("shop").rebalances.into_iter();
    let sizes = Vec::from_iter(outcomes.map(|it| it.outcome.unwrap().member_count));
    assert_eq!(sizes, [1, 2, 2, 2, 2, 1, 0]);
}

#[test]
fn a_rebalance_lasts_until_a_slow_member_is_dropped_for_not_revoking() {
    let mut broker = Broker::new();
    let [mut slow] = broker.settled([Consumer::new("slow")]);
    Consumer::new("new").beat(&mut broker);
    slow.beat(&mut broker);
    broker.pass(REBALANCE_SECONDS);
    broker.assert_blames("slow", MissedRevocation, Some(REBALANCE_SECONDS));
    assert_eq!(broker.status_of("shop").rebalances[1].outcome, None);
}

#[test]
fn a_change_that_is_not_stored_is_no_cause() {
    let mut broker = Broker::new();
    let [mut member] = broker.settled([Consumer::new("a")]);
    broker.log.refusal = Some(ErrorCode::CoordinatorNotAvailable);
    assert!(Consumer::new("b").beat(&mut broker).is_some());
    assert!(member.leave(&mut broker).is_some());
    broker.pass(2 * CONSUMER_SESSION_SECONDS);
    assert_eq!(broker.causes(), [[Joined]]);
}

#[test]
fn assignments_and_the_history_outlast_a_change_of_protocol() {
    let mut broker = Broker::new();
    let [classic] = broker.joined_group([join_owning("", &[])]);
    broker.sync_at_once(sync_assigning(&classic, 1, &[(&classic, &[0, 1])]));
    let assignment = |broker: &mut Broker| broker.status_of("shop").members.remove(0).assignment;
    assert_eq!(assignment(&mut broker), [("orders".into(), vec![0, 1])]);

    let mut visitor = Consumer::new("visitor");
    visitor.beat(&mut broker);
    assert_eq!(assignment(&mut broker), [("orders".into(), vec![0, 1])]);
    visitor.leave(&mut broker);
    assert_eq!(
        broker.causes(),
        [&[Joined][..], &[Joined], &[Left, Downgraded]]
    );
}

#[test]
fn a_storm_is_counted_whole_and_kept_and_logged_in_part() {
    let mut broker = Broker::new();
    for round in 0..100 {
        let mut member = Consumer::new(&format!("{}{round}", "m".repeat(30_000)));
        member.beat(&mut broker);
        member.leave(&mut broker);
    }
    let status = broker.status_of("shop");
    assert_eq!((status.rebalance_count, status.rebalances.len()), (200, 20));
    let id = broker.last_trigger().member.unwrap().id;
    assert!(id.len() < 130 && id.ends_with("m99"));
    assert_eq!(broker.shard.take_log_lines().len(), 20);

    broker.pass(60);
    Consumer::new("late").beat(&mut broker);
    assert!(broker.shard.take_log_lines()[0].ends_with("(380 earlier lines about it left out)"));
}

#[test]
fn a_shard_forgets_its_quietest_groups_and_logs_only_so_much() {
    let mut broker = Broker::new();
    let id = |number| format!("{}{number}", "g".repeat(10_000));
    let mut lines = 0;
    for number in 0..100 {
        broker.consumer_heartbeat(
            Consumer::new("a")
                .request()
                .with_group_id(group(&id(number))),
        );
        lines += broker.shard.take_log_lines().len();
    }
    assert_eq!(lines, 60);
    assert!((40..=52).contains(&broker.shard.rebalances_by_group().len()));
    let remembered = [0, 99].map(|number| broker.status_of(&id(number)).rebalances.len());
    assert_eq!(remembered, [0, 1]);
}
