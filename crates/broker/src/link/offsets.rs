//! Brings the source's committed offsets to the groups that this broker coordinates.
//!
//! The shards are taken before the offsets are read, and a shard lasts for one leader epoch. So
//! what a slow or deposed coordinator has read never replaces what a later one has written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use highwater_groups::{Event, SourceOffset, partition_for};
use highwater_metadata::{Image, ImageVersion, OFFSETS_TOPIC};
use highwater_protocol::messages::list_groups_response::ListedGroup;
use highwater_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use highwater_protocol::{Call, CallKey, Endpoint, ErrorCode, Offset, PartitionId};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::errors::check_code;
use super::layout::Layout;
use super::notes::Concern;
use super::status::copy_of;
use super::{CONTROLLER_TIMEOUT, Links, OpenLink, Trouble};
use crate::coordinator::{CoordinatorShard, Groups};

const FINISH_TIMEOUT: Duration = Duration::from_secs(30);

const NAMED_MAX: usize = 10;

/// Has a coordinator take the offsets for these partitions, whose copies end there, a last time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FinishOffsets {
    pub link: Arc<str>,
    pub version: ImageVersion,
    pub ends: Ends,
}

impl Call for FinishOffsets {
    const KEY: i16 = CallKey::FinishOffsets as i16;
    type Reply = Result<Taken, String>;
}

pub(super) type Ends = BTreeMap<PartitionId, Offset>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Taken {
    /// The partitions of the offsets topic that this covers.
    pub shards: BTreeSet<i32>,
    pub groups: u64,
    /// The groups that keep their own offsets.
    pub active_here: Vec<String>,
    /// The groups that have members on the source.
    pub running_there: Vec<String>,
}

struct SourceGroup {
    id: String,
    has_members: bool,
    offsets: Vec<SourceOffset>,
}

impl Links {
    pub async fn finish_offsets(self: Arc<Self>, call: FinishOffsets) -> Result<Taken, Trouble> {
        let deadline = Instant::now() + CONTROLLER_TIMEOUT;
        let is_current = self.metadata.wait_for_applied(call.version, deadline).await;
        let link = self.metadata.image().links().named(&call.link).cloned();
        let link = (link.filter(|_| is_current)).ok_or("a broker here lags behind the metadata")?;
        let open = self.open(&link).await?;
        open.take_offsets(Some(&call.ends)).await
    }
}

impl OpenLink {
    pub async fn follow_offsets(&self) -> Result<(), Trouble> {
        let image = self.image();
        if image.links().topics_of(&self.link.name).is_empty() {
            self.notes.set_problem(Concern::ActiveGroups, None);
            Ok(())
        } else if image.topic_named(OFFSETS_TOPIC).is_some() {
            let active = self.take_offsets(None).await?.active_here;
            let problem = (!active.is_empty()).then(|| {
                let names = name_groups(&active);
                format!("{names} ran here; delete a group here to have it take the source's again")
            });
            self.notes.set_problem(Concern::ActiveGroups, problem);
            Ok(())
        } else if self.is_steward() {
            self.ask_for_coordinators().await.map(drop)
        } else {
            Ok(())
        }
    }

    /// Has the offsets topic created if the source has any group. Returns whether it has.
    async fn ask_for_coordinators(&self) -> Result<bool, Trouble> {
        let layout = self.source.layout(Some(&[])).await?;
        let listed = self.source.groups(&layout).await?;
        let has_groups = listed.iter().any(|(_, groups)| !groups.is_empty());
        if has_groups {
            self.links.controller.queue_auto_create(OFFSETS_TOPIC);
        }
        Ok(has_groups)
    }

    /// Succeeds only if every coordinator here has committed what the source has now.
    pub async fn finish_offsets_everywhere(&self, ends: Ends) -> Result<Taken, Trouble> {
        let image = self.image();
        let Some(topic) = image.topic_named(OFFSETS_TOPIC) else {
            return match self.ask_for_coordinators().await? {
                true => Err(format!("{OFFSETS_TOPIC} does not exist here yet")),
                false => Ok(Taken::default()),
            };
        };
        let call = &FinishOffsets {
            link: self.link.name.clone(),
            version: image.version(),
            ends,
        };
        let mut asking = Vec::new();
        for id in BTreeSet::from_iter(topic.partitions.iter().filter_map(|state| state.leader)) {
            asking.push(async move {
                if id == self.links.broker.id {
                    return self.take_offsets(Some(&call.ends)).await;
                }
                let failed = |cause| format!("broker {id} here: {cause}");
                let connecting = self.links.peers.connect(id, CONTROLLER_TIMEOUT);
                let mut connection = connecting.await.map_err(failed)?;
                (connection.call(call, FINISH_TIMEOUT).await).map_err(failed)?
            });
        }
        let mut all = Taken::default();
        for taken in join_all(asking).await {
            let taken = taken?;
            all.shards.extend(taken.shards);
            all.groups += taken.groups;
            all.active_here.extend(taken.active_here);
            all.running_there.extend(taken.running_there);
        }
        match all.shards.len() == topic.partitions.len() {
            true => Ok(all),
            false => Err(format!("a partition of {OFFSETS_TOPIC} has no leader here")),
        }
    }

