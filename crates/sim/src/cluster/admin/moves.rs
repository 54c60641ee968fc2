//! An operator's orders to balance and to decommission.

use std::time::Duration;

use highwater_metadata::moves::{DescribeMoves, GiveOrder, MovesStatus, Order};
use highwater_protocol::{Call, Hello, NodeId, Refusal};

use crate::cluster::Cluster;

const TIMEOUT: Duration = Duration::from_secs(5);

impl Cluster {
    async fn command<C: Call>(&self, broker: NodeId, call: &C) -> Option<C::Reply> {
        let mut connection = self.connect(broker).await.ok()?;
        connection.say_hello(Hello::default(), TIMEOUT).await.ok()?;
        connection.call(call, TIMEOUT).await.ok()
    }

    /// Asks once, through `broker`. `None` if that does not answer.
    pub async fn order_through(
        &self,
        broker: NodeId,
        order: Order,
        bytes_per_second: Option<u64>,
    ) -> Option<Result<(), Refusal>> {
        let call = GiveOrder {
            order,
            bytes_per_second,
        };
        self.command(broker, &call).await
    }

    /// Asks the active brokers in turn until one answers.
    pub async fn order(&self, order: Order, bytes_per_second: Option<u64>) -> Result<(), Refusal> {
        let mut brokers = self.brokers().into_iter().cycle();
        let attempt = async || {
            let broker = brokers.next().filter(|&it| self.image().is_active(it))?;
            self.order_through(broker, order, bytes_per_second).await
        };
        self.eventually("an answer to an order", attempt).await
    }

    pub async fn moves_status(&self, broker: NodeId) -> MovesStatus {
        let attempt = async || self.command(broker, &DescribeMoves).await?.ok();
        self.eventually("the status of the moves", attempt).await
    }
}
