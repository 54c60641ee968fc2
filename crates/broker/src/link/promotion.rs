//! One attempt to promote topics.
//!
//! Nothing stops the source's writers, so this watches the ends of its logs: before a quiet time,
//! after it, and after the final offsets are taken. Only then does one change of the metadata
//! promote all the topics. A write that comes later still is reported, if the source shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use highwater_metadata::history::count;
use highwater_metadata::link::{LinkEdit, Progress, PromoteTopics, Promoted, Promotion, Stop};
use highwater_metadata::{Image, Topic};
use highwater_protocol::{Endpoint, ErrorCode, LeaderEpoch, Offset, PartitionId, Refusal};
use tokio::time::{sleep, timeout};

use super::errors::DENIED;
use super::offsets::{Ends, Taken, name_groups};
use super::queries::{Asked, Bound};
use super::status::{Reports, copy_of, partition_status};
use super::{Links, OpenLink, Trouble};
use crate::security::Author;

const QUIET_MAX: Duration = Duration::from_secs(600);

/// For what a promotion asks of the source and can do without.
const COURTESY_MAX: Duration = Duration::from_secs(3);

/// One of the source's partitions at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct SourceEnd {
    leader_epoch: LeaderEpoch,
    /// With what the source has yet to commit.
    log_end: Offset,
    last_stable: Offset,
}

impl SourceEnd {
    fn is_settled(self) -> bool {
        self.last_stable == self.log_end
    }
}

type Sample = BTreeMap<PartitionId, SourceEnd>;

/// Why an attempt ends without a promotion.
enum Obstacle {
    Lasting(String),
    Passing { reason: String, has_grown: bool },
}

impl From<Trouble> for Obstacle {
    fn from(reason: Trouble) -> Self {
        if reason.contains(DENIED) {
            return Self::Lasting(reason);
        }
        let has_grown = false;
        Self::Passing { reason, has_grown }
    }
}

