//! An operator who balances the cluster and decommissions brokers without regard for the faults.
//!
//! No answer is looked at: the checker sees in the metadata what came of each order.

use highwater_metadata::moves::{Departure, Order};

use super::Actor;

/// Above what the workload writes, so that a throttled move does catch up.
const RATES: [Option<u64>; 4] = [None, None, Some(20_000), Some(100_000)];

impl Actor {
    pub(super) async fn balance_and_decommission(mut self) {
        loop {
            self.pause().await;
            let image = self.cluster.image();
            let ordered = (image.moves().departures()).find(|(_, it)| **it != Departure::Gone);
            let order = match (ordered, self.chance.within(0..=9)) {
                // The rest of the run counts on every broker, so each is let in again.
                (Some((id, Departure::Decommissioned(_))), _) | (Some((id, _)), 0 | 1) => {
                    Order::CancelDecommission(id)
                }
                (None, 0..=3) | (_, 4) => Order::Decommission(self.any_broker()),
                (_, 5) => Order::CancelBalance,
                _ => Order::Balance,
            };
            let (mut broker, rate) = (self.any_broker(), self.chance.pick(&RATES));
            // Timeouts at dead brokers could keep it out for longer than the run waits for it.
            if matches!(ordered, Some((_, Departure::Decommissioned(_))))
                && !image.is_active(broker)
            {
                let mut brokers = self.cluster.brokers().into_iter();
                broker = brokers.find(|&id| image.is_active(id)).unwrap_or(broker);
            }
            self.cluster.order_through(broker, order, rate).await;
        }
    }
}
