//! An application that deletes the records that it is done with.

use highwater_protocol::{Offset, PartitionId};

use super::Actor;
use crate::check::{Verdict, ensure};

impl Actor {
    pub(super) async fn delete_records(mut self, partition: PartitionId) {
        let image = self.cluster.image();
        let topic = image.topic(partition.topic).expect("the topic lasts");
        // A request that is sure to be refused must not excuse a compacted topic's losses.
        while !topic.configs.contains_key("cleanup.policy") {
            self.pause().await;
            let leader = self.find_leader(partition).await.leader;
            // The checker holds the answer against the deletions so far.
            let _ = self.client.earliest_offset(leader, partition).await;
            let Ok(latest) = self.client.latest_offset(leader, partition).await else {
                continue;
            };
            let until = Offset((latest.0 + 2 - self.chance.pick(&[0, 2, 5, 40])).max(0));
            if let Ok(start) = self.client.delete_records(leader, partition, until).await {
                self.cluster.judge(check_start(until, start));
            }
        }
    }
}

fn check_start(asked: Offset, answered: Offset) -> Verdict {
    ensure!(
        answered >= asked,
        "deleted-records-are-gone",
        "after a deletion up to offset {asked}, a replica starts at {answered}"
    );
    Ok(())
}
