//! An operator's changes to a running cluster.

use highwater_metadata::Image;
use highwater_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use highwater_protocol::messages::{AlterPartitionReassignmentsRequest, UnregisterBrokerRequest};
use highwater_protocol::{NodeId, PartitionId, text};

use crate::check::replica_directory;
use crate::cluster::{ClientError, Cluster};

const TIMEOUT_MS: i32 = 3000;

impl Cluster {
    /// Without a target, it is a cancellation.
    pub fn reassignment(
        &self,
        partition: PartitionId,
        target: Option<&[NodeId]>,
    ) -> AlterPartitionReassignmentsRequest {
        let replicas = target.map(|target| target.iter().map(|id| id.0.into()).collect());
        let asked = ReassignablePartition::default()
            .with_partition_index(partition.index)
            .with_replicas(replicas);
        let topic = ReassignableTopic::default()
            .with_name(text(&self.topic_name(partition)).into())
            .with_partitions(vec![asked]);
        AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(TIMEOUT_MS)
            .with_topics(vec![topic])
    }

    /// Returns once the controller has taken it on.
    pub async fn begin_reassignment(&self, partition: PartitionId, target: impl AsRef<[NodeId]>) {
        let target = target.as_ref();
        let has_begun = |image: &Image| {
            let state = image.partition(partition);
            state.is_some_and(|state| state.target().eq(target.iter().copied()))
        };
        let request = self.reassignment(partition, Some(target));
        self.administer("a reassignment to begin", &request, has_begun)
            .await;
    }

    pub async fn reassign(&self, partition: PartitionId, target: impl AsRef<[NodeId]>) {
        self.begin_reassignment(partition, target).await;
        self.wait_for_state(partition, "a reassignment to complete", |state| {
            !state.is_reassigning()
        })
        .await;
    }

    /// Asks once, through `broker`.
    pub async fn cancel_reassignment(
        &self,
        broker: NodeId,
        partition: PartitionId,
    ) -> Result<(), ClientError> {
        let response = self
            .request(broker, &self.reassignment(partition, None))
            .await?;
        ClientError::check(response.responses[0].partitions[0].error_code)
    }

    pub async fn unregister(&self, broker: NodeId) {
        let request = UnregisterBrokerRequest::default().with_broker_id(broker.0.into());
        let is_gone = |image: &Image| image.broker(broker).is_none();
        self.administer("a broker to be unregistered", &request, is_gone)
            .await;
    }

    /// Whether the broker has any file of the partition.
    pub fn has_replica(&self, broker: NodeId, partition: PartitionId) -> bool {
        let directory = replica_directory(&self.topic_name(partition), partition.index);
        !self.machine(broker).disk().files(&directory).is_empty()
    }
}
