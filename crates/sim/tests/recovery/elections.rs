//! An election never picks a broker that the controller is about to fence.

use std::time::Duration;

use highwater_metadata::control::{AlterConfigs, ConfigEdit, ConfigResource};
use highwater_protocol::PartitionId;
use highwater_sim::cluster::{A, B, C, Cluster, MinIsr};
use tokio::time::{Instant, sleep};

use crate::SEEDS;

/// Leaves B and C running with stale logs, and then freezes B.
async fn freeze_first_candidate(cluster: &Cluster) -> PartitionId {
    let orders = cluster.create_partition([A, B, C], MinIsr(1)).await;
    for broker in [C, B, A] {
        cluster.stop(broker).await;
    }
    for broker in [B, C] {
        cluster.start(broker);
        cluster.wait_until_serving(broker).await;
    }
    cluster.pause(B);
    orders
}

#[test]
fn an_unclean_election_passes_over_a_broker_whose_session_has_just_run_out() {
    (0..SEEDS).for_each(allow_unclean_election_as_the_session_ends);
}

fn allow_unclean_election_as_the_session_ends(seed: u64) {
    let plan = || Cluster::with_seed(seed).brokers(3);
    let fenced_after = plan().run(async |cluster| {
        freeze_first_candidate(&cluster).await;
        let frozen_at = Instant::now();
        cluster.wait_until_fenced(B).await;
        frozen_at.elapsed()
    });

    // The session ends at some time between two of the controller's looks at it.
    for early_ms in [10, 25, 40, 70] {
        plan().run(async |cluster| {
            let orders = freeze_first_candidate(&cluster).await;
            sleep(fenced_after - Duration::from_millis(early_ms)).await;
            let topic = ConfigResource::Topic(cluster.topic_name(orders).to_string());
            let edit = ConfigEdit::Set("true".into());
            let allow = AlterConfigs {
                resources: vec![(topic, vec![("unclean.leader.election.enable".into(), edit)])],
                replaces_all: false,
                validate_only: false,
            };
            cluster.call(cluster.controllers()[0], &allow).await;
            cluster.wait_for_leader_to_be(orders, C).await;
        });
    }
}
