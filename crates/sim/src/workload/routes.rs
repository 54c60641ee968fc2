//! Finds leaders by asking brokers, whose answers may be out of date.

use std::collections::BTreeMap;

use highwater_protocol::messages::MetadataRequest;
use highwater_protocol::{LeaderEpoch, NodeId, PartitionId, TopicId};

use super::Actor;
use crate::cluster::ClientError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Route {
    pub leader: NodeId,
    pub epoch: LeaderEpoch,
}

impl Actor {
    pub(super) fn any_broker(&mut self) -> NodeId {
        self.chance.pick(&self.cluster.brokers())
    }

    pub(super) async fn routes_from(
        &mut self,
        broker: NodeId,
    ) -> Result<BTreeMap<PartitionId, Route>, ClientError> {
        let request = MetadataRequest::default().with_topics(None);
        let mut routes = BTreeMap::new();
        for topic in self.client.request(broker, &request).await?.topics {
            for partition in topic.partitions {
                let id = PartitionId {
                    topic: TopicId(topic.topic_id),
                    index: partition.partition_index,
                };
                let epoch = LeaderEpoch(partition.leader_epoch);
                routes.extend(
                    NodeId::from_wire(partition.leader_id.0)
                        .map(|leader| (id, Route { leader, epoch })),
                );
            }
        }
        Ok(routes)
    }

    /// Asks until some broker names a leader.
    pub(super) async fn find_leader(&mut self, partition: PartitionId) -> Route {
        loop {
            let broker = self.any_broker();
            if let Ok(routes) = self.routes_from(broker).await
                && let Some(route) = routes.get(&partition)
            {
                return *route;
            }
            self.back_off().await;
        }
    }
}
