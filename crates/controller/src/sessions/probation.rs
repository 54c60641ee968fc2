//! Decides when a broker that has lost its leaderships has been well for long enough to get them
//! back, ahead of the periodic balance.
//!
//! Each failure that follows such trust makes the next wait four times as long. So a broker that
//! keeps failing soon waits longer than it stays up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use highwater_metadata::{Image, ImageVersion};
use highwater_protocol::{BrokerEpoch, NodeId};

use crate::decide::elections;

const WAIT_MIN: Duration = Duration::from_secs(5);
const WAIT_FACTOR: u32 = 4;
const FAILURES_MAX: u32 = 4;

/// A broker that is well for this long has its failures forgotten.
const MEMORY: Duration = Duration::from_secs(600);

const REVIEW_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Probation {
    brokers: BTreeMap<NodeId, Standing>,
    reviewed: Option<(Instant, ImageVersion)>,
    /// The brokers that are missing from some ISR.
    lagging: BTreeSet<NodeId>,
    /// The brokers that do not lead some partition that prefers them.
    displaced: BTreeSet<NodeId>,
}

struct Standing {
    epoch: BrokerEpoch,
    well_since: Option<Instant>,
    failures: u32,
    /// Whether it has been well for its whole wait.
    is_trusted: bool,
    /// Whether a fault, and not an operator, has left it displaced.
    is_owed: bool,
}

impl Probation {
    /// The brokers that are due to lead again. `is_serving` tells what their sessions show.
    pub fn review(
        &mut self,
        image: &Image,
        is_serving: impl Fn(NodeId) -> bool,
        now: Instant,
    ) -> BTreeSet<NodeId> {
        match self.reviewed {
            Some((at, _)) if now < at + REVIEW_INTERVAL => return BTreeSet::new(),
            Some((_, version)) if version == image.version() => {}
            _ => self.survey(image),
        }
        self.reviewed = Some((now, image.version()));
        self.brokers.retain(|id, _| image.broker(*id).is_some());

        let mut due = BTreeSet::new();
        for broker in image.brokers() {
            let id = broker.registration.id;
            let standing = self.brokers.entry(id).or_insert(Standing {
                epoch: broker.epoch,
                well_since: None,
                failures: 0,
                is_trusted: false,
                is_owed: true,
            });
            let has_restarted =
                std::mem::replace(&mut standing.epoch, broker.epoch) != broker.epoch;
            let is_in_sync = broker.is_active() && !self.lagging.contains(&id);
            standing.observe(is_in_sync && !has_restarted && is_serving(id), now);
            standing.is_owed &= self.displaced.contains(&id);
            due.extend((standing.is_owed && standing.is_trusted).then_some(id));
        }
        due
    }

    fn survey(&mut self, image: &Image) {
        (self.lagging, self.displaced) = Default::default();
        let states = image.topics().flat_map(|topic| &topic.partitions);
        for state in states.filter(|state| state.leader.is_some()) {
            if state.isr.len() < state.replicas.len() {
                let is_missing =
                    |id: &&NodeId| !state.isr.contains(id) && !state.adding.contains(id);
                self.lagging
                    .extend(state.replicas.iter().filter(is_missing));
            }
            self.displaced.extend(elections::displaced(image, state));
        }
    }
}

impl Standing {
    fn observe(&mut self, is_well: bool, now: Instant) {
        if !is_well {
            self.failures = FAILURES_MAX.min(self.failures + u32::from(self.is_trusted));
            (self.well_since, self.is_trusted, self.is_owed) = (None, false, true);
            return;
        }
        let well_for = now - *self.well_since.get_or_insert(now);
        self.is_trusted |= well_for >= WAIT_MIN * WAIT_FACTOR.pow(self.failures.saturating_sub(1));
        if well_for >= MEMORY {
            self.failures = 0;
        }
    }
}
