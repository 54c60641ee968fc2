//! How the links stand, for the commands, the page and the metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use highwater_metadata::Image;
use highwater_metadata::link::LinkStatus;
use highwater_protocol::NodeId;
use tokio::time::timeout;

use super::{ANSWER_TIMEOUT, Monitor, StatusCollector};
use crate::link::{InspectLinks, LinkReport, assemble};

impl StatusCollector {
    /// Asks nobody if there is no link.
    pub async fn links(&self, image: &Image) -> Vec<LinkStatus> {
        if image.links().is_empty() {
            return Vec::new();
        }
        let mut asking = Vec::new();
        for broker in image.brokers().filter(|broker| !broker.is_fenced()) {
            let id = broker.registration.id;
            let reports = timeout(ANSWER_TIMEOUT, self.ask_about_links(image, id));
            asking.push(async move { Some((id, reports.await.ok()??)) });
        }
        let reports = join_all(asking).await.into_iter().flatten().collect();
        assemble(image, &reports)
    }

    async fn ask_about_links(&self, image: &Image, id: NodeId) -> Option<Vec<LinkReport>> {
        let call = InspectLinks(image.version());
        if let Some(local) = self.local.as_ref().filter(|local| local.broker.id == id) {
            return Some(local.links.clone().inspect(call).await);
        }
        let (mut connection, _) = self.greet_broker(image, id).await?;
        connection.call(&call, ANSWER_TIMEOUT).await.ok()
    }
}

impl Monitor {
    /// Each link with only the partitions that this broker leads, and the bytes that it has copied.
    pub async fn led_links(&self) -> Vec<(LinkStatus, u64)> {
        let (image, me) = (self.metadata.image(), self.broker.id);
        let links = Arc::clone(&self.local_status.links);
        let reports = links.inspect(InspectLinks(image.version())).await;
        let bytes =
            BTreeMap::from_iter(reports.iter().map(|it| (it.name.clone(), it.copied_bytes)));
        let statuses = assemble(&image, &BTreeMap::from([(me, reports)]));
        let led = statuses.into_iter().map(|mut link| {
            for topic in &mut link.topics {
                topic.partitions.retain(|it| it.leader == Some(me));
            }
            link.topics.retain(|topic| !topic.partitions.is_empty());
            let bytes = bytes.get(link.name.as_str()).copied().unwrap_or(0);
            (link, bytes)
        });
        led.collect()
    }
}
