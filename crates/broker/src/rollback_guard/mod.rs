//! What a broker remembers of the metadata, so that a controller that is restored from an
//! old copy cannot make it destroy records.
//!
//! A replica is deleted only on proof: some metadata placed it here, and metadata that
//! continues that one no longer does. When the metadata goes back, all such proof is void,
//! and every replica is in doubt until it is in sync again.

mod bookmark;
mod retention;
mod store;

use std::collections::{BTreeMap, BTreeSet};

use highwater_metadata::Image;
use highwater_metadata::history::Event;
use highwater_metadata::settings::TopicSettings;
use highwater_protocol::sealed::Sealed;
use highwater_protocol::{NodeId, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use retention::RetentionState;

pub(crate) use bookmark::{Bookmark, ROLLBACK_SETTING};
pub(crate) use store::RollbackGuard;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seen {
    /// Rises with each change, also from one process to the next.
    revision: u64,
    bookmark: Option<Bookmark>,
    /// When the broker last found that the metadata had gone back.
    rollback_ms: Option<i64>,
    topics: BTreeMap<TopicId, SeenTopic>,
    #[serde(skip)]
    noted_revision: u64,
    #[serde(skip)]
    saved_revision: u64,
}

impl Sealed for Seen {
    const MAGIC: [u8; 4] = *b"HWSN";
    const VERSION: u16 = 1;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct SeenTopic {
    /// That of its last change.
    revision: u64,
    /// The partitions that the metadata has placed here, since it last went back.
    placed: BTreeSet<i32>,
    /// Those whose replicas may hold records that the metadata knows nothing of.
    doubted: BTreeSet<i32>,
    retention: RetentionState,
}

impl Seen {
    /// Joins the stored copies, and keeps what concerns the replicas that are `held`.
    fn merge(mut copies: Vec<Self>, held: &BTreeSet<PartitionId>) -> Self {
        copies.sort_by_key(|copy| copy.revision);
        let mut merged = copies.pop().unwrap_or_default();
        for copy in copies.into_iter().rev() {
            for (id, topic) in copy.topics {
                merged.topics.entry(id).or_insert(topic);
            }
        }
        merged.topics.retain(|&topic, seen| {
            let is_held = |&index: &i32| held.contains(&PartitionId { topic, index });
            seen.placed.retain(is_held);
            seen.doubted.retain(is_held);
            !seen.is_empty()
        });
        merged.noted_revision = merged.revision;
        merged
    }

    /// What has changed since the last durable copy, unless that was taken already.
    fn take_news(&mut self) -> Option<Self> {
        if std::mem::replace(&mut self.noted_revision, self.revision) == self.revision {
            return None;
        }
        let topics = self.topics.iter();
        let changed = topics.filter(|(_, topic)| topic.revision > self.saved_revision);
        Some(Self {
            bookmark: self.bookmark.clone(),
            topics: changed.map(|(&id, topic)| (id, topic.clone())).collect(),
            ..*self
        })
    }

    pub fn bookmark(&self) -> Option<&Bookmark> {
        self.bookmark.as_ref()
    }

    pub fn rollback_ms(&self) -> Option<i64> {
        self.rollback_ms
    }

    pub fn is_continued_by(&self, image: &Image, me: NodeId) -> bool {
        self.bookmark.as_ref().is_none_or(|bookmark| {
            let lacks = |(&id, topic): (&TopicId, &SeenTopic)| {
                !topic.placed.is_empty() && image.topic(id).is_none()
            };
            bookmark.is_continued_by(image, me)
                && !(bookmark.is_long_past_without_deletions(image)
                    && self.topics.iter().any(lacks))
        })
    }

    /// Call with metadata that continues the last.
    pub fn advance(&mut self, image: &Image, me: NodeId) {
        let bookmark = Some(Bookmark::of(image, me));
        if self.bookmark != bookmark {
            self.bookmark = bookmark;
            self.revision += 1;
        }
    }

    /// Starts anew from metadata that does not continue the last.
    pub fn go_back(&mut self, image: &Image, me: NodeId, held: &[PartitionId], now_ms: i64) {
        self.advance(image, me);
        self.rollback_ms = Some(now_ms);
        for id in held {
            self.change(id.topic, |topic| {
                topic.placed.clear();
                topic.retention.interrupt();
                topic.doubted.insert(id.index);
                true
            });
        }
    }

    /// `change` returns whether it changed anything.
    fn change(&mut self, id: TopicId, change: impl FnOnce(&mut SeenTopic) -> bool) {
        let topic = self.topics.entry(id).or_default();
        if change(topic) {
            self.revision += 1;
            topic.revision = self.revision;
        }
    }

    /// The metadata has the replica here. `is_in_sync` ends any doubt about it.
    pub fn place(&mut self, id: PartitionId, is_in_sync: bool) {
        self.change(id.topic, |topic| {
            topic.placed.insert(id.index) | (is_in_sync && topic.doubted.remove(&id.index))
        });
    }

    pub fn forget(&mut self, id: PartitionId) {
        self.change(id.topic, |topic| {
            topic.placed.remove(&id.index) | topic.doubted.remove(&id.index)
        });
    }

    /// Drops the topics of which no replica is left.
    pub fn prune(&mut self) {
        self.topics.retain(|_, topic| !topic.is_empty());
    }

    /// Returns whether it eased settings that only the metadata's going back made stricter.
    pub fn ease_retention(&mut self, id: TopicId, settings: &mut TopicSettings) -> bool {
        let mut is_eased = false;
        self.change(id, |topic| {
            let before = topic.retention;
            is_eased = topic.retention.follow(settings);
            topic.retention != before
        });
        is_eased
    }

    pub fn is_in_doubt(&self, id: PartitionId) -> bool {
        let topic = self.topics.get(&id.topic);
        topic.is_some_and(|topic| topic.doubted.contains(&id.index))
    }

    /// Whether a replica that `image` has no use for is known to be deleted or moved.
    pub fn proves_removal(&self, image: &Image, id: PartitionId) -> bool {
        let topic = self.topics.get(&id.topic);
        topic.is_some_and(|topic| topic.placed.contains(&id.index))
            && (!self.is_in_doubt(id) || image.topic(id.topic).is_none())
    }

    /// The same for a replica that an earlier release placed here, which left no bookmark:
    /// the history tells of its removal while the broker was down.
    pub fn history_proves_removal(
        &self,
        image: &Image,
        me: NodeId,
        id: PartitionId,
        name: &str,
    ) -> bool {
        let (fencing, deletion) = (
            format!("broker {me} is fenced"),
            format!("deleted topic {name}"),
        );
        let removes = |event: &Event| match image.partition(id) {
            None => image.topic(id.topic).is_none() && event.text == deletion,
            Some(_) => {
                event.text.contains("the replicas are now")
                    && event.partitions().any(|moved| moved == (name, id.index))
            }
        };
        let events = image.history().events().rev();
        let mut while_down = events.take_while(|(_, event)| !event.text.starts_with(&fencing));
        self.rollback_ms.is_none() && while_down.any(|(_, event)| removes(event))
    }
}

impl SeenTopic {
    fn is_empty(&self) -> bool {
        self.placed.is_empty() && self.doubted.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use highwater_metadata::Configs;
    use highwater_protocol::sealed::{seal, unseal};

    use super::*;

    const ME: NodeId = NodeId(1);

    fn partition(topic: u128) -> PartitionId {
        PartitionId {
            topic: TopicId::from_random(topic),
            index: 3,
        }
    }

    fn settings(retention_ms: &str) -> TopicSettings {
        let own = Configs::from([("retention.ms".to_owned(), retention_ms.to_owned())]);
        TopicSettings::resolve(&own, &Configs::new(), &Configs::new())
    }

    fn after_a_rollback() -> Seen {
        let mut seen = Seen::default();
        seen.ease_retention(partition(1).topic, &mut settings("2000"));
        seen.go_back(&Image::default(), ME, &[partition(1)], 77);
        seen.ease_retention(partition(1).topic, &mut settings("1000"));
        seen.place(partition(2), true);
        seen
    }

    #[test]
    fn what_was_stored_stays_readable() {
        let stored = include_bytes!("highwater.seen");
        assert_eq!(seal(&after_a_rollback()), stored);
        assert_eq!(unseal(stored), Ok(after_a_rollback()));
    }

    #[test]
    fn the_durable_copy_and_the_news_since_give_the_whole() {
        let mut seen = after_a_rollback();
        let durable = seen.clone();
        seen.saved_revision = durable.revision;
        seen.place(partition(4), true);
        let news = seen.take_news().unwrap();
        assert_eq!((news.topics.len(), seen.take_news()), (1, None));

        let held = BTreeSet::from([1, 2, 4].map(partition));
        assert_eq!(Seen::merge(vec![news, durable], &held).topics, seen.topics);
    }
}
