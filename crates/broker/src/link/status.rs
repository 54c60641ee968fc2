//! What each broker reports of the links, and the status that the reports add up to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use highwater_metadata::link::{
    CopyState, Link, LinkStatus, PartitionStatus, Progress, SkippedTopic, TopicStatus,
};
use highwater_metadata::{Image, ImageVersion, PartitionState};
use highwater_protocol::{Call, CallKey, LeaderEpoch, NodeId, Offset, PartitionId};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Links;
use super::notes::Notes;
use crate::partition::PartitionTable;

const CATCH_UP_MAX: Duration = Duration::from_secs(1);

/// A source that has said nothing for longer may have more than it last did.
const SILENCE_MAX_MS: u64 = 5000;

/// Answered once the broker has the metadata of this version, or has waited a second for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct InspectLinks(pub ImageVersion);

impl Call for InspectLinks {
    const KEY: i16 = CallKey::InspectLinks as i16;
    type Reply = Vec<LinkReport>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LinkReport {
    pub name: Arc<str>,
    pub problems: Vec<String>,
    pub skipped: Vec<SkippedTopic>,
    pub copied_bytes: u64,
    /// The partitions that the broker leads.
    pub copies: BTreeMap<PartitionId, CopyReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CopyReport {
    pub leader_epoch: LeaderEpoch,
    pub high_watermark: Offset,
    pub open_transactions: u32,
    /// Whether it has all that the source last had, and nothing that the source has deleted.
    pub is_level: bool,
    /// Of the source's leader that was last found to continue the copy.
    pub source_epoch: Option<LeaderEpoch>,
    pub source_end: Option<Offset>,
    pub silent_ms: Option<u64>,
    pub trouble: Option<String>,
}

pub(super) type Reports = BTreeMap<NodeId, Vec<LinkReport>>;

impl Links {
    pub async fn inspect(self: Arc<Self>, InspectLinks(version): InspectLinks) -> Vec<LinkReport> {
        self.metadata
            .wait_for_applied(version, Instant::now() + CATCH_UP_MAX)
            .await;
        let (image, me) = (self.metadata.image(), self.broker.id);
        if image.links().is_empty() {
            return Vec::new();
        }
        let all = Vec::from_iter(
            image
                .links()
                .iter()
                .map(|it| (it.clone(), self.notes_of(it))),
        );
        let read = move |table: &PartitionTable| {
            let reports = all
                .iter()
                .map(|(link, notes)| report(&image, me, table, link, notes));
            reports.collect()
        };
        self.partitions.read_for_monitoring(read).await
    }

    /// The reports of those brokers that answer.
    pub(super) async fn inspect_all(self: &Arc<Self>, image: &Image) -> Reports {
        let mut asking = Vec::new();
        for broker in image.brokers().filter(|broker| !broker.is_fenced()) {
            let (id, call) = (broker.registration.id, InspectLinks(image.version()));
            asking.push(async move {
                match id == self.broker.id {
                    true => Some((id, self.clone().inspect(call).await)),
                    false => Some((id, self.peers.call(id, &call).await.ok()?)),
                }
            });
        }
        join_all(asking).await.into_iter().flatten().collect()
    }
}

fn report(
    image: &Image,
    me: NodeId,
    table: &PartitionTable,
    link: &Link,
    notes: &Notes,
) -> LinkReport {
    let ids = image.links().topics_of(&link.name);
    let topics = ids.iter().filter_map(|&id| image.topic(id));
    let copies = (topics.flat_map(|topic| topic.partitions()))
        .filter(|(_, state)| state.leader == Some(me))
        .filter_map(|(id, state)| {
            let position = table.get(id)?.copy_position(state.leader_epoch)?;
            let seen = notes.seen((id, state.leader_epoch));
            let heard = seen.heard;
            let copy = CopyReport {
                leader_epoch: state.leader_epoch,
                high_watermark: position.high_watermark,
                open_transactions: position.open.len() as u32,
                is_level: heard.is_some_and(|source| {
                    position.high_watermark >= source.high_watermark
                        && position.start >= source.start
                }),
                source_epoch: heard.map(|source| source.leader_epoch),
                source_end: heard.map(|source| source.high_watermark),
                silent_ms: heard.map(|source| source.at.elapsed().as_millis() as u64),
                trouble: seen.trouble,
            };
            Some((id, copy))
        });
    LinkReport {
        name: link.name.clone(),
        problems: notes.problems(),
        skipped: notes.skipped.lock().clone(),
        copied_bytes: notes.copied_bytes.load(Ordering::Relaxed),
        copies: copies.collect(),
    }
}

/// What the partition's present leader reports.
pub(super) fn copy_of<'a>(
    image: &Image,
    reports: &'a Reports,
    id: PartitionId,
) -> Option<&'a CopyReport> {
    let state = image.partition(id)?;
    let mut of_leader = reports.get(&state.leader?)?.iter();
    let copy = of_leader.find_map(|report| report.copies.get(&id))?;
    (copy.leader_epoch == state.leader_epoch).then_some(copy)
}

