//! The quorum's controllers change, and a quorum that is lost is rebuilt.

mod disasters;
mod rejoining;
mod voters;

use std::time::Duration;

use highwater_protocol::{NodeId, PartitionId};
use highwater_sim::cluster::{Acks, Cluster};

const FIRST: NodeId = NodeId(101);
const SECOND: NodeId = NodeId(102);
const THIRD: NodeId = NodeId(103);

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn has_logged(cluster: &Cluster, text: &str) -> bool {
    cluster.world().has_logged(text, Duration::ZERO)
}

async fn write(cluster: &Cluster, partition: PartitionId, values: &[&str]) {
    for value in values {
        cluster.produce(partition, value, Acks::All).await.unwrap();
    }
}
