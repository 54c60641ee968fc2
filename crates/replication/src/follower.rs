//! What a leader knows about one follower, within one leader epoch.

use std::time::{Duration, Instant};

use highwater_protocol::{BrokerEpoch, NodeId, Offset};

/// The offset and the broker epoch come from one fetch, so that the progress of a broker's
/// old process is never credited to its new one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LastFetch {
    pub offset: Offset,
    pub broker_epoch: BrokerEpoch,
    leader_end: Offset,
    at: Instant,
}

#[derive(Clone, Debug)]
pub(crate) struct Follower {
    pub id: NodeId,
    pub last_fetch: Option<LastFetch>,
    /// When it last had all that the leader had.
    caught_up_at: Option<Instant>,
}

impl Follower {
    /// A member of the ISR starts with a full allowance of time.
    pub fn new(id: NodeId, is_in_isr: bool, now: Instant) -> Self {
        let caught_up_at = is_in_isr.then_some(now);
        Self {
            id,
            last_fetch: None,
            caught_up_at,
        }
    }

    /// Unknown until its first fetch.
    pub fn end(&self) -> Option<Offset> {
        self.last_fetch.map(|fetch| fetch.offset)
    }

    pub fn record_fetch(
        &mut self,
        offset: Offset,
        broker_epoch: BrokerEpoch,
        leader_end: Offset,
        now: Instant,
    ) {
        // Under steady load a follower is never at the end, only at where the end was.
        if offset >= leader_end {
            self.credit(now);
        } else if let Some(previous) = self
            .last_fetch
            .filter(|previous| offset >= previous.leader_end)
        {
            self.credit(previous.at);
        }
        self.last_fetch = Some(LastFetch {
            offset,
            broker_epoch,
            leader_end,
            at: now,
        });
    }

    /// Counts the follower as caught up at `time`.
    pub fn credit(&mut self, time: Instant) {
        self.caught_up_at = self.caught_up_at.max(Some(time));
    }

    /// Whether it has all that the leader has, or had it no longer than `allowance` ago.
    pub fn is_caught_up(&self, leader_end: Offset, allowance: Duration, now: Instant) -> bool {
        self.end() == Some(leader_end) || self.was_caught_up(allowance, now)
    }

    pub fn was_caught_up(&self, allowance: Duration, now: Instant) -> bool {
        self.caught_up_at
            .is_some_and(|time| now.saturating_duration_since(time) <= allowance)
    }
}
