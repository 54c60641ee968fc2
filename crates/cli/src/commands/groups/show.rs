//! Lists the groups, or shows one with its members, its rebalances and its lag.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use highwater_diagnosis::{CoordinatorStatus, PartitionStatus, Report};
use highwater_metadata::OFFSETS_TOPIC;
use highwater_metadata::groups::{GroupStatus, MemberName, MemberStatus};
use highwater_metadata::history::name_partitions;
use highwater_protocol::messages::TopicName;
use highwater_protocol::{ErrorCode, Refusal, text};
use serde_json::{Value, json};

use super::listing::{self, Group, Position};
use super::rebalances;
use crate::client::offsets::{Isolation, Logs, Place};
use crate::client::{Client, Query};
use crate::terminal::{count, or_dash, print, print_json, table};
use crate::untrusted;

/// How much of a row a list may take, which is enough for any one topic.
const LIST_BYTES_MAX: usize = 250;

pub async fn run(client: &mut Client, query: &Query, only: Option<&str>) -> Result<()> {
    let mut groups = listing::list(client, only.as_slice()).await?;
    // Taken last, so that no watermark is older than an offset that was committed.
    let is_whole = match query.bootstrap.report(None).await {
        Ok(report) => {
            add_lags(&report, &mut groups);
            are_coordinators_readable(&report)
        }
        // A group's owner need not be allowed to describe the cluster.
        Err(error) if only.is_some() && is_denial(&error) => {
            for group in &mut groups {
                ask_leaders(client, group).await?;
            }
            true
        }
        Err(error) => return Err(error),
    };

    match (only, &groups[..]) {
        (Some(name), []) if is_whole => bail!("group {} does not exist", untrusted::name(name)),
        _ if query.json => {
            print_json(&json!({ "groups": Vec::from_iter(groups.iter().map(to_json)) }))?
        }
        (Some(_), [group]) => print(in_full(group))?,
        _ => print(summary(&groups))?,
    }
    let positions = groups.iter().flat_map(|group| &group.partitions);
    let held = positions.filter(|position| position.held_back_at.is_some());
    let held: BTreeSet<_> = held.map(|it| (&*it.topic, it.partition)).collect();
    if !held.is_empty() && !query.json {
        print(format_args!(
            "\nA transaction holds read_committed consumers back in {}. See `highwater explain`.",
            name_partitions(held.into_iter())
        ))?;
    }
    if !is_whole && (only.is_none() || groups.is_empty()) {
        bail!("groups may be missing, since partitions of {OFFSETS_TOPIC} are offline or damaged");
    }
    Ok(())
}

fn is_denial(error: &anyhow::Error) -> bool {
    let refusal = error.downcast_ref::<Refusal>();
    refusal.is_some_and(|it| it.is(ErrorCode::ClusterAuthorizationFailed))
}

fn add_lags(report: &Report, groups: &mut [Group]) {
    let led = (report.partitions.iter()).filter(|partition| partition.leader.is_some());
    let watermarks = BTreeMap::from_iter(led.map(|it| (it.name(), it.high_watermark)));
    let mut holds = BTreeMap::new();
    for hold in report.transactions.iter().flat_map(|it| &it.holds_back) {
        let first = holds.entry((&*hold.topic, hold.partition));
        let first = first.or_insert(hold.first_offset);
        *first = hold.first_offset.min(*first);
    }
    for position in groups.iter_mut().flat_map(|group| &mut group.partitions) {
        let name = (&*position.topic, position.partition);
        let (watermark, hold) = (watermarks.get(&name).copied(), holds.get(&name).copied());
        position.set_watermark(watermark.flatten());
        position.held_back_at = hold;
    }
}

async fn ask_leaders(client: &mut Client, group: &mut Group) -> Result<()> {
    for positions in (group.partitions).chunk_by_mut(|one, other| one.topic == other.topic) {
        let topic = &TopicName(text(&positions[0].topic));
        let leaders = client.leaders(topic, false).await?;
        let mut partitions = Vec::from_iter(positions.iter().map(|it| it.partition));
        partitions.retain(|index| leaders.get(index).is_some_and(Option::is_some));
        let logs = Logs {
            topic,
            partitions: &partitions,
            isolation: Isolation::ReadUncommitted,
        };
        let ends = logs.locate(client, Place::End).await?;
        for position in positions {
            position.set_watermark(ends.get(&position.partition).copied());
        }
    }
    Ok(())
}

