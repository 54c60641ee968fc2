//! How the cluster recovers from each kind of fault. Times are simulated, and so exact.

mod balance;
mod clients;
mod damage;
mod deletion;
mod elections;
mod evidence;
mod failover;
mod full_disk;
mod full_quorum;
mod give_up;
mod late_calls;
mod lost_replies;
mod many;
mod moves;
mod overload;
mod power;
mod reassignment;
mod restraint;
mod rollback;
mod storage;

use std::time::Duration;

use highwater_protocol::{NodeId, Offset, PartitionId};
use highwater_sim::cluster::{A, Acks, B, C, Cluster, requests};
use tokio::time::{Instant, sleep};

/// Each story is told with this many seeds.
const SEEDS: u64 = 5;

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// Tells the story on three combined nodes. The first of the replicas that it gets is the active
/// controller.
fn on_combined_nodes(story: impl AsyncFn(Cluster, [NodeId; 3], u64)) {
    for seed in 0..SEEDS {
        let plan = Cluster::with_seed(seed).controllers(3).combined();
        plan.run(async |cluster| {
            let active = cluster.wait_for_active_controller().await;
            let mut replicas = [A, B, C];
            replicas.sort_by_key(|&id| id != active);
            story(cluster, replicas, seed).await;
        });
    }
}

/// Writes as an impatient client would, and returns how long an acknowledgement took.
async fn time_to_write(cluster: &Cluster, partition: PartitionId) -> Duration {
    let began = Instant::now();
    let mut client = cluster.client().with_timeout(seconds(0.1));
    let write = async {
        loop {
            if let Some(leader) = cluster.state(partition).leader {
                let batch = requests::batch(&["probe"], None);
                if client
                    .produce(leader, partition, batch, Acks::All)
                    .await
                    .is_ok()
                {
                    break;
                }
            }
            sleep(seconds(0.01)).await;
        }
    };
    cluster.patiently("an acknowledged write", write).await;
    began.elapsed()
}

/// Writes `count` records, each of which is its own offset.
async fn fill(cluster: &Cluster, partition: PartitionId, count: i64) -> Vec<String> {
    let values: Vec<_> = (0..count).map(|offset| offset.to_string()).collect();
    for (offset, value) in (0..).zip(&values) {
        assert_eq!(
            cluster.produce(partition, value, Acks::All).await,
            Ok(Offset(offset))
        );
    }
    values
}
