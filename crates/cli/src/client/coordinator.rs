//! Asks one group's coordinator, wherever it moves.

use std::collections::BTreeMap;

use anyhow::Result;
use highwater_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use highwater_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use highwater_protocol::messages::{
    FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest, TopicName,
};
use highwater_protocol::{Endpoint, Offset, StrBytes};

use super::offsets::Offsets;
use super::{ANSWER_TIMEOUT, Client, Link, Rejection, Versioned, persistently};

pub struct Coordinator {
    pub group: GroupId,
    link: Option<Link>,
}

impl Coordinator {
    pub fn of(group: GroupId) -> Self {
        Self { group, link: None }
    }

    /// Sends a request that is safe to repeat. `check` finds the error in its response, if any.
    pub async fn ask<R: Versioned>(
        &mut self,
        client: &mut Client,
        request: &R,
        check: fn(&R::Response) -> Result<(), Rejection>,
    ) -> Result<R::Response> {
        persistently(async || {
            let mut link = match self.link.take() {
                Some(link) => link,
                None => find(client, &self.group).await?,
            };
            let response = link.ask(request, ANSWER_TIMEOUT).await?;
            check(&response)?;
            self.link = Some(link);
            Ok(response)
        })
        .await
    }

    /// Those of the partitions that have an offset. It waits for transactions that may change one.
    pub async fn committed(
        &mut self,
        client: &mut Client,
        topic: &TopicName,
        partitions: Vec<i32>,
    ) -> Result<Offsets> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(topic.clone())
            .with_partition_indexes(partitions);
        let request = OffsetFetchRequest::default()
            .with_group_id(self.group.clone())
            .with_require_stable(true)
            .with_topics(Some(vec![topic]));
        let fetched = self.ask(client, &request, |response| {
            Rejection::check(response.error_code, None)?;
            let mut partitions = response.topics.iter().flat_map(|it| &it.partitions);
            partitions.try_for_each(|it| Rejection::check(it.error_code, None))
        });
        let partitions = (fetched.await?.topics.into_iter()).flat_map(|it| it.partitions);
        let offsets = partitions
            .filter_map(|it| Some((it.partition_index, Offset::from_wire(it.committed_offset)?)));
        Ok(offsets.collect())
    }

    /// Commits as the member with this id and epoch, or else as nobody, which only a group
    /// without members allows.
    pub async fn commit(
        &mut self,
        client: &mut Client,
        member: Option<(StrBytes, i32)>,
        offsets: BTreeMap<TopicName, Offsets>,
    ) -> Result<()> {
        let topics = offsets.into_iter().map(|(name, offsets)| {
            let partitions = offsets.into_iter().map(|(index, offset)| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(index)
                    .with_committed_offset(offset.0)
            });
            OffsetCommitRequestTopic::default()
                .with_name(name)
                .with_partitions(partitions.collect())
        });
        let (id, epoch) = member.unwrap_or((StrBytes::new(), -1));
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(id)
            .with_generation_id_or_member_epoch(epoch)
            .with_topics(topics.collect());
        let committed = self.ask(client, &request, |response| {
            let mut partitions = response.topics.iter().flat_map(|it| &it.partitions);
            partitions.try_for_each(|it| Rejection::check(it.error_code, None))
        });
        committed.await.map(drop)
    }
}

async fn find(client: &mut Client, group: &GroupId) -> Result<Link> {
    let request = FindCoordinatorRequest::default().with_key(group.0.clone());
    let found = client.ask(&request).await?;
    Rejection::check(found.error_code, found.error_message.as_ref())?;
    let (host, port) = (found.host.to_string(), found.port.try_into()?);
    Link::open(&Endpoint { host, port }).await
}
