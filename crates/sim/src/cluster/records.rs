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

    /// Writes one record to this broker, whether it leads or not.
    pub async fn produce_to(
        &self,
        broker: NodeId,
        partition: PartitionId,
        value: &str,
        acks: Acks,
    ) -> Result<Offset, ClientError> {
        self.client()
            .produce(broker, partition, requests::batch(&[value], None), acks)
            .await
    }

    /// Waits until the leader that the metadata names answers as the leader of that epoch.
    pub async fn wait_for_serving_leader(&self, partition: PartitionId) -> NodeId {
        let serves = async || {
            let state = self.state(partition);
            let (leader, beyond_the_log) = (state.leader?, Offset(i64::MAX));
            let fetched = self
                .client()
                .fetch(leader, partition, state.leader_epoch, beyond_the_log)
                .await;
            (fetched == Err(ClientError::Refused(ErrorCode::OffsetOutOfRange))).then_some(leader)
        };
        self.eventually("a leader that serves", serves).await
    }

    /// Waits until a consumer can read the record at `offset`, and returns its value.
    pub async fn read(&self, partition: PartitionId, offset: Offset) -> String {
        let read = async || {
            let batch = self
                .fetch_from_leader(partition, offset)
                .await?
                .into_iter()
                .next()?;
            batch
                .values()
                .into_iter()
                .nth((offset - batch.header.base_offset) as usize)
        };
        self.eventually(&format!("the record at offset {offset}"), read)
            .await
    }

    /// All values up to the latest offset.
    pub async fn read_all(&self, partition: PartitionId) -> Vec<String> {
        let (latest, mut values) = (self.latest_offset(partition).await, Vec::new());
        while (values.len() as i64) < latest.0 {
            let from = Offset(values.len() as i64);
            let fetch = async || {
                self.fetch_from_leader(partition, from)
                    .await
                    .filter(|batches| !batches.is_empty())
            };
            values.extend(
                self.eventually("committed records", fetch)
                    .await
                    .iter()
                    .flat_map(StoredBatch::values),
            );
        }
        values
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