    /// With `final_ends`, it takes only those partitions, and fails if it may have missed a commit.
    async fn take_offsets(&self, final_ends: Option<&Ends>) -> Result<Taken, Trouble> {
        let _turn = self.notes.offsets_turn.lock().await;
        let (shards, image) = (self.links.coordinator.groups.shards(), self.image());
        let count = (image.topic_named(OFFSETS_TOPIC)).map_or(1, |it| it.partitions.len());
        let mut taken = Taken {
            shards: shards.iter().map(|shard| shard.id().index).collect(),
            ..Taken::default()
        };
        if shards.is_empty() {
            return Ok(taken);
        }

        let is_final = final_ends.is_some();
        let before = self.source.layout(Some(&[OFFSETS_TOPIC])).await?;
        let mut reading = Vec::new();
        for (address, mut listed) in self.source.groups(&before).await? {
            listed.retain(|group| {
                taken
                    .shards
                    .contains(&partition_for(&group.group_id, count))
            });
            listed.retain(|group| may_coordinate(&before, &address, &group.group_id));
            reading.push(self.read_groups(&image, address, listed, is_final));
        }
        // One group that cannot be read must not hold up the others.
        let (mut groups, mut outcome) = (Vec::new(), Ok(()));
        for read in join_all(reading).await.into_iter().flatten() {
            match read {
                Ok(group) => groups.push(group),
                Err(trouble) => outcome = Err(trouble),
            }
        }
        groups.retain(|group| !group.offsets.is_empty());
        if groups.is_empty() && !is_final {
            return outcome.map(|()| taken);
        }

        let after = self.layout_of_linked(&image).await?;
        if is_final {
            check_coordinators_stayed(&before, &after)?;
            // A deposed coordinator has old offsets.
            if let Some(topic) = after.topics.get(OFFSETS_TOPIC) {
                let epochs = topic.leaders.iter().flatten().map(|leader| leader.epoch);
                let epochs = BTreeMap::from([(OFFSETS_TOPIC, epochs.collect())]);
                self.source.check_leaders_are_current(&epochs).await?;
            }
        }
        let ends = match final_ends {
            Some(ends) => ends.clone(),
            None => self.copied_ends(&image, &after).await,
        };
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        for mut group in groups {
            group.offsets.retain_mut(|offset| {
                let end = ends.get(&offset.partition);
                end.inspect(|&&end| offset.copied = end).is_some()
            });
            if !group.offsets.is_empty() {
                let shard = partition_for(&group.id, count);
                by_shard.entry(shard).or_default().push(group);
            }
        }

        let mut writing = Vec::new();
        for shard in shards {
            let groups = by_shard.remove(&shard.id().index);
            writing.extend(groups.map(|groups| write(shard, groups)));
        }
        for written in join_all(writing).await {
            let refused = |error| format!("a group coordinator here answers {error:?}");
            for (group, is_taken) in written.map_err(refused)? {
                match is_taken {
                    false => taken.active_here.push(group.id),
                    true if group.has_members => taken.running_there.push(group.id),
                    true => {}
                }
                taken.groups += u64::from(is_taken);
            }
        }
        outcome.map(|()| taken)
    }

    /// `address` is the groups' coordinator.
    async fn read_groups(
        &self,
        image: &Image,
        address: Endpoint,
        mut listed: Vec<ListedGroup>,
        is_final: bool,
    ) -> Vec<Result<SourceGroup, Trouble>> {
        // Highwater has no group without an id.
        listed.retain(|group| !group.group_id.is_empty());
        let requests = Vec::from_iter(listed.iter().map(|group| {
            OffsetFetchRequest::default()
                .with_group_id(group.group_id.clone())
                .with_topics(None)
                .with_require_stable(is_final)
        }));
        let responses = match self.source.ask_each(&address, &requests, 7).await {
            Ok(responses) => responses,
            Err(trouble) => return vec![Err(trouble)],
        };
        let groups = listed.iter().zip(responses).map(|(group, response)| {
            let id = group.group_id.to_string();
            let offsets = self.linked_offsets(image, &response);
            Ok(SourceGroup {
                offsets: offsets.map_err(|trouble| format!("group {id:?}: {trouble}"))?,
                id,
                has_members: !matches!(group.group_state.as_str(), "Empty" | "Dead"),
            })
        });
        groups.collect()
    }

