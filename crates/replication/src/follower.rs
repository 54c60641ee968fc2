//! What a leader knows about one follower, within one leader epoch.

use std::time::{Duration, Instant};

use highwater_metadata::history::with_commas;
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
    /// Its last fetch said that its disk takes no records.
    pub is_full: bool,
    pub last_fetch: Option<LastFetch>,
    /// When it last had all that the leader had.
    caught_up_at: Option<Instant>,
    /// When another follower passed it, if it has not moved since.
    passed_at: Option<Instant>,
    eviction: Option<Eviction>,
    /// It is repairing its files, and the leader's are sound.
    pub is_withdrawn: bool,
}

/// The last time that a follower was dropped for stalling.
#[derive(Clone, Copy, Debug)]
struct Eviction {
    at: Instant,
    rejoin_delay: Duration,
}

/// Each eviction doubles the time until a follower may rejoin, so that one that keeps
/// stalling does not keep holding up writes.
const REJOIN_DELAY_MIN: Duration = Duration::from_secs(2);
const REJOIN_DELAY_MAX: Duration = Duration::from_secs(32);

/// An eviction this long ago no longer counts.
const EVICTION_MEMORY: Duration = Duration::from_secs(120);

impl Follower {
    /// A member of the ISR starts with a full allowance of time.
    pub fn new(id: NodeId, is_in_isr: bool, now: Instant) -> Self {
        let caught_up_at = is_in_isr.then_some(now);
        Self {
            id,
            is_full: false,
            last_fetch: None,
            caught_up_at,
            passed_at: None,
            eviction: None,
            is_withdrawn: false,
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
        if self.end() < Some(offset) {
            self.passed_at = None;
        }
        if self
            .last_fetch
            .is_some_and(|last| last.broker_epoch != broker_epoch)
        {
            self.eviction = None;
        }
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

    /// Notes that another follower has reached `offset`. That shows that the leader
    /// serves fetches, so the clock that this starts cannot run for a slow leader.
    pub fn compare(&mut self, offset: Offset, now: Instant) {
        if self.end() < Some(offset) {
            self.passed_at.get_or_insert(now);
        }
    }

    /// Starts its allowances afresh.
    pub fn admit(&mut self, now: Instant) {
        self.credit(now);
        self.passed_at = None;
    }

    /// For how long it has stood still behind another follower, if it does. Time counts only
    /// from when the leader last `kept_waiting` it.
    pub fn stall(&self, kept_waiting: Option<Instant>, now: Instant) -> Option<Duration> {
        let since = self.passed_at.and(self.passed_at.max(kept_waiting))?;
        Some(now.saturating_duration_since(since))
    }

    /// Says how it falls short, such as "no fetch for 1.1 s, 4,210 records behind".
    pub fn shortfall(&self, leader_end: Offset, now: Instant) -> String {
        let since = |time: Option<Instant>| now.saturating_duration_since(time.unwrap_or(now));
        let Some(fetch) = self.last_fetch else {
            return format!(
                "no fetch for {:.1} s",
                since(self.caught_up_at).as_secs_f64()
            );
        };
        // An idle follower has no reason to fetch again until the log grows.
        let silence = since(self.caught_up_at.max(Some(fetch.at)));
        let lag = since(self.caught_up_at);
        let (fault, time) = if silence >= lag / 2 {
            ("no fetch", silence)
        } else {
            ("not caught up", lag)
        };
        let behind = (leader_end - fetch.offset).max(0) as u64;
        let records = if behind == 1 { "record" } else { "records" };
        format!(
            "{fault} for {:.1} s, {} {records} behind",
            time.as_secs_f64(),
            with_commas(behind)
        )
    }

    pub fn evict(&mut self, now: Instant) {
        let recent = self.eviction.filter(|last| now < last.at + EVICTION_MEMORY);
        let rejoin_delay = recent.map_or(REJOIN_DELAY_MIN, |last| {
            (last.rejoin_delay * 2).min(REJOIN_DELAY_MAX)
        });
        self.eviction = Some(Eviction {
            at: now,
            rejoin_delay,
        });
        self.caught_up_at = None;
    }

    pub fn is_serving_delay(&self, now: Instant) -> bool {
        self.eviction
            .is_some_and(|last| now < last.at + last.rejoin_delay)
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
