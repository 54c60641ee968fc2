//! What can be done to a node. [`Cluster::machine`] and [`Cluster::network`] offer more.

use highwater_protocol::{NodeId, Offset, PartitionId};

use super::{Cluster, Damage};
use crate::world::Loss;

impl Cluster {
    /// Sends SIGTERM, and does not wait.
    pub fn begin_stop(&self, node: NodeId) {
        if let Some(stop) = self.node(node).state.lock().stop.take() {
            self.world().note(format!("node {node} is asked to stop"));
            let _ = stop.send(());
        }
    }

    /// Whether the node has been asked to stop, and still runs.
    pub fn is_stopping(&self, node: NodeId) -> bool {
        self.machine(node).is_running() && self.node(node).state.lock().stop.is_none()
    }

    /// Stops the node in an orderly way.
    pub async fn stop(&self, node: NodeId) {
        self.begin_stop(node);
        self.wait_for_exit(node).await;
    }

    /// Sends SIGKILL, which loses no write.
    pub fn kill(&self, node: NodeId) {
        self.machine(node).kill();
    }

    /// Loses all, some or none of what was unsynced, as the seed has it.
    pub fn cut_power(&self, node: NodeId) -> Loss {
        self.machine(node).cut_power()
    }

    /// Loses all that was unsynced.
    pub fn cut_power_losing_all(&self, node: NodeId) -> Loss {
        self.machine(node).disk().cut_power_losing_all()
    }

    /// Kills the node and empties its disk.
    pub fn wipe(&self, node: NodeId) {
        self.machine(node).wipe();
    }

    /// Kills the node if it runs, and starts it. It does not wait.
    pub fn restart(&self, node: NodeId) {
        self.kill(node);
        self.start(node);
    }

    /// Damages the batch at `offset`. Returns false, and does nothing, unless its segment
    /// is full, committed and known to be synced.
    pub fn damage(
        &self,
        broker: NodeId,
        partition: PartitionId,
        offset: Offset,
        damage: Damage,
    ) -> bool {
        let random = self.host().random() as u64;
        let is_damaged = self
            .checker()
            .damage(broker, partition, offset, damage, random)
            .is_some();
        if is_damaged {
            let name = self.topic_name(partition);
            self.world().note(format!(
                "{damage:?} at offset {offset} of {name}-{} on broker {broker}",
                partition.index
            ));
        }
        is_damaged
    }

    pub fn pause(&self, node: NodeId) {
        self.machine(node).pause();
    }

    pub fn resume(&self, node: NodeId) {
        self.machine(node).resume();
    }

    /// Cuts the node off from all other nodes. Clients still reach it.
    pub fn isolate(&self, node: NodeId) {
        for other in self.nodes().into_iter().filter(|&other| other != node) {
            self.partition(node, other);
        }
    }

    pub fn partition(&self, one: NodeId, other: NodeId) {
        self.network()
            .partition(self.machine(one), self.machine(other));
    }

    /// Lifts every block and delay in the network.
    pub fn heal(&self) {
        self.network().heal();
    }

    /// From now on the node may give up. Otherwise only a disk that refuses it excuses that.
    pub fn allow_exit(&self, node: NodeId) {
        self.node(node).state.lock().may_exit = true;
    }
}
