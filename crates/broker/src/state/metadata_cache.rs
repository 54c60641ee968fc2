//! This broker's copy of the cluster's metadata.

use std::sync::Arc;

use highwater_metadata::Image;
use highwater_protocol::produce::TopicRef;
use highwater_protocol::{ErrorCode, PartitionId};
use tokio::sync::watch;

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
