//! Tells the ISR check which brokers are late in answering a probe, which are cut off, and
//! which answer over a slow link.

use std::collections::BTreeMap;
use std::time::Duration;

use highwater_protocol::NodeId;
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct LatePeers {
    /// For one that is cut off, how long it may stand still as a follower.
    late: Mutex<BTreeMap<NodeId, Option<Duration>>>,
    /// How much longer than usual each may stand still as a follower.
    extra_stall_times: Mutex<BTreeMap<NodeId, Duration>>,
    /// Brings the next ISR check forward.
    pub cut_off: Notify,
}

impl LatePeers {
    pub fn insert(&self, peer: NodeId, shorter_stall: Option<Duration>) {
        let before = self.late.lock().insert(peer, shorter_stall).flatten();
        if before.is_none() && shorter_stall.is_some() {
            self.cut_off.notify_one();
        }
    }

    pub fn remove(&self, peer: NodeId) {
        self.late.lock().remove(&peer);
    }

    pub fn set_extra_stall_time(&self, peer: NodeId, extra: Duration) {
        self.extra_stall_times.lock().insert(peer, extra);
    }

    pub fn extra_stall_time(&self, peer: NodeId) -> Duration {
        (self.extra_stall_times.lock().get(&peer).copied()).unwrap_or_default()
    }

    /// The member that is cut off, if all the others answer. If not, the fault may be the leader's.
    pub fn sole_cut_off(&self, isr: &[NodeId]) -> Option<(NodeId, Duration)> {
        let late = self.late.lock();
        let mut members = isr.iter().filter_map(|id| Some((*id, *late.get(id)?)));
        match (members.next(), members.next()) {
            (Some((id, shorter_stall)), None) => Some((id, shorter_stall?)),
            _ => None,
        }
    }
}
