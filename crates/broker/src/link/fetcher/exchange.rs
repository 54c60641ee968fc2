//! One fetch from the source, and the appends that follow from it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use highwater_metadata::link::{Checkpoint, Progress};
use highwater_protocol::messages::FetchRequest;
use highwater_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use highwater_protocol::messages::fetch_response::PartitionData;
use highwater_protocol::{ErrorCode, Offset, TopicId};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Fetcher, RESPONSE_BYTES_MIN, Verified};
use crate::link::Trouble;
use crate::link::batches::{Append, Destination, Fault};
use crate::link::errors::{answered, check_code};
use crate::link::notes::Heard;
use crate::link::source::{FETCH_BY_ID, FETCH_BY_NAME, Session, topic_name};
use crate::partition::{Commit, CopyPosition};

const RESPONSE_BYTES_MAX: usize = 8 << 20;
const PARTITION_BYTES: usize = 2 << 20;

const WAIT: Duration = Duration::from_millis(500);

/// Responses shrink if they take longer, so that none times out on a slow network.
const GOOD_TIME: Duration = Duration::from_secs(2);

const QUOTA_PAUSE_MAX: Duration = Duration::from_secs(60);

/// While some partition waits for its followers here.
const SHORT_WAIT: Duration = Duration::from_millis(50);

/// A partition of the request, and its copy at that time.
struct Wanted {
    slot: usize,
    verified: Verified,
    position: CopyPosition,
}

/// What the source has sent for a partition, ready to be appended.
struct Arrival {
    slot: usize,
    verified: Verified,
    append: Append,
    heard: Heard,
    asked_at_ms: i64,
}

impl Fetcher {
    pub(super) async fn exchange(&mut self, session: &mut Session) -> Result<(), Trouble> {
        let notes = self.link.notes.clone();
        let bytes_max = (notes.throttle.allowance().unwrap_or(usize::MAX)).min(self.response_bytes);
        if bytes_max == 0 {
            sleep_until(notes.throttle.retry_at()).await;
            return Ok(());
        }
        let (wanted, wait) = self.choose();
        if wanted.is_empty() {
            sleep(wait).await;
            return Ok(());
        }

        let asked_at_ms = self.link.links.broker.host.wall_clock_ms();
        let began = Instant::now();
        let answers = self.fetch(session, &wanted, bytes_max, wait).await?;
        self.response_bytes = match began.elapsed() < GOOD_TIME {
            true => RESPONSE_BYTES_MAX.min(self.response_bytes * 2),
            false => RESPONSE_BYTES_MIN.max(self.response_bytes / 2),
        };

        let (mut refused, mut stops, mut commits) = (Vec::new(), Vec::new(), Vec::new());
        let (mut held, mut updates) = (Vec::new(), Vec::new());
        for (wanted, data) in wanted.into_iter().zip(answers) {
            let slot = wanted.slot;
            let Some(data) = data else {
                self.rest(slot, "the source does not have the topic".into());
                continue;
            };
            if data.error_code == ErrorCode::OffsetOutOfRange.code() {
                refused.push((slot, wanted.verified));
                continue;
            } else if data.error_code != 0 {
                self.rest(slot, answered(data.error_code));
                continue;
            }
            match self.plan(wanted, &data, asked_at_ms) {
                Err(Fault::Stop(stop)) => stops.push((slot, stop)),
                Err(Fault::Corrupt(at, cause)) => {
                    self.rest(slot, format!("at offset {at} of the source, {cause}"));
                }
                Ok(arrival) if self.is_covered(&arrival) => commits.extend(self.append(arrival)),
                // Its turn is yet to come, and until then the source's start may move on.
                Ok(it)
                    if it.append.batches.is_empty()
                        && it.heard.high_watermark > it.verified.origin => {}
                Ok(arrival) => {
                    updates.push(self.slots[slot].route.update(Progress::Copying(Checkpoint {
                        origin: arrival.verified.origin,
                        source_epoch: arrival.append.source_epoch,
                        caught_up_at_ms: self.caught_up_at_ms(slot).unwrap_or(asked_at_ms),
                    })));
                    held.push(arrival);
                }
            }
            if data.records.is_some_and(|records| !records.is_empty()) {
                yield_now().await;
            }
        }

        let told = self.link.tell_controller(updates).await;
        for arrival in held {
            match &told {
                _ if self.is_covered(&arrival) => commits.extend(self.append(arrival)),
                Ok(_) => self.rest(arrival.slot, "the partition has changed here".into()),
                Err(trouble) => self.rest(arrival.slot, trouble.clone()),
            }
        }
        stops.extend(self.explain_out_of_range(refused).await?);
        self.stop(session, stops).await?;

        let deadline = Instant::now() + SHORT_WAIT;
        for commit in commits {
            let _ = commit.wait(deadline).await;
        }
        Ok(())
    }

