//! An operator who changes topics without regard for the faults.

use super::Actor;
use super::routes::Route;
use crate::cluster::{Acks, requests};
use crate::run::draw_replicas;

/// Always the same name, so that an old replica could be taken for the new topic's.
const SCRATCH_TOPIC: &str = "scratch";

impl Actor {
    pub(super) async fn create_and_delete_topics(mut self) {
        loop {
            self.pause().await;
            let broker = self.any_broker();
            let Some(topic) = self.cluster.image().topic_named(SCRATCH_TOPIC).cloned() else {
                let brokers = self.cluster.brokers();
                let count = self.chance.within(1..=brokers.len());
                let replicas = draw_replicas(&mut self.chance, &brokers, count);
                // The next round finds out from the metadata what came of a request.
                let _ = self
                    .client
                    .request(
                        broker,
                        &requests::create_topic(SCRATCH_TOPIC, &[replicas], &[]),
                    )
                    .await;
                continue;
            };
            if self.chance.one_in(3) {
                let _ = self
                    .client
                    .request(broker, &requests::delete_topic(topic.id))
                    .await;
                continue;
            }
            for (partition, state) in topic.partitions() {
                if let Some(leader) = state.leader {
                    let route = Route {
                        leader,
                        epoch: state.leader_epoch,
                    };
                    let _ = self.write_one(route, partition, Acks::All).await;
                }
            }
        }
    }

    pub(super) async fn change_min_isr(mut self) {
        loop {
            self.pause().await;
            let partition = self.chance.pick(&self.partitions);
            let minimum = self
                .chance
                .within(1..=self.cluster.state(partition).replicas.len());
            let topic = self.cluster.topic_name(partition);
            let request =
                requests::set_topic_config(&topic, "min.insync.replicas", &minimum.to_string());
            let broker = self.any_broker();
            let _ = self.client.request(broker, &request).await;
        }
    }
}
