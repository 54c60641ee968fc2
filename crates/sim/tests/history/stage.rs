//! The cluster that the stories start from, and the moves that they share.

use std::time::Duration;

use highwater_protocol::{NodeId, Offset, PartitionId};
use highwater_sim::cluster::{Acks, Cluster, MinIsr, Plan};

/// Turns off whatever would end a dangerous state before a story has looked at it.
const HELD_STILL: &[(&str, &str)] = &[
    ("replica.stall.time.max.ms", "0"),
    ("leader.isolation.time.max.ms", "0"),
];

/// Long enough for any number of fetches, reviews of the ISR and commits.
pub const A_WHILE: Duration = Duration::from_secs(3);

const SEEDS: u64 = 3;

pub fn plan(seed: u64) -> Plan {
    let settings = HELD_STILL.iter();
    settings.fold(Cluster::with_seed(seed), |plan, (name, value)| {
        plan.set(name, value)
    })
}

pub fn tell(story: impl AsyncFn(Cluster)) {
    tell_on(|plan| plan, story);
}

pub fn tell_on(adjust: impl Fn(Plan) -> Plan, story: impl AsyncFn(Cluster)) {
    (0..SEEDS).for_each(|seed| adjust(plan(seed)).run(&story));
}

pub trait Moves {
    /// A partition whose replicas all hold `shared` at offset 0, in epoch 0.
    async fn shared_partition(&self, replicas: &[NodeId], min_isr: MinIsr) -> PartitionId;

    /// Appends at the leader, without waiting for any follower.
    async fn append(&self, partition: PartitionId, value: &str);

    /// Cuts every broker off from the others. All still reach the controllers.
    fn stop_replication(&self);

    fn rejoin(&self, one: NodeId, other: NodeId);

    /// Cuts the broker off from the controllers until it is fenced, and leaves it so.
    async fn fence(&self, broker: NodeId);

    /// Takes the broker's partitions from it without a restart, and lets it back.
    async fn depose(&self, broker: NodeId);

    /// The watermark that the leader shows a consumer.
    async fn watermark(&self, partition: PartitionId) -> Offset;

    fn epochs_on_disk(&self, broker: NodeId, partition: PartitionId) -> Vec<i32>;

    async fn wait_for_values(&self, broker: NodeId, partition: PartitionId, values: &[&str]);

    /// Waits for a full ISR, whose logs must be the same bytes and read as `values`.
    async fn assert_converges(&self, partition: PartitionId, values: &[&str]);
}

impl Moves for Cluster {
    async fn shared_partition(&self, replicas: &[NodeId], min_isr: MinIsr) -> PartitionId {
        let partition = self.create_partition(replicas, min_isr).await;
        self.produce(partition, "shared", Acks::All).await.unwrap();
        partition
    }

    async fn append(&self, partition: PartitionId, value: &str) {
        self.produce(partition, value, Acks::One).await.unwrap();
    }

    fn stop_replication(&self) {
        let brokers = self.brokers();
        for (position, &one) in brokers.iter().enumerate() {
            for &other in &brokers[..position] {
                self.partition(one, other);
            }
        }
    }

    fn rejoin(&self, one: NodeId, other: NodeId) {
        let (one, other) = (self.machine(one), self.machine(other));
        self.network().unblock(one, other);
        self.network().unblock(other, one);
    }

    async fn fence(&self, broker: NodeId) {
        for controller in self.controllers() {
            self.partition(broker, controller);
        }
        self.wait_until_fenced(broker).await;
    }

    async fn depose(&self, broker: NodeId) {
        self.fence(broker).await;
        for controller in self.controllers() {
            self.rejoin(broker, controller);
        }
        self.wait_until_serving(broker).await;
    }

    async fn watermark(&self, partition: PartitionId) -> Offset {
        let leader = self.wait_for_serving_leader(partition).await;
        let (epoch, mut client) = (self.state(partition).leader_epoch, self.client());
        let fetched = client.fetch(leader, partition, epoch, Offset(0)).await;
        fetched.unwrap().1
    }

    fn epochs_on_disk(&self, broker: NodeId, partition: PartitionId) -> Vec<i32> {
        let batches = self.batches(broker, partition).into_iter();
        batches.map(|batch| batch.header.leader_epoch.0).collect()
    }

    async fn wait_for_values(&self, broker: NodeId, partition: PartitionId, values: &[&str]) {
        let holds = async || (self.values_on_disk(broker, partition) == values).then_some(());
        let what = format!("broker {broker} to hold {values:?}");
        self.eventually(&what, holds).await;
    }

    async fn assert_converges(&self, partition: PartitionId, values: &[&str]) {
        let replicas = self.state(partition).replicas.clone();
        for &replica in &replicas {
            // Until a restarted broker has registered, the ISR speaks of its old process.
            self.wait_until_serving(replica).await;
            self.wait_for_values(replica, partition, values).await;
        }
        self.wait_for_isr(partition, &replicas).await;
        self.read(partition, Offset(values.len() as i64 - 1)).await;
        assert_eq!(self.read_all(partition).await, values);
        for &replica in &replicas {
            assert_eq!(
                self.batches(replica, partition),
                self.batches(replicas[0], partition)
            );
        }
    }
}