/// A coordinator that cannot read its partition lists none of its groups.
fn are_coordinators_readable(report: &Report) -> bool {
    report.partitions.iter().all(|partition| {
        let is_readable = partition.status != PartitionStatus::Offline
            && partition.give_up_command.is_none()
            && partition.coordinator != Some(CoordinatorStatus::Blocked);
        &*partition.topic != OFFSETS_TOPIC || is_readable
    })
}

fn to_json(group: &Group) -> Value {
    let status = group.status.as_ref();
    let member = |member: &MemberStatus| {
        let topics = member.assignment.iter();
        let topics = topics.map(|(topic, all)| json!({ "topic": topic, "partitions": all }));
        let mut fields = rebalances::member_to_json(&member.name);
        fields["assignment"] = topics.collect();
        fields
    };
    json!({
        "group": group.id,
        "state": group.state,
        "lag": group.lag(),
        "partitions": group.partitions,
        "protocol": status.map(|it| &it.protocol),
        "assignor": status.map(|it| &it.assignor).filter(|it| !it.is_empty()),
        "generation": status.map(|it| it.epoch),
        "members": status.map(|it| Vec::from_iter(it.members.iter().map(member))),
        "rebalance_count": status.map(|it| it.rebalance_count),
        "rebalances": status.map(|it| Vec::from_iter(it.rebalances.iter().map(rebalances::to_json))),
    })
}

fn summary(groups: &[Group]) -> String {
    let row = |group: &Group| {
        [
            group.id.clone(),
            group.state.clone(),
            or_dash(group.lag()),
            or_dash(group.status.as_ref().map(|it| it.member_count)),
            abridge(&Vec::from_iter(group.topics()), ","),
        ]
    };
    let header = ["GROUP", "STATE", "LAG", "MEMBERS", "TOPICS"];
    table(header, groups.iter().map(row))
}

/// As many as fit, and the number of the rest.
fn abridge(items: &[&str], separator: &str) -> String {
    let mut bytes = 0;
    let fitting = items.iter().take_while(|item| {
        bytes += item.len() + separator.len();
        bytes <= LIST_BYTES_MAX
    });
    match items.split_at(fitting.count()) {
        (all, []) => all.join(separator),
        (shown, rest) => format!("{} +{}", shown.join(separator), rest.len()),
    }
}

fn in_full(group: &Group) -> String {
    let mut sections = Vec::new();
    let mut owners = BTreeMap::new();
    if let Some(status) = &group.status {
        sections.push(headline(status));
        sections.extend((!status.members.is_empty()).then(|| members(&status.members)));
        sections.extend(rebalances::account(status));
        for member in &status.members {
            for (topic, indexes) in &member.assignment {
                owners.extend(indexes.iter().map(|&it| ((&**topic, it), &member.name)));
            }
        }
    }
    let row = |position: &Position| {
        let owner: Option<&&MemberName> = owners.get(&(&*position.topic, position.partition));
        [
            position.name(),
            or_dash(owner.map(|it| format!("{} at {}", it.client_id, it.host))),
            position.committed_offset.to_string(),
            or_dash(position.high_watermark),
            or_dash(position.lag),
        ]
    };
    let header = ["PARTITION", "READ BY", "COMMITTED", "WATERMARK", "LAG"];
    sections.push(table(header, group.partitions.iter().map(row)));
    sections.join("\n\n")
}

fn headline(status: &GroupStatus) -> String {
    let mut line = format!(
        "Group {} is {}, with {} in generation {}.",
        untrusted::name(&status.id),
        status.state,
        count(status.member_count.into(), "member"),
        status.epoch
    );
    if status.member_count > 0 && !status.assignor.is_empty() {
        let (protocol, assignor) = (&status.protocol, untrusted::name(&status.assignor));
        line += &format!(" It uses the {protocol} protocol and the {assignor} assignor.");
    }
    line
}

fn members(members: &[MemberStatus]) -> String {
    let row = |MemberStatus { name, assignment }: &MemberStatus| {
        let partitions = assignment.iter().flat_map(|(topic, indexes)| {
            let runs = indexes.chunk_by(|one, next| one + 1 == *next);
            runs.map(move |run| match run {
                [first, .., last] => format!("{topic}-{first}..{last}"),
                _ => format!("{topic}-{}", run[0]),
            })
        });
        let partitions = Vec::from_iter(partitions);
        [
            name.id.clone(),
            or_dash(name.instance_id.as_ref()),
            name.client_id.clone(),
            name.host.clone(),
            abridge(&Vec::from_iter(partitions.iter().map(String::as_str)), " "),
        ]
    };
    let header = ["MEMBER", "INSTANCE", "CLIENT", "HOST", "ASSIGNMENT"];
    table(header, members.iter().map(row))
}