    /// The partitions that can take records now, and how long the source may wait for some.
    fn choose(&mut self) -> (Vec<Wanted>, Duration) {
        let (mut wanted, mut wait, count) = (Vec::new(), WAIT, self.slots.len());
        self.turn += 1;
        for index in (0..count).map(|index| (index + self.turn) % count) {
            let slot = &self.slots[index];
            let position = slot.route.partition.copy_position(slot.route.leader_epoch);
            let Some((verified, position)) = slot.verified.zip(position) else {
                continue;
            };
            if position.is_below_min_isr {
                self.note_trouble(index, "the ISR here is below min.insync.replicas".into());
            } else if position.high_watermark < slot.last_from {
                wait = SHORT_WAIT;
            } else {
                // The next answer takes the start there, once the records before it are committed.
                if position.start < verified.origin {
                    wait = SHORT_WAIT;
                }
                wanted.push(Wanted {
                    slot: index,
                    verified,
                    position,
                });
            }
        }
        (wanted, wait)
    }

    /// Gives an answer for each partition that is surely of the topic that is meant, or none at all.
    async fn fetch(
        &self,
        session: &mut Session,
        wanted: &[Wanted],
        bytes_max: usize,
        wait: Duration,
    ) -> Result<Vec<Option<PartitionData>>, Trouble> {
        let routes = Vec::from_iter(wanted.iter().map(|it| &self.slots[it.slot].route));
        let has_ids = routes.iter().all(|route| route.source_id.is_some());
        let by_id = has_ids && session.fetch_version_max >= FETCH_BY_ID;

        let mut topics = Vec::<FetchTopic>::new();
        for (route, wanted) in routes.iter().zip(wanted) {
            let part = FetchPartition::default()
                .with_partition(route.partition.id.index)
                .with_current_leader_epoch(route.source_epoch.0)
                .with_fetch_offset(wanted.verified.fetch_offset().0)
                .with_partition_max_bytes(bytes_max.min(PARTITION_BYTES) as i32);
            let name = &*route.partition.topic;
            match topics.last_mut().filter(|last| last.topic.as_str() == name) {
                Some(topic) => topic.partitions.push(part),
                None => topics.push(
                    FetchTopic::default()
                        .with_topic(topic_name(name))
                        .with_topic_id(route.source_id.map(|id| id.0).unwrap_or_default())
                        .with_partitions(vec![part]),
                ),
            }
        }
        let request = FetchRequest::default()
            .with_max_wait_ms(wait.as_millis() as i32)
            .with_min_bytes(1)
            .with_max_bytes(bytes_max as i32)
            .with_topics(topics);
        let version = if by_id { FETCH_BY_ID } else { FETCH_BY_NAME };
        let response = session.ask(&request, version).await?;
        check_code(response.error_code)?;
        // The source's quota: it leaves everything out, and reads no request for that long.
        if let Ok(ms @ 1..) = u64::try_from(response.throttle_time_ms) {
            sleep(Duration::from_millis(ms).min(QUOTA_PAUSE_MAX)).await;
            if response.responses.is_empty() {
                return Ok(Vec::new());
            }
        }

        let mut answers = BTreeMap::new();
        for topic in response.responses {
            let id = by_id.then_some(TopicId(topic.topic_id));
            for data in topic.partitions {
                let bytes = data.records.as_ref().map_or(0, |records| records.len());
                self.link.notes.throttle.charge(bytes);
                answers.insert((id, topic.topic.to_string(), data.partition_index), data);
            }
        }
        // By name, the answer may be from a new topic, unless the old one is still there after it.
        let slots = Vec::from_iter(wanted.iter().map(|wanted| wanted.slot));
        let are_same = match by_id {
            true => vec![true; slots.len()],
            false => self.are_same_topics(session, &slots).await?,
        };
        let in_order = routes.iter().zip(are_same).map(|(route, is_same)| {
            let key = match by_id {
                true => (route.source_id, String::new()),
                false => (None, route.partition.topic.to_string()),
            };
            let data = answers.remove(&(key.0, key.1, route.partition.id.index));
            data.filter(|data| is_same && data.error_code != ErrorCode::UnknownTopicId.code())
        });
        Ok(in_order.collect())
    }

