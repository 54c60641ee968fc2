//! Takes part in a consumer group, with the protocol of KIP-848.
//!
//! Only what has been printed is committed, and that before any partition is given up. So a
//! record is printed twice only if the command is killed or loses its place in the group.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use highwater_host::Host;
use highwater_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use highwater_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId};
use highwater_protocol::{ErrorCode, StrBytes, TopicId};
use tokio::time::{Instant, timeout};

use super::poll::Position;
use super::reader::Reader;
use crate::client::offsets::{Offsets, Place};
use crate::client::{BACKOFF, Client, Coordinator, Rejection, may_pass};
use crate::{terminal, untrusted};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;

const REBALANCE_TIMEOUT_MS: i32 = 60_000;
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

/// Offsets are committed with each heartbeat, so those come at least this often.
const INTERVAL_MAX: Duration = Duration::from_secs(1);

pub struct Member {
    coordinator: Coordinator,
    id: StrBytes,
    epoch: i32,
    /// Of the one topic, as the coordinator named it.
    owned: Vec<TopicPartitions>,
    committed: Offsets,
    /// Where a partition starts if the group has no offset in it.
    fallback: Position,
    /// When the command started. Later partitions have only new records, so they are read whole.
    partition_count: usize,
    heard_at: Instant,
    interval: Duration,
    /// Whether the group, with its other members, has read as far as the reader is to go.
    pub is_done: bool,
}

impl Member {
    pub fn new(group: GroupId, fallback: Position, partition_count: usize) -> Self {
        let id = TopicId::from_random(Host::on_current_runtime().random());
        Self {
            coordinator: Coordinator::of(group),
            id: id.to_string().into(),
            epoch: JOINING,
            owned: Vec::new(),
            committed: Offsets::new(),
            fallback,
            partition_count,
            heard_at: Instant::now(),
            interval: Duration::ZERO,
            is_done: false,
        }
    }

    /// Whether the reader has found where a partition starts, and the group has no offset in it.
    /// Nothing is read until it has one. If this member dropped out, the next would start at a
    /// later end of the log, and skip what lies between.
    pub fn owes_a_start(&self, reader: &Reader) -> bool {
        (reader.offsets().keys()).any(|index| !self.committed.contains_key(index))
    }

    pub fn due(&self, reader: &Reader) -> Instant {
        if self.owes_a_start(reader) {
            return self.heard_at;
        }
        match reader.is_at_end() {
            true => self.heard_at + self.interval.min(BACKOFF),
            false => self.heard_at + self.interval,
        }
    }

    /// Commits, sends a heartbeat, and gives the reader the partitions that the answer assigns.
    pub async fn take_turn(&mut self, client: &mut Client, reader: &mut Reader) -> Result<()> {
        let outcome = self.converse(client, reader).await;
        self.heard_at = Instant::now();
        let Err(error) = outcome else { return Ok(()) };
        let group = untrusted::name(&self.coordinator.group);
        match error.downcast_ref::<Rejection>().map(|it| it.code) {
            Some(ErrorCode::UnknownMemberId | ErrorCode::FencedMemberEpoch) => {
                terminal::warn(format_args!(
                    "group {group} dropped this member; joining again, so records may repeat"
                ));
                (self.epoch, self.owned) = (JOINING, Vec::new());
                reader.retain(&BTreeSet::new());
            }
            _ if self.epoch != JOINING && may_pass(&error) => {
                terminal::warn(format_args!("waiting for group {group}: {error:#}"));
            }
            _ => return Err(error.context(format!("cannot read in group {group}"))),
        }
        Ok(())
    }

    async fn converse(&mut self, client: &mut Client, reader: &mut Reader) -> Result<()> {
        let assigned = self.heartbeat(client, reader).await?;
        self.commit(client, reader).await?;

        let indexes = BTreeSet::from_iter(assigned.iter().flat_map(|it| &it.partitions).copied());
        reader.retain(&indexes);
        self.committed.retain(|index, _| reader.has(*index));
        let new = Vec::from_iter(indexes.into_iter().filter(|&index| !reader.has(index)));
        if !new.is_empty() {
            let found = (self.coordinator).committed(client, &reader.topic, new.clone());
            let found = found.await?;
            for index in new {
                let start = match found.get(&index) {
                    Some(&offset) => Position::At(offset),
                    None if index as usize >= self.partition_count => Position::Oldest,
                    None => self.fallback,
                };
                reader.add(index, start);
            }
            self.committed.extend(found);
        }
        // Others may be waiting for the word that a partition is free.
        if assigned != self.owned {
            (self.owned, self.interval) = (assigned, Duration::ZERO);
        }
        self.is_done = reader.is_at_end() && self.have_others_ended(client, reader).await?;
        Ok(())
    }

    /// Every field is sent each time, so each answer has the whole assignment.
    async fn heartbeat(
        &mut self,
        client: &mut Client,
        reader: &Reader,
    ) -> Result<Vec<TopicPartitions>> {
        let request = (self.request(self.epoch))
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(vec![reader.topic.clone()]))
            .with_topic_partitions(Some(self.owned.clone()));
        let answer = self.coordinator.ask(client, &request, |answer| {
            Rejection::check(answer.error_code, answer.error_message.as_ref())
        });
        let answer = answer.await?;
        self.epoch = answer.member_epoch;
        let interval = Duration::from_millis(answer.heartbeat_interval_ms.max(0) as u64);
        self.interval = interval.min(INTERVAL_MAX);
        let Some(assignment) = answer.assignment else {
            return Ok(self.owned.clone());
        };
        let assigned = assignment.topic_partitions.into_iter().map(|it| {
            TopicPartitions::default()
                .with_topic_id(it.topic_id)
                .with_partitions(it.partitions)
        });
        Ok(assigned.collect())
    }

    fn request(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.coordinator.group.clone())
            .with_member_id(self.id.clone())
            .with_member_epoch(epoch)
    }

    async fn commit(&mut self, client: &mut Client, reader: &Reader) -> Result<()> {
        let mut news = reader.offsets();
        news.retain(|index, offset| self.committed.get(index) != Some(&*offset));
        if !news.is_empty() {
            let me = Some((self.id.clone(), self.epoch));
            let offsets = [(reader.topic.clone(), news.clone())].into();
            self.coordinator.commit(client, me, offsets).await?;
            self.committed.extend(news);
        }
        Ok(())
    }

    /// A partition that this member lacks may yet come to it, so it cannot just be passed over.
    async fn have_others_ended(&mut self, client: &mut Client, reader: &Reader) -> Result<bool> {
        let mut ends = reader.ends.clone().unwrap_or_default();
        ends.retain(|index, _| !reader.has(*index));
        if ends.is_empty() {
            return Ok(true);
        }
        let others = Vec::from_iter(ends.keys().copied());
        let starts = reader.logs(&others).locate(client, Place::Start).await?;
        let committed = (self.coordinator).committed(client, &reader.topic, others);
        let committed = committed.await?;
        let reached = |index: &i32| committed.get(index).max(starts.get(index));
        Ok(ends.iter().all(|(index, end)| reached(index) >= Some(end)))
    }

    /// Commits what has been printed, and frees its partitions for the others.
    pub async fn leave(mut self, client: &mut Client, reader: &Reader) -> Result<()> {
        let committed = self.commit(client, reader).await;
        let request = self.request(LEAVING);
        // If this fails, the member's session runs out instead.
        let leaving = self.coordinator.ask(client, &request, |_| Ok(()));
        let _ = timeout(LEAVE_TIMEOUT, leaving).await;
        committed.context("cannot commit the last offsets, so the group will repeat records")
    }
}
