//! Topics and settings, through whichever broker can get it done.

mod moves;
mod operations;

use std::time::Duration;

use highwater_metadata::Image;
use highwater_metadata::control::{ControlCall, DescribeQuorum, QuorumStatus};
use highwater_protocol::{Hello, KafkaRequest, NodeId, PartitionId};

use super::{Cluster, requests};

const CALL_TIMEOUT: Duration = Duration::from_secs(1);

/// A topic's `min.insync.replicas`.
#[derive(Clone, Copy, Debug)]
pub struct MinIsr(pub usize);

impl Cluster {
    /// Creates a topic of one partition, and waits until its leader serves it.
    pub async fn create_partition(
        &self,
        replicas: impl AsRef<[NodeId]>,
        min_isr: MinIsr,
    ) -> PartitionId {
        let name = format!("topic{}", self.image().version());
        let configs = [("min.insync.replicas", &*min_isr.0.to_string())];
        let partition = self
            .create_topic(&name, &[replicas.as_ref().to_vec()], &configs)
            .await[0];
        self.wait_for_serving_leader(partition).await;
        partition
    }

    /// Creates a topic, given the replicas of each partition.
    pub async fn create_topic(
        &self,
        name: &str,
        assignment: &[Vec<NodeId>],
        configs: &[(&str, &str)],
    ) -> Vec<PartitionId> {
        let request = requests::create_topic(name, assignment, configs);
        self.administer(&format!("topic {name} to be created"), &request, |image| {
            image.topic_named(name).is_some()
        })
        .await;
        let topic = self
            .image()
            .topic_named(name)
            .cloned()
            .expect("it was just created");
        topic.partitions().map(|(id, _)| id).collect()
    }

    pub async fn delete_topic_of(&self, partition: PartitionId) {
        let request = requests::delete_topic(partition.topic);
        self.administer("a topic to be deleted", &request, |image| {
            image.topic(partition.topic).is_none()
        })
        .await;
    }

    pub async fn set_topic_config(&self, partition: PartitionId, name: &str, value: &str) {
        let request = requests::set_topic_config(&self.topic_name(partition), name, value);
        let is_set = |image: &Image| {
            image
                .topic(partition.topic)
                .is_some_and(|topic| topic.configs.get(name).is_some_and(|set| set == value))
        };
        self.administer(&format!("{name} to become {value}"), &request, is_set)
            .await;
    }

    pub(super) async fn administer<R: KafkaRequest>(
        &self,
        what: &str,
        request: &R,
        is_done: impl Fn(&Image) -> bool,
    ) {
        let mut brokers = self.brokers().into_iter().cycle();
        let attempt = async || {
            let broker = brokers
                .next()
                .filter(|&broker| self.image().is_active(broker))?;
            // Whatever the answer, only the metadata shows whether it took effect.
            let _ = self.request(broker, request).await;
            is_done(&self.image()).then_some(())
        };
        self.eventually(what, attempt).await;
    }

    /// Makes a broker's call to one controller. `None` if that does not answer.
    pub async fn call<C: ControlCall>(&self, controller: NodeId, call: &C) -> Option<C::Reply> {
        let endpoint = self.controller_endpoint(controller);
        let hello = Hello {
            node: Some(controller),
            founding: None,
        };
        let greeted = self.0.as_node.greet(&endpoint, hello, CALL_TIMEOUT).await;
        let (mut connection, _) = greeted.ok()?;
        connection.call(call, CALL_TIMEOUT).await.ok()
    }

    /// The quorum as the active controller sees it, if there is one.
    pub async fn quorum(&self) -> Option<QuorumStatus> {
        for controller in self.controllers() {
            if self.machine(controller).is_running()
                && let Some(Ok(status)) = self.call(controller, &DescribeQuorum).await
            {
                return Some(status);
            }
        }
        None
    }

    pub async fn wait_for_active_controller(&self) -> NodeId {
        self.eventually("an active controller", async || self.quorum().await)
            .await
            .leader
    }
}
