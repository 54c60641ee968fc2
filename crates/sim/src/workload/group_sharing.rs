//! Members of the consumer protocol that come and go, and check that no two own one partition.
//!
//! A member that is cut off cannot know when it is removed. So its ownership counts for one
//! rebalance timeout from each heartbeat that the true coordinator answered without taking
//! anything away, which is as long as it is sure not to be.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use highwater_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use highwater_protocol::messages::{ConsumerGroupHeartbeatRequest, TopicName};
use highwater_protocol::{ErrorCode, NodeId, PartitionId, TopicId, text};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Actor;
use crate::check::{Verdict, ensure};
use crate::cluster::ClientError;

/// No longer than the session timeout of any run.
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(3);
const JOINING: i32 = 0;
const LEAVING: i32 = -1;

type Partitions = BTreeSet<PartitionId>;

/// Who owns each partition of one group, and until when.
#[derive(Default)]
pub(super) struct Claims(Mutex<BTreeMap<PartitionId, (String, Instant)>>);

impl Claims {
    fn stake(&self, partition: PartitionId, member: &str, until: Instant) -> Verdict {
        if let Some((other, valid_until)) = self.0.lock().insert(partition, (member.into(), until))
        {
            ensure!(
                other == member || valid_until <= Instant::now(),
                "one-owner-per-partition",
                "{member} was assigned {partition:?}, which {other} still owns"
            );
        }
        Ok(())
    }

    fn keep_only(&self, member: &str, kept: &Partitions) {
        self.0
            .lock()
            .retain(|partition, (owner, _)| owner != member || kept.contains(partition));
    }
}

struct Sharer {
    group: &'static str,
    id: String,
    epoch: i32,
    owned: Partitions,
    /// The epochs and partitions of heartbeats that got no answer. One that arrives late passes
    /// for the revocation of whatever it does not list, as it would in Kafka.
    unanswered: Vec<(i32, Partitions)>,
    /// What its heartbeats have in common.
    request: ConsumerGroupHeartbeatRequest,
}

impl Sharer {
    fn heartbeat(&self) -> ConsumerGroupHeartbeatRequest {
        let owned = self.owned.iter().map(|partition| {
            TopicPartitions::default()
                .with_topic_id(partition.topic.0)
                .with_partitions(vec![partition.index])
        });
        self.request
            .clone()
            .with_member_epoch(self.epoch)
            .with_topic_partitions(Some(owned.collect()))
    }
}

impl Actor {
    pub(super) async fn share_partitions(
        mut self,
        group: &'static str,
        name: &'static str,
        claims: Arc<Claims>,
    ) {
        for life in 1_u64.. {
            let mut member = self.new_sharer(group, format!("{name}-{life}"));
            let mut coordinator = None;
            while !self.chance.one_in(15) {
                self.pause().await;
                let Some(broker) = coordinator else {
                    coordinator = self.find_coordinator(group).await.ok();
                    continue;
                };
                if self.chance.one_in(10) {
                    member.request.subscribed_topic_names = Some(self.some_topic());
                }
                match self.beat(broker, &mut member, &claims).await {
                    Ok(()) => {}
                    Err(ClientError::Refused(
                        ErrorCode::FencedMemberEpoch
                        | ErrorCode::UnknownMemberId
                        | ErrorCode::GroupIdNotFound,
                    )) => break,
                    // A late join would be good in any epoch.
                    Err(ClientError::NoAnswer(_)) if member.epoch == JOINING => break,
                    Err(_) => coordinator = None,
                }
            }

            claims.keep_only(&member.id, &Partitions::new());
            if let Ok(broker) = self.find_coordinator(group).await {
                let leave = member.request.with_member_epoch(LEAVING);
                let _ = self.client.request(broker, &leave).await;
            }
        }
    }

    fn some_topic(&mut self) -> Vec<TopicName> {
        let name = self.cluster.topic_name(self.chance.pick(&self.partitions));
        vec![text(&name).into()]
    }

    fn new_sharer(&mut self, group: &'static str, id: String) -> Sharer {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(group).into())
            .with_member_id(text(&id))
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT.as_millis() as i32)
            .with_subscribed_topic_names(Some(self.some_topic()))
            .with_subscribed_topic_regex(self.chance.pick(&[None, Some("[^_].*")]).map(text))
            .with_server_assignor(self.chance.pick(&[None, None, Some("range")]).map(text));
        Sharer {
            group,
            id,
            epoch: JOINING,
            owned: Partitions::new(),
            unanswered: Vec::new(),
            request,
        }
    }

    async fn beat(
        &mut self,
        coordinator: NodeId,
        member: &mut Sharer,
        claims: &Claims,
    ) -> Result<(), ClientError> {
        let until = Instant::now() + REBALANCE_TIMEOUT;
        member.unanswered.push((member.epoch, member.owned.clone()));
        let response = self
            .client
            .request(coordinator, &member.heartbeat())
            .await?;
        member.unanswered.pop();
        ClientError::check(response.error_code)?;

        let topics = response
            .assignment
            .into_iter()
            .flat_map(|assignment| assignment.topic_partitions);
        let assigned = Partitions::from_iter(topics.flat_map(|assigned| {
            let topic = TopicId(assigned.topic_id);
            assigned
                .partitions
                .into_iter()
                .map(move |index| PartitionId { topic, index })
        }));
        let loses_nothing = assigned.is_superset(&member.owned);
        claims.keep_only(&member.id, &assigned);
        if response.member_epoch != member.epoch {
            member
                .unanswered
                .retain(|(epoch, _)| *epoch >= member.epoch);
        }
        (member.epoch, member.owned) = (response.member_epoch, assigned);

        let Some(home) = self
            .home_of(member.group)
            .filter(|home| self.cluster.is_intact(*home))
        else {
            claims.0.lock().clear();
            return Ok(());
        };
        if loses_nothing
            && Instant::now() < until
            && self.cluster.state(home).leader == Some(coordinator)
        {
            for partition in &member.owned {
                if member
                    .unanswered
                    .iter()
                    .all(|(_, listed)| listed.contains(partition))
                {
                    self.cluster
                        .judge(claims.stake(*partition, &member.id, until));
                }
            }
        }
        Ok(())
    }
}
