//! An operator who removes controllers and adds them again, without regard for the faults.

use std::sync::atomic::Ordering;

use highwater_host::Task;
use highwater_metadata::controllers::ControllerChange;

use super::{Actor, Workload};
use crate::cluster::Cluster;
use crate::world::Chance;

impl Workload {
    /// The quorum may then have any of the controllers, until the task is dropped.
    pub fn change_voters(&self, cluster: &Cluster, mut chance: Chance) -> Task<()> {
        let actor = Actor {
            cluster: cluster.clone(),
            client: cluster.client(),
            timeout: chance.millis(300..=4000),
            pause_max_ms: chance.pick(&[300, 2000]),
            chance,
            progress: self.progress.clone(),
            partitions: Vec::new(),
            addresses: Default::default(),
        };
        cluster.host().spawn(actor.change_voters())
    }
}

impl Actor {
    async fn change_voters(mut self) {
        while !self.progress.is_winding_down.load(Ordering::Relaxed) {
            self.pause().await;
            let id = self.chance.pick(&self.cluster.controllers());
            let Some(now) = self.cluster.describe_controllers().await else {
                continue;
            };
            if !now.has(id) {
                self.insist_on(&self.cluster.addition_of(id)).await;
            } else if self.insist_on(&self.cluster.removal_of(id)).await && self.chance.one_in(2) {
                // Its settings still name it as a founder.
                self.cluster.lose_quorum_log(id);
            }
        }
    }

    /// Returns whether the quorum has carried the change out. It may yet do so if not.
    async fn insist_on(&mut self, change: &ControllerChange) -> bool {
        for _ in 0..self.chance.within(1..=8) {
            if self.cluster.try_change(change).await == Ok(true) {
                return true;
            }
            self.back_off().await;
        }
        false
    }
}
