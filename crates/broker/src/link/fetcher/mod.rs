//! Copies partitions from one of the source's brokers.
//!
//! Invariants:
//! - It fetches as a consumer, so it gets only what the source has committed.
//! - Each fetch names the source's leader epoch, and the first under each epoch comes after a check
//!   that this leader's log continues the copy.
//! - The metadata has the source's epoch of a batch before the batch is appended. So whoever leads
//!   here next can make that check too.

mod exchange;
mod verify;

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::link::{Progress, SourceUpdate, Stop};
use highwater_protocol::{Endpoint, LeaderEpoch, Offset, PartitionId, TopicId};
use tokio::time::{Instant, sleep};

use super::queries::Asked;
use super::source::Session;
use super::{OpenLink, Trouble};
use crate::partition::Partition;

/// After a failure of the connection, or of one partition.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

const RESPONSE_BYTES_MIN: usize = 256 << 10;

/// A partition that is led here, and where it comes from.
#[derive(Clone)]
pub(super) struct Route {
    pub partition: Arc<Partition>,
    pub leader_epoch: LeaderEpoch,
    pub source_id: Option<TopicId>,
    pub source_epoch: LeaderEpoch,
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.partition, &other.partition)
            && (self.leader_epoch, self.source_epoch) == (other.leader_epoch, other.source_epoch)
    }
}

impl Route {
    fn led(&self) -> (PartitionId, LeaderEpoch) {
        (self.partition.id, self.leader_epoch)
    }

    fn asked(&self) -> Asked<'_> {
        Asked {
            topic: &self.partition.topic,
            index: self.partition.id.index,
            epoch: self.source_epoch,
        }
    }

    fn update(&self, progress: Progress) -> SourceUpdate {
        SourceUpdate::Progress(self.partition.id, self.leader_epoch, progress)
    }
}

/// A copy that the source's log is known to continue.
#[derive(Clone, Copy)]
struct Verified {
    end: Offset,
    origin: Offset,
}

impl Verified {
    fn fetch_offset(self) -> Offset {
        self.end.max(self.origin)
    }
}

struct Slot {
    route: Route,
    verified: Option<Verified>,
    /// Where the last append began. The next waits until that much is committed, so that the
    /// followers here never fall out of the ISR.
    last_from: Offset,
    rests_until: Instant,
}

pub(super) struct Fetcher {
    link: OpenLink,
    address: Endpoint,
    slots: Vec<Slot>,
    /// The partitions take turns at the front of the request, where they are sure to get a batch.
    turn: usize,
    /// Follows what the connection carries in good time.
    response_bytes: usize,
}

impl Fetcher {
    pub fn new(link: OpenLink, address: Endpoint, routes: &[Route]) -> Self {
        let slots = routes.iter().map(|route| Slot {
            route: route.clone(),
            verified: None,
            last_from: Offset(0),
            rests_until: Instant::now(),
        });
        Self {
            link,
            address,
            slots: slots.collect(),
            turn: 0,
            response_bytes: RESPONSE_BYTES_MIN,
        }
    }

    pub async fn run(mut self) {
        loop {
            let trouble = match self.link.source.connect(&self.address).await {
                Ok(mut session) => self.copy_until_failure(&mut session).await,
                Err(trouble) => trouble,
            };
            (0..self.slots.len()).for_each(|slot| self.rest(slot, trouble.clone()));
            self.response_bytes = RESPONSE_BYTES_MIN;
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn copy_until_failure(&mut self, session: &mut Session) -> Trouble {
        loop {
            if let Err(trouble) = self.verify(session).await {
                return trouble;
            }
            if let Err(trouble) = self.exchange(session).await {
                return trouble;
            }
        }
    }

    fn note_trouble(&self, slot: usize, trouble: Trouble) {
        let led = self.slots[slot].route.led();
        (self.link.notes).update(led, |seen| seen.trouble = Some(trouble));
    }

    fn rest(&mut self, slot: usize, trouble: Trouble) {
        self.note_trouble(slot, trouble);
        self.link.notes.reroute.notify_one();
        let slot = &mut self.slots[slot];
        (slot.verified, slot.rests_until) = (None, Instant::now() + RETRY_PAUSE);
    }

    /// Whether the broker still knows each slot's name as the same topic.
    async fn are_same_topics(
        &self,
        session: &mut Session,
        slots: &[usize],
    ) -> Result<Vec<bool>, Trouble> {
        let routes = Vec::from_iter(slots.iter().map(|&slot| &self.slots[slot].route));
        let mut names = Vec::from_iter(routes.iter().map(|route| &*route.partition.topic));
        names.sort_unstable();
        names.dedup();
        let layout = session.layout(&names).await?;
        let are_same = routes.iter().map(|route| {
            let topic = layout.topic(&route.partition.topic);
            topic.is_ok_and(|topic| topic.may_be(route.source_id))
        });
        Ok(are_same.collect())
    }

    /// A topic that was made anew can look like any of these, and the router stops it by that name.
    async fn stop(
        &mut self,
        session: &mut Session,
        stops: Vec<(usize, Stop)>,
    ) -> Result<(), Trouble> {
        if stops.is_empty() {
            return Ok(());
        }
        let slots = Vec::from_iter(stops.iter().map(|(slot, _)| *slot));
        let are_same = self.are_same_topics(session, &slots).await?;
        let mut updates = Vec::new();
        for ((slot, stop), is_same) in stops.into_iter().zip(are_same) {
            let stop = if is_same { stop } else { Stop::Recreated };
            let update = self.slots[slot].route.update(Progress::Stopped(stop));
            updates.extend(is_same.then_some(update));
            self.rest(slot, stop.to_string());
        }
        // If this fails, the next attempt comes to the same verdict.
        let _ = self.link.tell_controller(updates).await;
        Ok(())
    }
}
