//! The list of consumer groups, and one group.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use highwater_metadata::groups::{GroupStatus, MemberName, MemberStatus, Position, Rebalance};
use highwater_security::acl::{Operation, ResourceType};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Asked, missing};
use crate::server::http::page::sources::Group;
use crate::untrusted;

const TOPICS_SHOWN: usize = 3;
const ASSIGNED_TOPICS_SHOWN: usize = 10;

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    state: &'static str,
    members: u32,
    topics: Vec<&'a str>,
    topic_count: usize,
    lag: Option<i64>,
    rebalances: u64,
}

impl Asked<'_> {
    /// With a `topic`, only the groups that have offsets in it, and their lag there.
    pub async fn groups(&self, topic: Option<&str>) -> Value {
        let groups = self.sources.groups().await;
        let matches = self.query.filter();
        let seen = groups
            .all
            .iter()
            .filter(|it| self.sees_group(&it.status.id));
        let mut found = Vec::from_iter(seen.map(|group| self.row(group, topic)));
        found.retain(|row| topic.is_none() || row.topic_count > 0);
        found.retain(|row| matches(row.name) || row.topics.iter().any(|name| matches(name)));
        let mut counts = BTreeMap::<_, usize>::new();
        for row in &mut found {
            row.topics.truncate(TOPICS_SHOWN);
            *counts.entry(row.state).or_default() += 1;
        }

        let state = self.query.get("status");
        found.retain(|row| state.is_empty() || row.state == state);
        match self.query.get("sort") {
            "name" => {}
            "members" => found.sort_by_key(|row| Reverse(row.members)),
            "rebalances" => found.sort_by_key(|row| Reverse(row.rebalances)),
            // A lag that is unknown may be the worst.
            _ => found.sort_by_key(|row| Reverse(row.lag.unwrap_or(i64::MAX))),
        }
        json!({
            "groups": self.query.listing(&found, |row| json!(row)),
            "counts": counts,
            "is_complete": !groups.is_partial,
        })
    }

    fn sees_group(&self, id: &str) -> bool {
        self.may(Operation::Describe, ResourceType::Group, id)
    }

    fn row<'g>(&self, group: &'g Group, only: Option<&str>) -> Row<'g> {
        let is_shown = |name: &str| only.is_none_or(|only| only == name) && self.sees_topic(name);
        let lags = Vec::from_iter(group.lags.iter().filter(|(name, _)| is_shown(name)));
        Row {
            name: &group.name,
            state: state(&group.status),
            members: group.status.member_count,
            topics: lags.iter().map(|it| &*it.0).collect(),
            topic_count: lags.len(),
            lag: lags.iter().map(|it| it.1).sum(),
            rebalances: group.status.rebalance_count,
        }
    }

    pub async fn group(&self) -> Value {
        let name = self.query.exact("name");
        // A name that `untrusted` would change is one that it has made, and not the id itself.
        let mut id = name.to_owned();
        if untrusted::name(name) != name {
            let groups = self.sources.groups().await;
            if let Some(group) = groups.all.iter().find(|group| group.name == name) {
                id.clone_from(&group.status.id);
            }
        }
        if !self.sees_group(&id) {
            return missing("group");
        }
        let listing = self.sources.group(id).await;
        let mut group = match listing.groups.first() {
            Some(group) => group.clone(),
            None if listing.is_partial => {
                return json!({ "missing": "Its coordinator does not answer" });
            }
            None => return missing("group"),
        };
        if let Some(viewer) = self.viewer() {
            group.redact(viewer);
        }

        let mut view = match self.query.get("tab") {
            "members" => self.members(&group),
            "rebalances" => rebalances(&group),
            _ => self.positions(&group),
        };
        view["summary"] = json!({
            "name": untrusted::name(&group.id),
            "state": state(&group),
            "protocol": untrusted::name(&group.protocol),
            "assignor": untrusted::name(&group.assignor),
            "members": group.member_count,
            "lag": group.lag(),
            "rebalances": group.rebalance_count,
            "watched_ms": group.watched_ms,
        });
        view
    }

    /// Each partition that the group has an offset in or has assigned, the farthest behind first.
    fn positions(&self, group: &GroupStatus) -> Value {
        let mut all = BTreeMap::<(&str, i32), (Option<&Position>, Option<&MemberName>)>::new();
        for consumed in &group.topics {
            for position in &consumed.partitions {
                let key = (&*consumed.topic, position.partition);
                all.entry(key).or_default().0 = Some(position);
            }
        }
        for member in &group.members {
            for (topic, indexes) in &member.assignment {
                for &index in indexes {
                    all.entry((&**topic, index)).or_default().1 = Some(&member.name);
                }
            }
        }
        let matches = self.query.filter();
        let mut found = Vec::from_iter(all.into_iter().filter(|((topic, _), _)| matches(topic)));
        if self.query.get("sort") != "name" {
            found.sort_by_key(|(_, (position, _))| Reverse(position.and_then(Position::lag)));
        }
        let listing = self
            .query
            .listing(&found, |&((topic, index), (position, member))| {
                json!({
                    "topic": untrusted::name(topic),
                    "partition": index,
                    "committed": position.map(|it| it.committed),
                    "high_watermark": position.and_then(|it| it.high_watermark),
                    "lag": position.and_then(Position::lag),
                    "member": member.map(member_name),
                })
            });
        json!({ "positions": listing })
    }

    fn members(&self, group: &GroupStatus) -> Value {
        let matches = self.query.filter();
        let mut found = Vec::from_iter(group.members.iter().filter(|member| {
            let name = &member.name;
            let texts = [&name.id, &name.client_id, &name.host].into_iter();
            texts.chain(&name.instance_id).any(|text| matches(text))
        }));
        found.sort_by_key(|member| (&member.name.client_id, &member.name.id));
        let row = |member: &&MemberStatus| {
            let shown = member.assignment.iter().take(ASSIGNED_TOPICS_SHOWN);
            let shown = shown.map(|(topic, indexes)| (untrusted::name(topic), indexes));
            json!({
                "name": member_name(&member.name),
                "assignment": Vec::from_iter(shown),
                "topic_count": member.assignment.len(),
            })
        };
        json!({ "members": self.query.listing(&found, row) })
    }
}

