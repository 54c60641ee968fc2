//! How much the brokers' disks hold, and how the controller's moves stand.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use highwater_metadata::Image;
use highwater_metadata::moves::{DescribeMoves, InspectUsage, MovesStatus, Usage, Usages};
use highwater_protocol::{Endpoint, NodeId};
use tokio::time::timeout;

use super::cluster_status::greet;
use super::{ANSWER_TIMEOUT, StatusCollector};

impl StatusCollector {
    /// From each broker that is not fenced, and answers in time.
    pub async fn usages(&self, image: &Image) -> Usages {
        let ask = |id: NodeId| async move {
            let usage = timeout(ANSWER_TIMEOUT, self.ask_usage(image, id)).await;
            Some((id, Arc::new(usage.ok()??)))
        };
        let unfenced = image.brokers().filter(|broker| !broker.is_fenced());
        let ids = BTreeSet::from_iter(unfenced.map(|broker| broker.registration.id));
        let answers = join_all(ids.into_iter().map(ask)).await;
        answers.into_iter().flatten().collect()
    }

    async fn ask_usage(&self, image: &Image, id: NodeId) -> Option<Usage> {
        if let Some(local) = self.local.as_ref().filter(|local| local.broker.id == id) {
            return Some(local.partitions.usage().await);
        }
        let (mut connection, _) = self.greet_broker(image, id).await?;
        connection.call(&InspectUsage, ANSWER_TIMEOUT).await.ok()
    }

    /// From the active controller, if there is one. Nobody is asked while it has nothing to move.
    pub async fn moves(&self, image: &Image) -> Option<MovesStatus> {
        if !image.moves().is_busy() {
            return Some(image.moves().status());
        }
        let voters = self.voters(image).await.into_iter();
        let asked = voters.map(|(id, endpoint)| self.ask_moves(image, id, endpoint));
        join_all(asked).await.into_iter().flatten().next()
    }

    async fn ask_moves(&self, image: &Image, id: NodeId, at: Endpoint) -> Option<MovesStatus> {
        let (mut connection, _) = greet(&self.controller_connector, image, id, &at).await?;
        let reply = connection.call(&DescribeMoves, ANSWER_TIMEOUT).await;
        reply.ok()?.ok()
    }
}
