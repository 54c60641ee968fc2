//! Answers "why does my group keep rebalancing?": when, which member, and for what cause.

use std::collections::{BTreeMap, BTreeSet};

use highwater_diagnosis::spell_duration;
use highwater_metadata::groups::{Cause, GroupStatus, MemberName, Rebalance, Trigger};
use serde_json::{Value, json};

use crate::places::spell_time;
use crate::terminal::{count, plain};

/// A cause that has come up in this many rebalances is pointed out.
const REPEATS_MIN: usize = 3;

/// `None` if the group has neither members nor a rebalance to tell of.
pub fn account(status: &GroupStatus) -> Option<String> {
    let watched = spell_duration(status.watched_ms);
    if status.rebalances.is_empty() {
        return (status.member_count > 0).then(|| {
            format!("Its coordinator took over {watched} ago, and knows of no rebalance.")
        });
    }
    let mut lines = vec![format!(
        "{} since its coordinator took over, {watched} ago{}:",
        count(status.rebalance_count, "rebalance"),
        match status.rebalances.len() {
            shown if (shown as u64) < status.rebalance_count => format!(". The last {shown}"),
            _ => String::new(),
        }
    )];
    for (position, rebalance) in status.rebalances.iter().enumerate() {
        lines.extend(tell(rebalance, position + 1 == status.rebalances.len()));
    }
    lines.extend(verdict(&status.rebalances));
    Some(Vec::from_iter(lines.iter().map(|line| plain(line))).join("\n"))
}

fn tell(rebalance: &Rebalance, is_last: bool) -> Vec<String> {
    let mut lines = Vec::from_iter(rebalance.triggers.iter().enumerate().map(|(position, it)| {
        let (time, joint) = (spell_time(it.time_ms), ["", "and "][position.min(1)]);
        match &it.member {
            Some(member) => format!("  {time}  {joint}{} {it}", name(member)),
            None => format!("  {time}  {joint}{it}"),
        }
    }));
    if rebalance.omitted > 0 {
        let more = count(rebalance.omitted.into(), "more change");
        lines.insert(lines.len().min(1), format!("    and {more}"));
    }
    lines.push(match rebalance.outcome {
        Some(settled) => format!(
            "    -> generation {} with {}, after {}",
            settled.epoch,
            count(settled.member_count.into(), "member"),
            spell_duration(settled.took_ms)
        ),
        None if is_last => "    -> still going on".to_owned(),
        None => "    -> interrupted by the next".to_owned(),
    });
    lines
}

fn name(member: &MemberName) -> String {
    format!("{} ({})", member.id, origin(member))
}

/// What stays the same when a member joins anew.
fn origin(member: &MemberName) -> String {
    let known_as = member.instance_id.as_ref().unwrap_or(&member.client_id);
    format!("{known_as} at {}", member.host)
}

/// Names the commonest cause. A member that drops out comes back, and a cooperative rebalance has
/// two rounds, so those causes count only if no other repeats.
fn verdict(rebalances: &[Rebalance]) -> Option<String> {
    let mut by_cause = BTreeMap::<Cause, Vec<&Trigger>>::new();
    for rebalance in rebalances {
        let mut seen = BTreeSet::new();
        for trigger in rebalance.triggers.iter().filter(|it| seen.insert(it.cause)) {
            by_cause.entry(trigger.cause).or_default().push(trigger);
        }
    }
    by_cause.retain(|&cause, triggers| triggers.len() >= REPEATS_MIN && cause != Cause::Revoked);
    let (cause, triggers) = (by_cause.into_iter())
        .max_by_key(|(cause, triggers)| (*cause != Cause::Joined, triggers.len()))?;

    let origins = triggers.iter().map(|it| it.member.as_ref().map(origin));
    let culprit = match &Vec::from_iter(BTreeSet::from_iter(origins))[..] {
        [Some(origin)] => format!(", each time {origin}"),
        _ => String::new(),
    };
    Some(format!(
        "Mostly {}: in {} of these{culprit}. {}",
        cause.name(),
        triggers.len(),
        cause.advice()
    ))
}

pub fn member_to_json(member: &MemberName) -> Value {
    json!({
        "member_id": member.id,
        "instance_id": member.instance_id,
        "client_id": member.client_id,
        "host": member.host,
    })
}

pub fn to_json(rebalance: &Rebalance) -> Value {
    let triggers = rebalance.triggers.iter().map(|trigger| {
        json!({
            "time": spell_time(trigger.time_ms),
            "cause": trigger.cause.name(),
            "member": trigger.member.as_ref().map(member_to_json),
            "timeout_ms": trigger.timeout_ms,
            "reason": trigger.reason,
        })
    });
    json!({
        "triggers": Vec::from_iter(triggers),
        "omitted_triggers": rebalance.omitted,
        "took_ms": rebalance.outcome.map(|it| it.took_ms),
        "generation": rebalance.outcome.map(|it| it.epoch),
        "member_count": rebalance.outcome.map(|it| it.member_count),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by(client_id: &str, cause: Cause) -> Rebalance {
        let member = MemberName {
            id: "m".into(),
            instance_id: None,
            client_id: client_id.into(),
            host: "10.0.0.7".into(),
        };
        let trigger = Trigger {
            time_ms: 0,
            cause,
            member: Some(member),
            timeout_ms: None,
            reason: None,
        };
        Rebalance {
            triggers: vec![trigger],
            omitted: 0,
            outcome: None,
        }
    }

    #[test]
    fn the_verdict_blames_the_dropping_out_and_not_the_coming_back() {
        let mut history = vec![by("a", Cause::Joined), by("b", Cause::Joined)];
        assert_eq!(verdict(&history), None);
        for _ in 0..3 {
            history.extend([Cause::SessionExpired, Cause::Joined].map(|it| by("b", it)));
        }
        let expected = "Mostly session-expired: in 3 of these, each time b at 10.0.0.7. Look";
        assert!(verdict(&history).unwrap().starts_with(expected));
        history.push(by("a", Cause::SessionExpired));
        assert!(verdict(&history).unwrap().contains("in 4 of these. Look"));
    }
}