/// The two protocols have different words for a rebalance.
fn state(group: &GroupStatus) -> &'static str {
    match group.state.as_str() {
        "Stable" => "stable",
        "Empty" | "Dead" => "empty",
        _ => "rebalancing",
    }
}

fn member_name(name: &MemberName) -> Value {
    json!({
        "id": untrusted::name(&name.id),
        "instance_id": name.instance_id.as_deref().map(untrusted::name),
        "client_id": untrusted::name(&name.client_id),
        "host": name.host,
    })
}

/// Newest first, with advice on the cause that started most of them.
fn rebalances(group: &GroupStatus) -> Value {
    let mut causes = BTreeMap::<_, usize>::new();
    for first in group.rebalances.iter().filter_map(|it| it.triggers.first()) {
        *causes.entry(first.cause).or_default() += 1;
    }
    let commonest = causes.into_iter().max_by_key(|&(_, count)| count);
    let describe = |rebalance: &Rebalance| {
        let triggers = rebalance.triggers.iter().map(|trigger| {
            json!({
                "time_ms": trigger.time_ms,
                "member": trigger.member.as_ref().map(member_name),
                "text": trigger.to_string(),
            })
        });
        json!({
            "triggers": Vec::from_iter(triggers),
            "omitted": rebalance.omitted,
            "outcome": rebalance.outcome,
        })
    };
    json!({
        "rebalances": Vec::from_iter(group.rebalances.iter().rev().map(describe)),
        "advice": commonest.filter(|&(_, count)| count > 2).map(|(cause, _)| cause.advice()),
    })
}
