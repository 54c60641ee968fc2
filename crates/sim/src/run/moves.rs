//! What must become of the controller's moves once the faults and the orders have ended.

use highwater_controller::check_decommission;
use highwater_metadata::moves::{Balance, Departure, MoveRecord, Order};

use super::waiting::{keeping_up, until};
use crate::cluster::Cluster;

/// Every balance must end, and every decommission that the other brokers can make up for. The
/// brokers that were decommissioned are then let in again.
pub(super) async fn finish_moves(cluster: &Cluster) {
    let have_ended = until(async || {
        let image = cluster.image();
        for (id, departure) in image.moves().departures() {
            let is_over = match departure {
                // An operator may have raised a replication factor since.
                Departure::Decommissioning => check_decommission(&image, id).is_err(),
                Departure::Decommissioned(_) => true,
                _ => false,
            };
            if is_over {
                let _ = cluster.order(Order::CancelDecommission(id), None).await;
            }
        }
        image.moves().records().iter().all(is_inert)
            && cluster.brokers().into_iter().all(|id| image.is_active(id))
    });
    let what = "every balance and decommission to end";
    keeping_up(cluster, &cluster.nodes(), what, have_ended).await;
}

/// Not even a throttle may be left.
fn is_inert(record: &MoveRecord) -> bool {
    *record == MoveRecord::Balance(Balance::Cancelled)
}