    /// Those in this link's topics.
    fn linked_offsets(
        &self,
        image: &Image,
        response: &OffsetFetchResponse,
    ) -> Result<Vec<SourceOffset>, Trouble> {
        // The group may be gone, or of a kind that has no offsets.
        if response.error_code != ErrorCode::GroupIdNotFound.code() {
            check_code(response.error_code)?;
        }
        let mut offsets = Vec::new();
        for committed in &response.topics {
            let topic = image.topic_named(&committed.name).map(|topic| topic.id);
            let linked = topic.and_then(|id| image.links().topic(id));
            let Some((topic, _)) = topic.zip(linked.filter(|it| it.link == self.link.name)) else {
                continue;
            };
            for found in &committed.partitions {
                check_code(found.error_code)?;
                let (index, offset) = (
                    found.partition_index,
                    Offset::from_wire(found.committed_offset),
                );
                offsets.extend(offset.map(|offset| SourceOffset {
                    partition: PartitionId { topic, index },
                    offset,
                    metadata: found.metadata.as_deref().unwrap_or_default().to_owned(),
                    copied: Offset(0),
                }));
            }
        }
        Ok(offsets)
    }

    async fn layout_of_linked(&self, image: &Image) -> Result<Layout, Trouble> {
        let mut names = vec![OFFSETS_TOPIC];
        for id in image.links().topics_of(&self.link.name) {
            names.extend(image.topic(id).map(|topic| &*topic.name));
        }
        self.source.layout(Some(&names)).await
    }

    /// The watermark of each copy whose offsets mean what those of the source's present log do.
    async fn copied_ends(&self, image: &Image, layout: &Layout) -> Ends {
        let (reports, mut ends) = (self.links.inspect_all(image).await, Ends::new());
        for id in image.links().topics_of(&self.link.name) {
            let Some((topic, linked)) = image.topic(id).zip(image.links().topic(id)) else {
                continue;
            };
            if !(layout.topic(&topic.name)).is_ok_and(|it| it.may_be(linked.source_id)) {
                continue;
            }
            ends.extend(topic.partitions().filter_map(|(id, _)| {
                let (copy, leader) = (
                    copy_of(image, &reports, id)?,
                    layout.leader(&topic.name, id.index),
                );
                (copy.source_epoch == Some(leader.ok()?.epoch)).then_some((id, copy.high_watermark))
            }));
        }
        ends
    }
}

pub(super) fn name_groups(ids: &[String]) -> String {
    let named = Vec::from_iter(ids.iter().take(NAMED_MAX).map(|id| format!("{id:?}")));
    let more = if ids.len() > NAMED_MAX { ", ..." } else { "" };
    named.join(", ") + more
}

/// A deposed coordinator may still list the group.
fn may_coordinate(layout: &Layout, address: &Endpoint, group: &str) -> bool {
    layout.topics.get(OFFSETS_TOPIC).is_none_or(|topic| {
        let home = partition_for(group, topic.leaders.len());
        (layout.leader(OFFSETS_TOPIC, home)).is_ok_and(|leader| leader.address == *address)
    })
}

/// No broker lists a group that is between two coordinators. The link's user may not be allowed to
/// see the topic that shows it.
fn check_coordinators_stayed(before: &Layout, after: &Layout) -> Result<(), Trouble> {
    let [before, after] = [before, after].map(|it| (&it.brokers, it.topics.get(OFFSETS_TOPIC)));
    let is_whole = (after.1).is_none_or(|topic| topic.leaders.iter().all(Option::is_some));
    match before == after && is_whole {
        true => Ok(()),
        false => Err("the source's group coordinators are moving, or some are offline".to_owned()),
    }
}

/// Says of each group whether it took the offsets, once they are committed.
async fn write(
    shard: Arc<CoordinatorShard<Groups>>,
    groups: Vec<SourceGroup>,
) -> Result<Vec<(SourceGroup, bool)>, ErrorCode> {
    let step = shard.long_step(Event::WholeShard, move |state, moment, journal| {
        let written = groups.into_iter().map(|group| {
            let is_taken =
                state.inherit_offsets(moment.into(), &group.id, &group.offsets, journal)?;
            Ok((group, is_taken))
        });
        written.collect::<Result<Vec<_>, ErrorCode>>()
    });
    let written = step.await?.outcome?;
    shard.committed().await.map(|()| written)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::shapes::{PARTITION, assert_bytes, partition};

    #[test]
    fn the_call_keeps_its_bytes() {
        let call = FinishOffsets {
            link: "l".into(),
            version: ImageVersion(7),
            ends: [(partition(), Offset(5))].into(),
        };
        let taken = Taken {
            shards: [1].into(),
            groups: 3,
            active_here: vec!["a".into()],
            running_there: vec!["b".into()],
        };
        let body = format!("016c 07 01{PARTITION}0a");
        assert_bytes(
            10_436,
            (call, &body),
            (Ok(taken), "00 0102 03 010161 010162"),
        );
    }
}
