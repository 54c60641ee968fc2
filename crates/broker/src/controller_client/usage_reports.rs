//! Tells the active controller the sizes of this broker's replicas, while it has moves to make.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::moves::ReportUsage;
use tokio::time::sleep;

use super::ControllerClient;
use super::link::DECISION_TIMEOUT;
use crate::partition::PartitionTable;

const INTERVAL: Duration = Duration::from_secs(5);

impl ControllerClient {
    pub async fn report_usage(self: Arc<Self>, partitions: Arc<PartitionTable>) {
        let (broker, mut applied) = (self.broker.id, self.metadata.applied.subscribe());
        while (applied.wait_for(|it| it.moves().is_busy()).await).is_ok() {
            let mut channel = self.link.channel();
            while self.metadata.image().moves().is_busy() && self.broker.is_ready() {
                let usage = partitions.usage().await;
                let report = ReportUsage { broker, usage };
                let is_taken = channel.call(&report, DECISION_TIMEOUT).await.is_ok();
                // A new controller plans nothing until it has the report.
                tokio::select! {
                    biased;
                    () = channel.closed(), if is_taken => {}
                    () = sleep(INTERVAL) => {}
                }
            }
            if self.metadata.image().moves().is_busy() {
                let _ = applied.changed().await;
            }
        }
    }
}
