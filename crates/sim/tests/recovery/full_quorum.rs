//! The quorum votes and commits on disks that are full, so that room can be made.

use highwater_sim::cluster::{A, B, C, Cluster, MinIsr};

const SNAPSHOT_ENTRIES: usize = 8;

fn set_free_bytes(cluster: &Cluster, free_bytes: Option<usize>) {
    for node in cluster.controllers() {
        cluster.machine(node).disk().set_free_bytes(free_bytes);
    }
}

#[test]
fn combined_nodes_with_full_disks_lower_retention_and_delete_a_topic() {
    let plan = Cluster::with_seed(1).brokers(3).controllers(3).combined();
    plan.run(async |cluster| {
        let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
        set_free_bytes(&cluster, Some(0));
        cluster.set_topic_config(orders, "retention.ms", "1").await;
        cluster.delete_topic_of(orders).await;
    });
}

#[test]
fn full_controllers_outlast_snapshots_and_power_cuts() {
    for seed in 0..2 {
        let plan = Cluster::with_seed(seed).brokers(3).controllers(3);
        let plan = plan.set("metadata.snapshot.interval.entries", SNAPSHOT_ENTRIES);
        plan.run(async |cluster| {
            let orders = cluster.create_partition([A, B, C], MinIsr(2)).await;
            let mut retention_ms = 1_000_000;
            let mut pass_snapshots = async || {
                for _ in 0..3 * SNAPSHOT_ENTRIES {
                    retention_ms += 1;
                    let value = retention_ms.to_string();
                    cluster
                        .set_topic_config(orders, "retention.ms", &value)
                        .await;
                }
            };
            set_free_bytes(&cluster, Some(0));

            // Each in turn falls so far behind that it is sent a snapshot, and is then needed.
            for controller in cluster.controllers() {
                cluster.cut_power(controller);
                pass_snapshots().await;
                cluster.start(controller);
            }
            for free_bytes in [Some(0), None] {
                set_free_bytes(&cluster, free_bytes);
                pass_snapshots().await;
                for controller in cluster.controllers() {
                    cluster.cut_power(controller);
                    cluster.start(controller);
                }
            }
            cluster.delete_topic_of(orders).await;
        });
    }
}
