//! Readers: consumers with and without fetch sessions, and pollers of the latest offset.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use highwater_protocol::batch::BatchHeader;
use highwater_protocol::messages::FetchRequest;
use highwater_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use highwater_protocol::messages::fetch_response::PartitionData;
use highwater_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset, PartitionId, TopicId, text};
use tokio::time::{Instant, sleep};

use super::Actor;
use crate::check::{Rare, StoredBatch, Verdict, ensure};
use crate::cluster::{ClientError, READ_COMMITTED};

const METADATA_AGE_MAX: Duration = Duration::from_secs(1);
const NO_SESSION: i32 = -1;

type Positions = BTreeMap<PartitionId, (LeaderEpoch, Offset)>;

struct Session {
    rack: &'static str,
    isolation_level: i8,
    id: i32,
    epoch: i32,
    /// What the broker remembers.
    known: Positions,
}

impl Session {
    fn request(&mut self, wanted: &Positions, bytes_max: i32) -> FetchRequest {
        let changed = wanted
            .iter()
            .filter(|(id, position)| self.known.get(id) != Some(position));
        let topics = changed.map(|(id, (epoch, offset))| {
            let partition = FetchPartition::default()
                .with_partition(id.index)
                .with_current_leader_epoch(epoch.0)
                .with_fetch_offset(offset.0)
                .with_partition_max_bytes(bytes_max);
            FetchTopic::default()
                .with_topic_id(id.topic.0)
                .with_partitions(vec![partition])
        });
        let dropped = self.known.keys().filter(|id| !wanted.contains_key(id));
        let forgotten = dropped.map(|id| {
            ForgottenTopic::default()
                .with_topic_id(id.topic.0)
                .with_partitions(vec![id.index])
        });
        let request = FetchRequest::default()
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_rack_id(text(self.rack))
            .with_isolation_level(self.isolation_level)
            .with_min_bytes(1)
            .with_max_bytes(bytes_max * 2)
            .with_topics(topics.collect())
            .with_forgotten_topics_data(forgotten.collect());
        if self.epoch != NO_SESSION {
            self.epoch += 1;
            self.known.clone_from(wanted);
        }
        request
    }
}

impl Actor {
    /// Reads whatever this broker believes that it leads, and with a rack all that it holds.
    pub(super) async fn consume(mut self, broker: NodeId, has_session: bool) {
        loop {
            let epoch = if has_session { 0 } else { NO_SESSION };
            let mut session = Session {
                rack: self.chance.pick(&["", "", "elsewhere"]),
                isolation_level: self.chance.pick(&[0, READ_COMMITTED]),
                id: 0,
                epoch,
                known: Positions::new(),
            };
            while self.consume_for_a_while(broker, &mut session).await.is_ok() {}
            sleep(METADATA_AGE_MAX / 2).await;
        }
    }

    async fn consume_for_a_while(
        &mut self,
        broker: NodeId,
        session: &mut Session,
    ) -> Result<(), ClientError> {
        let mut wanted = Positions::new();
        for (id, route) in self.routes_from(broker).await? {
            if (route.leader == broker || !session.rack.is_empty()) && self.partitions.contains(&id)
            {
                let earliest = self.client.earliest_offset(broker, id).await;
                if let Err(error @ ClientError::NoAnswer(_)) = earliest {
                    return Err(error);
                }
                let earliest = earliest.unwrap_or_default();
                self.skip_deleted(id, earliest);
                let offset = self.starting_offset(id).max(earliest);
                wanted.insert(id, (route.epoch, offset));
            }
        }

        let refresh_at = Instant::now() + METADATA_AGE_MAX;
        while Instant::now() < refresh_at && !wanted.is_empty() {
            let bytes_max = self.chance.pick(&[300, 4000, 1 << 20, 1 << 20]);
            let request = session
                .request(&wanted, bytes_max)
                .with_max_wait_ms(self.timeout.as_millis() as i32 / 2);
            let response = self.client.request(broker, &request).await?;
            ClientError::check(response.error_code)?;
            session.id = response.session_id;
            for topic in &response.responses {
                for answer in &topic.partitions {
                    let id = PartitionId {
                        topic: TopicId(topic.topic_id),
                        index: answer.partition_index,
                    };
                    let position = wanted.get(&id).copied();
                    self.take_in(id, answer, &mut wanted);
                    if session.isolation_level == READ_COMMITTED && wanted.contains_key(&id) {
                        position.inspect(|&from| self.filter(broker, id, from, answer));
                    }
                }
            }
            if !self.progress.is_winding_down.load(Ordering::Relaxed) {
                self.pause().await;
            }
        }
        tokio::time::sleep_until(refresh_at).await;
        Ok(())
    }