pub(crate) fn assemble(image: &Image, reports: &Reports) -> Vec<LinkStatus> {
    let status = |link: &Arc<Link>| {
        let own = reports.values().flatten();
        let own = own.filter(|report| report.name == link.name && !link.is_paused);
        let problems = BTreeSet::from_iter(own.clone().flat_map(|it| it.problems.clone()));
        let skipped = own.flat_map(|report| &report.skipped);
        let skipped = BTreeMap::from_iter(skipped.map(|topic| (&topic.name, topic.clone())));

        let ids = image.links().topics_of(&link.name);
        let mut topics = Vec::from_iter(ids.iter().filter_map(|&id| {
            let topic = image.topic(id)?;
            let partitions = (topic.partitions())
                .map(|(id, state)| partition_status(image, reports, link, id, state));
            Some(TopicStatus {
                name: topic.name.to_string(),
                partitions: partitions.collect(),
            })
        }));
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        let promoted = image.links().promoted(&link.name);
        LinkStatus {
            name: link.name.to_string(),
            source: link.source.to_string(),
            source_cluster_id: link.source_cluster_id.clone(),
            pattern: link.pattern.clone(),
            copies_acls: link.copies_acls,
            throttle: link.throttle,
            is_paused: link.is_paused,
            topics,
            promoted: promoted.iter().map(ToString::to_string).collect(),
            skipped: skipped.into_values().collect(),
            problems: problems.into_iter().collect(),
        }
    };
    image.links().iter().map(status).collect()
}

pub(super) fn partition_status(
    image: &Image,
    reports: &Reports,
    link: &Link,
    id: PartitionId,
    state: &PartitionState,
) -> PartitionStatus {
    let copy = copy_of(image, reports, id);
    let waiting = |reason: &str| (CopyState::Waiting, Some(reason.to_owned()));
    let (copy_state, reason) = match (image.links().progress(id), copy) {
        (Some(Progress::Stopped(stop)), _) => (CopyState::Stopped, Some(stop.to_string())),
        _ if link.is_paused => (CopyState::Paused, None),
        _ if state.leader.is_none() => waiting("the partition has no leader here"),
        (_, None) => waiting("its leader here does not answer"),
        (_, Some(copy)) => match &copy.trouble {
            Some(trouble) => waiting(trouble),
            None if !copy.is_level => (CopyState::Copying, None),
            None if copy.silent_ms > Some(SILENCE_MAX_MS) && link.throttle.is_none() => {
                waiting("the source does not answer")
            }
            None => (CopyState::CaughtUp, None),
        },
    };
    PartitionStatus {
        index: id.index,
        leader: state.leader,
        state: copy_state,
        reason,
        copied: copy.map(|copy| copy.high_watermark),
        source_end: copy.and_then(|copy| copy.source_end),
        silent_ms: copy.and_then(|copy| copy.silent_ms),
        open_transactions: copy.map_or(0, |copy| copy.open_transactions),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::shapes::{PARTITION, assert_bytes, partition};

    #[test]
    fn the_call_keeps_its_bytes() {
        let copy = CopyReport {
            leader_epoch: LeaderEpoch(1),
            high_watermark: Offset(2),
            open_transactions: 3,
            is_level: true,
            source_epoch: Some(LeaderEpoch(4)),
            source_end: Some(Offset(5)),
            silent_ms: Some(6),
            trouble: None,
        };
        let report = LinkReport {
            name: "l".into(),
            problems: vec!["p".into()],
            skipped: Vec::new(),
            copied_bytes: 9,
            copies: [(partition(), copy)].into(),
        };
        let body = format!("01 016c 010170 00 09 01{PARTITION} 02 04 03 01 0108 010a 0106 00");
        assert_bytes(
            10_435,
            (InspectLinks(ImageVersion(7)), "07"),
            (vec![report], &body),
        );
    }
}
