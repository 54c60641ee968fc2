//! The one member of a group that commits rising offsets and reads them back.

use std::collections::BTreeSet;

use highwater_metadata::OFFSETS_TOPIC;
use highwater_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use highwater_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use highwater_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use highwater_protocol::messages::*;
use highwater_protocol::{ErrorCode, NodeId, PartitionId, StrBytes, text};

use super::Actor;
use crate::check::{Verdict, ensure};
use crate::cluster::ClientError;

const OWN_MEMBER_ID: &str = "clerk";
const SESSION_TIMEOUT_MS: i32 = 3000;
const REBALANCE_TIMEOUT_MS: i32 = 200;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Classic,
    Consumer,
}

struct Member {
    protocol: Protocol,
    group: &'static str,
    id: StrBytes,
    /// Absent until it has joined.
    generation: Option<i32>,
    last_sent: i64,
    /// The last offset that was acknowledged or read back.
    committed: i64,
    /// Where that was. A recovery forgets a topic of which nothing has reached a disk.
    home: Option<PartitionId>,
    /// Commits that got no answer, and may yet arrive after later ones.
    unanswered: BTreeSet<i64>,
}

impl Actor {
    pub(super) async fn commit_offsets(mut self, group: &'static str, protocol: Protocol) {
        let mut member = Member {
            protocol,
            group,
            id: StrBytes::default(),
            generation: None,
            last_sent: 0,
            committed: -1,
            home: None,
            unanswered: BTreeSet::new(),
        };
        loop {
            let outcome = self.be_member(&mut member).await;
            tracing::debug!("the member of group {group} starts over: {outcome:?}");
            match outcome {
                Err(ClientError::Refused(
                    ErrorCode::UnknownMemberId | ErrorCode::GroupIdNotFound,
                )) => (member.id, member.generation) = Default::default(),
                Err(ClientError::Refused(
                    ErrorCode::IllegalGeneration
                    | ErrorCode::RebalanceInProgress
                    | ErrorCode::StaleMemberEpoch,
                )) => member.generation = None,
                Err(_) => {}
            }
            self.back_off().await;
        }
    }

    async fn be_member(
        &mut self,
        member: &mut Member,
    ) -> Result<std::convert::Infallible, ClientError> {
        let coordinator = self.find_coordinator(member.group).await?;

        // Reading comes first, since a commit would cover up a loss.
        self.read_back(coordinator, member).await?;
        let generation = match member.generation {
            Some(generation) => generation,
            None if member.protocol == Protocol::Consumer => {
                member.id = text(OWN_MEMBER_ID);
                self.join_consumers(coordinator, member.group).await?
            }
            None => self.join(coordinator, member).await?,
        };
        member.generation = Some(generation);
        loop {
            self.commit(coordinator, member, generation).await?;
            self.pause().await;
            self.read_back(coordinator, member).await?;
            *self
                .progress
                .commits
                .lock()
                .entry(member.group)
                .or_default() += 1;
        }
    }

    pub(super) async fn find_coordinator(&mut self, group: &str) -> Result<NodeId, ClientError> {
        let request = FindCoordinatorRequest::default().with_coordinator_keys(vec![text(group)]);
        let broker = self.any_broker();
        let found = self
            .client
            .request(broker, &request)
            .await?
            .coordinators
            .remove(0);
        ClientError::check(found.error_code)?;
        Ok(NodeId(found.node_id.0))
    }

    /// It subscribes to nothing, and so its epoch moves only when it joins.
    async fn join_consumers(
        &mut self,
        coordinator: NodeId,
        group: &str,
    ) -> Result<i32, ClientError> {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text(OWN_MEMBER_ID))
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(Vec::new()))
            .with_topic_partitions(Some(Vec::new()));
        let joined = self.client.request(coordinator, &request).await?;
        ClientError::check(joined.error_code).map(|()| joined.member_epoch)
    }

    async fn join(&mut self, coordinator: NodeId, member: &mut Member) -> Result<i32, ClientError> {
        let request = JoinGroupRequest::default()
            .with_group_id(text(member.group).into())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_member_id(member.id.clone())
            .with_protocol_type(text("counter"))
            .with_protocols(vec![
                JoinGroupRequestProtocol::default().with_name(text("solo")),
            ]);
        let joined = self.client.request(coordinator, &request).await?;
        if !joined.member_id.is_empty() {
            member.id = joined.member_id;
        }
        ClientError::check(joined.error_code)?;

        let request = SyncGroupRequest::default()
            .with_group_id(text(member.group).into())
            .with_generation_id(joined.generation_id)
            .with_member_id(member.id.clone());
        ClientError::check(self.client.request(coordinator, &request).await?.error_code)?;
        Ok(joined.generation_id)
    }

    async fn commit(
        &mut self,
        coordinator: NodeId,
        member: &mut Member,
        generation: i32,
    ) -> Result<(), ClientError> {
        member.last_sent += 1;
        let (offset, consumed) = (member.last_sent, self.partitions[0]);
        let mark = format!("<{} {offset}>", member.group);
        let partition = OffsetCommitRequestPartition::default()
            .with_partition_index(consumed.index)
            .with_committed_offset(offset)
            .with_committed_metadata(Some(text(&mark)));
        let topic = OffsetCommitRequestTopic::default()
            .with_name(text(&self.cluster.topic_name(consumed)).into())
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default()
            .with_group_id(text(member.group).into())
            .with_generation_id_or_member_epoch(generation)
            .with_member_id(member.id.clone())
            .with_topics(vec![topic]);

        member.unanswered.insert(offset);
        let home = self.home_of(member.group);
        let response = self.client.request(coordinator, &request).await?;
        member.unanswered.remove(&offset);
        ClientError::check(response.topics[0].partitions[0].error_code)?;
        (member.committed, member.home) = (offset, home);
        if let Some(home) = self.home_of(member.group) {
            self.cluster
                .check(|checker| checker.acknowledged_mark(home, coordinator, mark.as_bytes()));
        }
        Ok(())
    }

    async fn read_back(
        &mut self,
        coordinator: NodeId,
        member: &mut Member,
    ) -> Result<(), ClientError> {
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(text(member.group).into())
            .with_topics(None);
        let request = OffsetFetchRequest::default().with_groups(vec![group]);
        let home = self.home_of(member.group);
        let leader_before = home.and_then(|home| self.cluster.state(home).leader);
        let answer = self
            .client
            .request(coordinator, &request)
            .await?
            .groups
            .remove(0);
        ClientError::check(answer.error_code)?;
        let found = answer
            .topics
            .first()
            .map_or(-1, |topic| topic.partitions[0].committed_offset);

        // A deposed coordinator that has yet to hear of it cannot know of later commits.
        if leader_before == Some(coordinator)
            && home.is_some_and(|home| self.cluster.is_intact(home))
        {
            let was_recovered = self.cluster.image().recovery().is_some();
            if was_recovered && member.home.is_some() && member.home != home {
                member.committed = -1;
            }
            self.cluster.judge(member.check(found));
            (member.committed, member.home) = (found, home);
        }
        Ok(())
    }

    pub(super) fn home_of(&self, group: &str) -> Option<PartitionId> {
        self.cluster.home_in(OFFSETS_TOPIC, group)
    }
}

impl Member {
    fn check(&self, found: i64) -> Verdict {
        ensure!(
            (self.committed..=self.last_sent).contains(&found) || self.unanswered.contains(&found),
            "group-offsets-survive",
            "group {} committed offset {}, and reads back {found}",
            self.group,
            self.committed
        );
        Ok(())
    }
}
