//! Writing and reading, at whichever broker leads.

use bytes::Bytes;
use highwater_protocol::{ErrorCode, NodeId, Offset, PartitionId};

use super::{Acks, ClientError, Cluster, requests};
use crate::check::StoredBatch;

impl Cluster {
    /// Writes one record, once, when the leader knows that it leads.
    pub async fn produce(
        &self,
        partition: PartitionId,
        value: &str,
        acks: Acks,
    ) -> Result<Offset, ClientError> {
        self.produce_batch(partition, requests::batch(&[value], None), acks)
            .await
    }

    pub async fn produce_batch(
        &self,
        partition: PartitionId,
        batch: Bytes,
        acks: Acks,
    ) -> Result<Offset, ClientError> {
        let leader = self.wait_for_serving_leader(partition).await;
        self.client().produce(leader, partition, batch, acks).await
    }

    /// Waits until the leader that the metadata names answers as the leader of that epoch.
    pub async fn wait_for_serving_leader(&self, partition: PartitionId) -> NodeId {
        let serves = async || {
            let state = self.state(partition);
            let (leader, before_the_log) = (state.leader?, Offset(-1));
            let fetched = self
                .client()
                .fetch(leader, partition, state.leader_epoch, before_the_log)
                .await;
            (fetched == Err(ClientError::Refused(ErrorCode::OffsetOutOfRange))).then_some(leader)
        };
        self.eventually("a leader that serves", serves).await
    }

    /// Waits until a consumer can read the record at `offset`, and returns its value.
    pub async fn read(&self, partition: PartitionId, offset: Offset) -> String {
        let read = async || {
            let batches = self.fetch_from_leader(partition, offset).await?;
            let mut entries = batches.first()?.entries().into_iter();
            let value = entries.find(|entry| entry.offset == offset)?.value?;
            String::from_utf8(value).ok()
        };
        self.eventually(&format!("the record at offset {offset}"), read)
            .await
    }

    /// All records from the earliest offset to the latest, written as for [`requests::batch`].
    pub async fn read_all(&self, partition: PartitionId) -> Vec<String> {
        let (latest, mut next) = (self.latest_offset(partition).await, Offset(0));
        let mut entries = Vec::new();
        while next < latest {
            let fetch = async || {
                let leader = self.state(partition).leader?;
                let from = next.max(
                    self.client()
                        .earliest_offset(leader, partition)
                        .await
                        .ok()?,
                );
                let batches = self.fetch_from_leader(partition, from).await?;
                let end = batches.last().map_or(from, |last| last.header.end_offset());
                (end > next).then_some((from, batches, end))
            };
            let (from, batches, end) = self.eventually("committed records", fetch).await;
            let read = batches.iter().flat_map(StoredBatch::entries);
            entries.extend(read.filter(|entry| entry.offset >= from));
            next = end;
        }
        entries.iter().map(ToString::to_string).collect()
    }

    /// Waits until the leader can tell the latest offset.
    pub async fn latest_offset(&self, partition: PartitionId) -> Offset {
        let look_up = async || {
            self.client()
                .latest_offset(self.state(partition).leader?, partition)
                .await
                .ok()
        };
        self.eventually("the latest offset", look_up).await
    }

    async fn fetch_from_leader(
        &self,
        partition: PartitionId,
        offset: Offset,
    ) -> Option<Vec<StoredBatch>> {
        let state = self.state(partition);
        let fetched = self
            .client()
            .fetch(state.leader?, partition, state.leader_epoch, offset)
            .await;
        fetched.ok().map(|(batches, _)| batches)
    }
}
