//! Asks every broker for the groups that it coordinates.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use highwater_metadata::groups::{DescribeGroup, GroupStatus};
use highwater_protocol::messages::{GroupId, ListGroupsRequest, OffsetFetchRequest};
use highwater_protocol::{Endpoint, ErrorCode, Offset};
use serde::Serialize;

use crate::client::{ANSWER_TIMEOUT, Client, Link, Rejection};
use crate::untrusted;

pub struct Group {
    pub id: String,
    pub state: String,
    pub partitions: Vec<Position>,
    /// Absent if its coordinator runs the first release.
    pub status: Option<GroupStatus>,
}

#[derive(Serialize)]
pub struct Position {
    pub topic: String,
    pub partition: i32,
    pub committed_offset: Offset,
    pub high_watermark: Option<Offset>,
    pub lag: Option<i64>,
    /// Where a transaction that has long been open stops `read_committed` consumers.
    pub held_back_at: Option<Offset>,
}

impl Position {
    fn new(topic: &str, partition: i32, committed_offset: Offset) -> Self {
        Self {
            topic: topic.to_owned(),
            partition,
            committed_offset,
            high_watermark: None,
            lag: None,
            held_back_at: None,
        }
    }

    pub fn name(&self) -> String {
        format!("{}-{}", self.topic, self.partition)
    }

    pub fn set_watermark(&mut self, high_watermark: Option<Offset>) {
        self.high_watermark = high_watermark;
        self.lag = high_watermark.map(|end| (end - self.committed_offset).max(0));
    }
}

impl Group {
    /// Unknown if that of any partition is.
    pub fn lag(&self) -> Option<i64> {
        self.partitions.iter().map(|position| position.lag).sum()
    }

    pub fn has_members(&self) -> bool {
        self.state != "Empty"
    }

    /// Those in which it has offsets.
    pub fn topics(&self) -> BTreeSet<&str> {
        self.partitions.iter().map(|it| &*it.topic).collect()
    }

    pub fn partitions_of(&self, topic: &str) -> Vec<i32> {
        let positions = self.partitions.iter().filter(|it| it.topic == topic);
        positions.map(|it| it.partition).collect()
    }
}

/// The groups that are named, or else all, in the order of their ids. Their lags are unknown yet.
pub async fn list(client: &mut Client, only: &[&str]) -> Result<Vec<Group>> {
    let brokers = client.brokers().await?;
    let asked = brokers.values().map(|it| coordinated_by(it, only));
    let found = try_join_all(asked).await;
    let found = found.context("cannot list the groups")?;
    let mut groups = Vec::from_iter(found.into_iter().flatten());
    groups.sort_by(|one, other| one.id.cmp(&other.id));
    groups.dedup_by(|one, other| one.id == other.id);
    Ok(groups)
}

async fn coordinated_by(broker: &Endpoint, only: &[&str]) -> Result<Vec<Group>> {
    let mut link = Link::open(broker).await?;
    let listed = link
        .ask(&ListGroupsRequest::default(), ANSWER_TIMEOUT)
        .await?;
    Rejection::check(listed.error_code, None)?;

    let mut groups = Vec::new();
    for listed in listed.groups {
        let id = listed.group_id.to_string();
        if !only.is_empty() && !only.contains(&&*id) {
            continue;
        }
        let found = match link.may_call::<DescribeGroup>().await? {
            true => describe(&mut link, id.clone()).await?,
            false => fetch_offsets(&mut link, listed.group_id, &listed.group_state).await?,
        };
        match found.map_err(|rejection| (rejection.code, rejection)) {
            Ok(group) => groups.push(group),
            // Describe on the cluster lists every group, also those that may not be described.
            Err((ErrorCode::GroupAuthorizationFailed, _)) if only.is_empty() => {}
            Err((ErrorCode::GroupIdNotFound, _)) => {}
            Err((_, rejection)) => {
                return Err(rejection).with_context(|| format!("group {}", untrusted::name(&id)));
            }
        }
    }
    Ok(groups)
}

async fn describe(link: &mut Link, group: String) -> Result<Result<Group, Rejection>> {
    let described = link.call(&DescribeGroup { group }, ANSWER_TIMEOUT).await?;
    let group = described.map(|status| {
        let positions = status.topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions.map(|it| Position::new(&topic.topic, it.partition, it.committed))
        });
        Group {
            id: status.id.clone(),
            state: status.state.clone(),
            partitions: positions.collect(),
            status: Some(status),
        }
    });
    Ok(group.map_err(|refusal| refusal.error_code().into()))
}

async fn fetch_offsets(
    link: &mut Link,
    id: GroupId,
    state: &str,
) -> Result<Result<Group, Rejection>> {
    let request = OffsetFetchRequest::default()
        .with_group_id(id.clone())
        .with_topics(None);
    let fetched = link.ask(&request, ANSWER_TIMEOUT).await?;
    let positions = fetched.topics.iter().flat_map(|topic| {
        topic.partitions.iter().filter_map(|it| {
            let offset = Offset::from_wire(it.committed_offset)?;
            Some(Position::new(&topic.name, it.partition_index, offset))
        })
    });
    Ok(Rejection::check(fetched.error_code, None).map(|()| Group {
        id: id.to_string(),
        state: state.to_owned(),
        partitions: positions.collect(),
        status: None,
    }))
}