    fn checkpoint(&self, slot: usize) -> Option<Checkpoint> {
        let id = self.slots[slot].route.partition.id;
        match self.link.image().links().progress(id)? {
            Progress::Copying(checkpoint) => Some(*checkpoint),
            Progress::Stopped(_) => None,
        }
    }

    /// `None` before the copy has begun.
    fn caught_up_at_ms(&self, slot: usize) -> Option<i64> {
        let seen = self.link.notes.seen(self.slots[slot].route.led());
        Some(
            seen.caught_up_at_ms
                .max(self.checkpoint(slot)?.caught_up_at_ms),
        )
    }

    fn plan(
        &self,
        wanted: Wanted,
        data: &PartitionData,
        asked_at_ms: i64,
    ) -> Result<Arrival, Fault> {
        let (slot, verified) = (wanted.slot, wanted.verified);
        let route = &self.slots[slot].route;
        let records = data.records.as_deref().unwrap_or_default();
        let topic = Some(route.partition.id.topic).filter(|_| !records.is_empty());
        let now_ms = self.link.links.broker.host.wall_clock_ms();
        let copy = Destination {
            end: verified.end,
            origin: verified.origin,
            leader_epoch: route.leader_epoch,
            open: wanted.position.open,
            tombstone_time_ms: topic.and_then(|topic| self.link.tombstone_time_ms(topic)),
            behind_ms: now_ms - self.caught_up_at_ms(slot).unwrap_or(now_ms),
        };
        let heard = Heard {
            at: Instant::now(),
            // The source may have deleted more while the fetch waited, which the next one finds.
            start: Offset(data.log_start_offset).max(verified.origin),
            high_watermark: Offset(data.high_watermark),
            leader_epoch: route.source_epoch,
        };
        Ok(Arrival {
            slot,
            verified,
            append: copy.plan(records, heard.high_watermark)?,
            heard,
            asked_at_ms,
        })
    }

    /// Whether the metadata has all that the next leader must know of these batches.
    fn is_covered(&self, arrival: &Arrival) -> bool {
        self.checkpoint(arrival.slot).is_some_and(|stored| {
            stored.origin == arrival.verified.origin
                && stored.source_epoch >= arrival.append.source_epoch
        })
    }

    fn append(&mut self, arrival: Arrival) -> Option<Commit> {
        let (append, heard, from) = (arrival.append, arrival.heard, arrival.verified.end);
        let (slot, image) = (&mut self.slots[arrival.slot], self.link.image());
        let (route, notes) = (&slot.route, &self.link.notes);
        let at = (route.leader_epoch, from);
        let appended = (route.partition).append_copied(&image, at, &append.batches, heard.start);
        let commit = match appended {
            Ok(commit) => commit,
            Err(cause) => {
                self.rest(arrival.slot, cause.to_string());
                return None;
            }
        };
        (notes.copied_bytes).fetch_add(append.batches.len() as u64, Ordering::Relaxed);
        notes.update(route.led(), |seen| {
            (seen.heard, seen.trouble) = (Some(heard), None);
            if append.end >= heard.high_watermark {
                seen.caught_up_at_ms = arrival.asked_at_ms;
            }
        });
        slot.last_from = from;
        slot.verified = Some(Verified {
            end: append.end,
            ..arrival.verified
        });
        Some(commit)
    }
}
