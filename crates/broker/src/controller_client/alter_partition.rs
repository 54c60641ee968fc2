//! Sends the leaders' ISR proposals, as many in one call as are waiting.

use std::sync::Arc;

use highwater_metadata::control::AlterPartitions;
use tracing::debug;

use super::ControllerClient;
use super::link::DECISION_TIMEOUT;
use crate::partition::PartitionTable;

impl ControllerClient {
    pub async fn send_proposals(self: Arc<Self>, partitions: Arc<PartitionTable>) {
        let mut channel = self.link.channel();
        loop {
            let waiting = self.broker.signals.proposals.take().await.into_iter();
            let proposals: Vec<_> = waiting
                .filter_map(|id| Some((id, partitions.get(id)?.proposal()?)))
                .collect();
            let epoch = *self.membership.epoch.borrow();
            let Some(epoch) = epoch.filter(|_| !proposals.is_empty()) else {
                continue;
            };

            // The answer changes nothing here. Whatever came of it shows in the metadata.
            let call = AlterPartitions {
                broker: self.broker.id,
                epoch,
                proposals,
            };
            let results = channel.call(&call, DECISION_TIMEOUT).await;
            for refusal in results
                .unwrap_or_else(|refusal| vec![Err(refusal)])
                .into_iter()
                .filter_map(Result::err)
            {
                debug!("the controller refused an ISR change: {refusal}");
            }
        }
    }
}
