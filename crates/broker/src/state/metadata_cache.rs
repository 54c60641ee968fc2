//! This broker's copy of the cluster's metadata.

use std::sync::Arc;

use highwater_metadata::{Image, ImageVersion};
use highwater_protocol::produce::TopicRef;
use highwater_protocol::{ErrorCode, PartitionId};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

#[derive(Default)]
pub(crate) struct MetadataCache {
    /// The latest metadata from the controller.
    pub received: watch::Sender<Arc<Image>>,
    /// The metadata that the local replicas have caught up with. Clients see this one.
    pub applied: watch::Sender<Arc<Image>>,
    /// The copy in the log directories.
    pub stored: watch::Sender<Arc<Image>>,
    /// That of a quorum which was rebuilt in place of the one that this broker follows.
    pub inherited: watch::Sender<Option<Arc<Image>>>,
    /// Changes whenever `applied` has lost a topic.
    pub topic_deletions: watch::Sender<()>,
}

impl MetadataCache {
    /// The latest at hand, even before a controller has answered. Nothing is served from it.
    pub fn latest(&self) -> Arc<Image> {
        let stored = self.stored.borrow().clone();
        let received = self.received.borrow().clone();
        std::cmp::max_by_key(stored, received, |image| image.version())
    }

    pub fn image(&self) -> Arc<Image> {
        self.applied.borrow().clone()
    }

    /// Waits for the local replicas to reach `version`, and returns whether they did in time.
    pub async fn wait_for_applied(&self, version: ImageVersion, deadline: Instant) -> bool {
        reaches(self.applied.subscribe(), version, deadline).await
    }

    /// The same for the metadata itself, which a slow disk does not hold up.
    pub async fn wait_for_received(&self, version: ImageVersion, deadline: Instant) -> bool {
        reaches(self.received.subscribe(), version, deadline).await
    }
}

async fn reaches(
    mut images: watch::Receiver<Arc<Image>>,
    version: ImageVersion,
    deadline: Instant,
) -> bool {
    let reached = images.wait_for(|image| image.version() >= version);
    matches!(timeout_at(deadline, reached).await, Ok(Ok(_)))
}

/// The partition that a request names.
pub(crate) fn resolve(
    image: &Image,
    topic: &TopicRef,
    index: i32,
) -> Result<PartitionId, ErrorCode> {
    let topic = match topic {
        TopicRef::Name(name) => image
            .topic_named(name)
            .ok_or(ErrorCode::UnknownTopicOrPartition)?,
        TopicRef::Id(id) => image.topic(*id).ok_or(ErrorCode::UnknownTopicId)?,
    };
    topic
        .partition(index)
        .ok_or(ErrorCode::UnknownTopicOrPartition)?;
    Ok(PartitionId {
        topic: topic.id,
        index,
    })
}