    /// What is deleted counts as read. A session says nothing of a log that has been emptied,
    /// and a reader at a follower cannot ask where the log starts.
    fn skip_deleted(&self, partition: PartitionId, earliest: Offset) {
        let mut consumed = self.progress.consumed.lock();
        if consumed.get(&partition).copied().unwrap_or_default() < earliest {
            consumed.insert(partition, earliest);
        }
    }

    /// Now and then it goes back, to read from the disk and not from memory.
    fn starting_offset(&mut self, partition: PartitionId) -> Offset {
        let consumed = self
            .progress
            .consumed
            .lock()
            .get(&partition)
            .copied()
            .unwrap_or_default();
        if !self.progress.is_winding_down.load(Ordering::Relaxed) && self.chance.one_in(8) {
            return Offset(self.chance.within(0..=consumed.0 as usize) as i64);
        }
        consumed
    }

    fn take_in(&self, id: PartitionId, answer: &PartitionData, wanted: &mut Positions) {
        let Some((epoch, offset)) = wanted.get_mut(&id) else {
            return;
        };
        match self.cluster.heard_fetch(id, *epoch, answer) {
            Ok((batches, _)) => {
                let image = self.cluster.image();
                let has_gaps = image
                    .topic(id.topic)
                    .is_some_and(|topic| topic.configs.contains_key("cleanup.policy"));
                self.cluster
                    .judge(check_continuity(*offset, &batches, answer, has_gaps));
                *offset = batches
                    .last()
                    .map_or(*offset, |batch| batch.header.end_offset());
            }
            Err(error) => {
                // After an unclean election the log may end before where it had come to.
                if error == ClientError::Refused(ErrorCode::OffsetOutOfRange)
                    && !self.cluster.is_intact(id)
                {
                    self.progress.consumed.lock().remove(&id);
                }
                wanted.remove(&id);
                return;
            }
        }
        self.progress.consumed.lock().insert(id, *offset);
    }

    fn filter(
        &self,
        broker: NodeId,
        id: PartitionId,
        (epoch, from): (LeaderEpoch, Offset),
        answer: &PartitionData,
    ) {
        self.cluster.heard_committed(id, epoch, from, answer);
        let state = self.cluster.state(id);
        let is_follower = state.leader_epoch == epoch && state.leader != Some(broker);
        if is_follower && answer.aborted_transactions.iter().flatten().count() > 0 {
            self.cluster.checker().note(Rare::AbortListedByFollower);
        }
    }

    pub(super) async fn poll_latest_offset(mut self, partition: PartitionId) {
        loop {
            let route = self.find_leader(partition).await;
            while self
                .client
                .latest_offset(route.leader, partition)
                .await
                .is_ok()
            {
                self.pause().await;
                if self.chance.one_in(8) {
                    let topic = self.cluster.topic_name(partition);
                    // The checker holds the answer against the markers.
                    let _ = self
                        .client
                        .stable_and_latest(route.leader, &topic, partition)
                        .await;
                }
            }
            self.back_off().await;
        }
    }
}

/// A compacted log `has_gaps`.
fn check_continuity(
    asked: Offset,
    batches: &[StoredBatch],
    answer: &PartitionData,
    has_gaps: bool,
) -> Verdict {
    let headers: Vec<_> = batches.iter().map(|batch| batch.header).collect();
    let whole_bytes: usize = headers.iter().map(|header| header.size).sum();
    let follows = |end: Offset, base: Offset| end == base || (has_gaps && end < base);
    ensure!(
        whole_bytes == answer.records.as_ref().map_or(0, |records| records.len())
            && headers
                .first()
                .is_none_or(|first| asked < first.end_offset()
                    && follows(asked, first.base_offset.max(asked)))
            && headers
                .windows(2)
                .all(|pair| follows(pair[0].end_offset(), pair[1].base_offset)),
        "reads-are-consecutive",
        "a fetch from offset {asked} gave {headers:?}"
    );
    let is_empty = |pair: &[BatchHeader]| pair.iter().all(|header| header.record_count == 0);
    ensure!(
        !headers.windows(2).any(is_empty),
        "no-two-empty-batches-in-a-row",
        "a fetch from offset {asked} gave {headers:?}"
    );
    Ok(())
}