fn refuse(message: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

impl Links {
    pub async fn promote(
        self: Arc<Self>,
        call: PromoteTopics,
        author: Option<Author>,
    ) -> Result<Promotion, Refusal> {
        let image = self.confirmed_image().await?;
        let link = image.links().require(&call.link)?;
        if link.is_paused && !call.is_forced {
            let name = &link.name;
            return Err(refuse(format!(
                "Link {name} is paused, so its copies cannot catch up. Run: highwater link resume {name}"
            )));
        }
        let open = self.open(link).await;
        let (topics, ends, taken) = if call.is_forced {
            let topics = chosen(&image, &call)?;
            let taken = match &open {
                Ok(open) => open.take_offsets_if_possible(&image, &topics).await,
                Err(_) => None,
            };
            (topics, None, taken)
        } else {
            let (open, mut lag) = (open.as_ref().map_err(|it| refuse(it.clone()))?, 0);
            match open.prepare(&call, &mut lag).await {
                Ok((topics, ends, taken)) => (topics, Some(ends), Some(taken)),
                Err(Obstacle::Lasting(message)) => return Err(refuse(message)),
                Err(Obstacle::Passing { reason, has_grown }) => {
                    return Ok(Promotion::NotYet {
                        reason,
                        lag,
                        has_grown,
                    });
                }
            }
        };

        let edit = LinkEdit::Promote {
            link: call.link.clone(),
            topics: topics.iter().map(|topic| topic.id).collect(),
            is_forced: call.is_forced,
        };
        self.decide(edit, author).await?;

        let mut warnings = taken.as_ref().map(group_warnings).unwrap_or_default();
        if let Some((open, ends)) = open.ok().zip(ends) {
            warnings.extend(open.late_writes(&image, &topics, &ends).await);
        }
        Ok(Promotion::Done(Promoted {
            topics: topics.iter().map(|topic| topic.name.to_string()).collect(),
            groups: taken.map(|taken| taken.groups),
            warnings,
        }))
    }
}

/// Leaves out those that are promoted already, so that the call can be repeated.
fn chosen(image: &Image, call: &PromoteTopics) -> Result<Vec<Arc<Topic>>, Refusal> {
    let (links, link) = (image.links(), &call.link);
    let ids = links.topics_of(link);
    let mut following = Vec::from_iter(ids.iter().filter_map(|&id| image.topic(id).cloned()));
    following.sort_by(|a, b| a.name.cmp(&b.name));
    if call.topics.is_empty() {
        return Ok(following);
    }
    let named = BTreeSet::from_iter(call.topics.iter().map(String::as_str));
    following.retain(|topic| named.contains(&*topic.name));
    let promoted = links.promoted(link);
    let is_known = |name: &str| {
        promoted.contains(name)
            || following
                .binary_search_by(|it| (*it.name).cmp(name))
                .is_ok()
    };
    match named.iter().find(|name| !is_known(name)) {
        Some(name) => Err(refuse(format!("No topic {name:?} follows link {link}."))),
        None => Ok(following),
    }
}

impl OpenLink {
    /// Sets `lag` once it is known.
    async fn prepare(
        &self,
        call: &PromoteTopics,
        lag: &mut u64,
    ) -> Result<(Vec<Arc<Topic>>, Sample, Taken), Obstacle> {
        let lasting = |refusal: Refusal| Obstacle::Lasting(refusal.to_string());
        let behind = self.follow_catalogue().await?;
        let image = self.image();
        let topics = chosen(&image, call).map_err(lasting)?;
        check_not_stopped(&image, &topics)?;
        if let Some(topic) =
            (behind.iter()).find(|it| topics.iter().any(|ours| *ours.name == *it.name))
        {
            return Err(format!("topic {} is not up to date: {}", topic.name, topic.reason).into());
        }

        let first = self.sample(&image, &topics).await?;
        sleep(Duration::from_millis(call.quiet_ms).min(QUIET_MAX)).await;
        let second = self.sample(&image, &topics).await?;
        let latest = self.image();
        let reports = self.links.inspect_all(&latest).await;
        for (&id, source) in &second {
            let copied = copy_of(&latest, &reports, id).map(|copy| copy.high_watermark);
            *lag += (source.log_end - copied.unwrap_or_default()).max(0) as u64;
        }
        check_quiet(&image, &first, &second)?;
        self.check_copies(&latest, &reports, &second)?;

        let ends = Ends::from_iter(second.iter().map(|(&id, source)| (id, source.log_end)));
        let taken = self.finish_offsets_everywhere(ends).await;
        let taken = taken.map_err(|cause| format!("the groups' offsets are not final: {cause}"))?;
        let third = self.sample(&image, &topics).await?;
        check_quiet(&image, &second, &third)?;
        check_same_leaders(&image, &second, &third)?;
        // A deposed leader looks quiet, and lacks its successor's records.
        let epochs = BTreeMap::from_iter(topics.iter().map(|topic| {
            let ends = topic.partitions().filter_map(|(id, _)| third.get(&id));
            (&*topic.name, ends.map(|end| end.leader_epoch).collect())
        }));
        self.source.check_leaders_are_current(&epochs).await?;
        Ok((topics, third, taken))
    }

    async fn sample(&self, image: &Image, topics: &[Arc<Topic>]) -> Result<Sample, Trouble> {
        let names = Vec::from_iter(topics.iter().map(|topic| &*topic.name));
        let layout = self.source.layout(Some(&names)).await?;
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for topic in topics {
            let about = |trouble: Trouble| format!("{}: {trouble}", topic.name);
            let source = layout.topic(&topic.name).map_err(about)?;
            if !source.may_be(image.links().topic(topic.id).and_then(|it| it.source_id)) {
                return Err(about(Stop::Recreated.to_string()));
            } else if source.leaders.len() != topic.partitions.len() {
                return Err(about("the source has another number of partitions".into()));
            }
            for (id, _) in topic.partitions() {
                let leader = layout.leader(&topic.name, id.index).map_err(about)?;
                let asked = Asked {
                    topic: &topic.name,
                    index: id.index,
                    epoch: leader.epoch,
                };
                by_leader
                    .entry(&leader.address)
                    .or_default()
                    .push((id, asked));
            }
        }
        let (mut asking, mut sample) = (Vec::new(), Sample::new());
        for (address, led) in &by_leader {
            asking.push(self.sample_at(address, led));
        }
        for part in join_all(asking).await {
            sample.extend(part?);
        }
        Ok(sample)
    }

    async fn sample_at(
        &self,
        leader: &Endpoint,
        led: &[(PartitionId, Asked<'_>)],
    ) -> Result<Sample, Trouble> {
        let asked = Vec::from_iter(led.iter().map(|(_, asked)| *asked));
        let stable = self
            .source
            .bounds(leader, &asked, Bound::LastStable)
            .await?;
        // The end of the present epoch is the one way for a client to see the log's very end.
        let epochs = Vec::from_iter(asked.iter().map(|asked| (*asked, asked.epoch)));
        let ends = self.source.epoch_ends(leader, &epochs).await?;
        let mut sample = Sample::new();
        for (((id, asked), last_stable), end) in led.iter().zip(stable).zip(ends) {
            let source = SourceEnd {
                leader_epoch: asked.epoch,
                log_end: end?.ok_or("the source does not say where a log ends")?.end,
                last_stable: last_stable?,
            };
            sample.insert(*id, source);
        }
        Ok(sample)
    }

    fn check_copies(
        &self,
        image: &Image,
        reports: &Reports,
        sample: &Sample,
    ) -> Result<(), Trouble> {
        for (&id, source) in sample {
            let state = image.partition(id).ok_or("a topic was deleted here")?;
            let status = partition_status(image, reports, &self.link, id, state);
            let is_complete = copy_of(image, reports, id).is_some_and(|copy| {
                copy.is_level
                    && copy.high_watermark == source.log_end
                    && copy.source_epoch == Some(source.leader_epoch)
            });
            let reason = match status.reason {
                Some(reason) => reason,
                None if !source.is_settled() => {
                    "a transaction is open on the source, or a write is not replicated there".into()
                }
                None if !is_complete => "the copy has not caught up".into(),
                None if status.open_transactions > 0 => "a transaction is open in the copy".into(),
                None => continue,
            };
            return Err(format!("{}: {reason}", name_of(image, id)));
        }
        Ok(())
    }

    async fn take_offsets_if_possible(
        &self,
        image: &Image,
        topics: &[Arc<Topic>],
    ) -> Option<Taken> {
        let taking = async {
            let sample = self.sample(image, topics).await.ok()?;
            let reports = self.links.inspect_all(image).await;
            let ends = Ends::from_iter(sample.iter().filter_map(|(&id, source)| {
                let copy = copy_of(image, &reports, id)?;
                (copy.source_epoch == Some(source.leader_epoch))
                    .then_some((id, copy.high_watermark))
            }));
            self.finish_offsets_everywhere(ends).await.ok()
        };
        timeout(COURTESY_MAX, taking).await.ok()?
    }

    /// `image` is from before the promotion.
    async fn late_writes(
        &self,
        image: &Image,
        topics: &[Arc<Topic>],
        ends: &Sample,
    ) -> Vec<String> {
        let Ok(Ok(now)) = timeout(COURTESY_MAX, self.sample(image, topics)).await else {
            return vec![
                "the source did not say whether it was written to at the last moment".into(),
            ];
        };
        let image = self.image();
        let grown = ends.iter().zip(now.values());
        let late = grown.filter(|((_, then), now)| now.log_end > then.log_end);
        let told = late.map(|((&id, then), _)| {
            let (name, end) = (name_of(&image, id), then.log_end);
            format!("{name} was written to on the source during the promotion; its records from offset {end} on may not be here")
        });
        told.collect()
    }
}

fn name_of(image: &Image, id: PartitionId) -> String {
    let topic = image.topic(id.topic).map_or("", |topic| &topic.name);
    format!("{topic}-{}", id.index)
}

fn check_not_stopped(image: &Image, topics: &[Arc<Topic>]) -> Result<(), Obstacle> {
    for (id, _) in topics.iter().flat_map(|topic| topic.partitions()) {
        if let Some(Progress::Stopped(stop)) = image.links().progress(id) {
            return Err(Obstacle::Lasting(format!(
                "{} has stopped, because {stop}. Delete the topic here to copy it anew, or keep what it has with --force.",
                name_of(image, id)
            )));
        }
    }
    Ok(())
}

/// A log with an open transaction grows by its marker, even if every producer has stopped.
fn check_quiet(image: &Image, before: &Sample, after: &Sample) -> Result<(), Obstacle> {
    let pairs = before.iter().zip(after.values());
    let moved = pairs.filter(|((_, before), after)| before.log_end != after.log_end);
    let Some(((&id, before), after)) = moved.max_by_key(|((_, before), _)| before.is_settled())
    else {
        return Ok(());
    };
    let (name, from, to) = (name_of(image, id), before.log_end, after.log_end);
    let reason = format!("{name} went from offset {from} to {to} there");
    Err(match before.is_settled() {
        true => Obstacle::Lasting(format!(
            "The source is still being written to: {reason}. Stop its producers first."
        )),
        false => Obstacle::Passing {
            reason,
            has_grown: true,
        },
    })
}

/// Another leader may have other records below the same end.
fn check_same_leaders(image: &Image, before: &Sample, after: &Sample) -> Result<(), Trouble> {
    let mut pairs = before.iter().zip(after.values());
    match pairs.find(|((_, before), after)| before.leader_epoch != after.leader_epoch) {
        Some(((&id, _), _)) => Err(format!("{} has a new leader there", name_of(image, id))),
        None => Ok(()),
    }
}

fn group_warnings(taken: &Taken) -> Vec<String> {
    let kinds = [
        (
            &taken.active_here,
            "active here already, and so not given the source's offsets",
        ),
        (
            &taken.running_there,
            "still running on the source, where later commits stay behind",
        ),
    ];
    let told = kinds.into_iter().filter(|(groups, _)| !groups.is_empty());
    let told = told.map(|(groups, what)| {
        let number = count(groups.len() as u64, "group");
        format!("{number} {what}: {}", name_groups(groups))
    });
    told.collect()
}
