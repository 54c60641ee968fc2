//! The links that copy topics from other clusters, and how far each has come.

use std::cmp::Reverse;

use highwater_metadata::link::{LinkStatus, PartitionStatus, TopicStatus};
use serde_json::{Value, json};

use super::Asked;

const SKIPPED_SHOWN: usize = 20;

impl Asked<'_> {
    pub async fn links(&self) -> Value {
        let mut links = Vec::clone(&*self.sources.links().await);
        if let Some(viewer) = self.viewer() {
            viewer.redact_links(&mut links);
        }
        let matches = self.query.filter();
        let all = (links.iter()).flat_map(|link| link.topics.iter().map(move |it| (link, it)));
        let mut found = Vec::from_iter(all);
        found.retain(|(link, topic)| matches(&link.name) || matches(&topic.name));
        found.sort_by_cached_key(|(_, topic)| Reverse((topic.state(), topic.lag())));
        json!({
            "links": Vec::from_iter(links.iter().map(summary)),
            "topics": self.query.listing(&found, |&(link, topic)| row(link, topic)),
        })
    }
}

fn summary(link: &LinkStatus) -> Value {
    json!({
        "name": link.name,
        "state": link.state().name(),
        "source": link.source,
        "pattern": link.pattern,
        "bytes_per_second": link.throttle,
        "topics": link.topics.len(),
        "promoted": link.promoted.len(),
        "lag": lag(link.topics.iter().flat_map(|topic| &topic.partitions)),
        "problems": link.problems,
        "skipped": Vec::from_iter(link.skipped.iter().take(SKIPPED_SHOWN)),
        "skipped_count": link.skipped.len(),
    })
}

fn row(link: &LinkStatus, topic: &TopicStatus) -> Value {
    let partitions = topic.partitions.iter();
    let worst = partitions
        .clone()
        .max_by_key(|it| (it.state, it.reason.is_some()));
    json!({
        "link": link.name,
        "name": topic.name,
        "state": topic.state().name(),
        "reason": worst.and_then(|it| Some((it.index, it.reason.as_ref()?))),
        "partitions": topic.partitions.len(),
        "silent_ms": partitions.clone().filter_map(|it| it.silent_ms).max(),
        "lag": lag(partitions),
    })
}

/// Unknown if that of any partition is.
fn lag<'a>(partitions: impl Iterator<Item = &'a PartitionStatus>) -> Option<u64> {
    partitions.map(PartitionStatus::lag).sum()
}
