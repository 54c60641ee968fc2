//! The evidence on which a fault is declared before its timeout has passed.
//!
//! Nodes watch each other closely only while records pass between them. An idle cluster
//! pays nothing for it, and has no write to hurry for.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use highwater_protocol::{BrokerEpoch, Call, CallKey, NodeId};
use serde::{Deserialize, Serialize};

use crate::Configs;
use crate::control::{ControlCall, ControlError};
use crate::settings::Key;

/// How often a node that is watched closely gives a sign of life.
pub const PULSE_INTERVAL: Duration = Duration::from_millis(100);

/// By this time every default timeout has passed. So a longer silence says nothing of how
/// noisy the cluster is, and close watching has nothing to add.
pub const OUTAGE: Duration = Duration::from_secs(3);

/// How many times longer than any recent delay a silence has to be.
const MARGIN: u32 = 10;

/// Delays are remembered for so many whole periods of watching, and mean nothing before one.
const PERIOD: Duration = Duration::from_secs(10);
const PERIODS_REMEMBERED: usize = 6;

/// A delay this long can cause a needless failover, and its cause may recur only now and then.
const PAUSE: Duration = Duration::from_millis(400);
const PAUSE_MEMORY: Duration = Duration::from_secs(900);

/// What a broker tells the controller while it watches other brokers closely. It renews no session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pulse {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
    /// Whether each broker that it watches has fallen silent. If there is none, no pulse follows.
    pub is_silent: BTreeMap<NodeId, bool>,
    /// Whether it is waiting for its disk.
    pub is_disk_late: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PulseReply {
    /// Whether most of the other brokers that send pulses are not waiting for their disks.
    pub are_other_disks_prompt: bool,
}

impl Call for Pulse {
    const KEY: i16 = CallKey::Pulse as i16;
    type Reply = Result<PulseReply, ControlError>;
}

impl ControlCall for Pulse {
    type Output = PulseReply;
}

/// Whether evidence may cut short a `timeout` of this setting. One that is longer than the
/// default is there to ride out pauses, and 0 turns its detector off.
pub fn may_cut_short(setting: &Key<Duration>, timeout: Duration) -> bool {
    !timeout.is_zero() && timeout <= setting.get(&Configs::new())
}

/// The delays that one witness has lately seen of one subject.
///
/// Only time spent watching counts. So what the last load showed still holds when the next begins.
#[derive(Clone, Debug, Default)]
pub struct Delays {
    /// The worst of each whole period, oldest first.
    past: VecDeque<Duration>,
    worst: Duration,
    watched: Duration,
    /// For how much more watching the last pause counts.
    wary_for: Duration,
}

impl Delays {
    /// Takes in the delay of one check, of a kind that is made once in each `interval`.
    pub fn record(&mut self, delay: Duration, interval: Duration) {
        self.wary_for = self.wary_for.saturating_sub(interval);
        self.note(delay);
        self.watched += interval;
        if self.watched >= PERIOD {
            self.watched = Duration::ZERO;
            self.past.push_back(std::mem::take(&mut self.worst));
            if self.past.len() > PERIODS_REMEMBERED {
                self.past.pop_front();
            }
        }
    }

    /// Takes in a delay that no regular check has met.
    pub fn note(&mut self, delay: Duration) {
        if delay < OUTAGE {
            self.worst = self.worst.max(delay);
        }
        if (PAUSE..OUTAGE).contains(&delay) {
            self.wary_for = PAUSE_MEMORY;
        }
    }

    pub fn worst(&self) -> Duration {
        self.past.iter().copied().fold(self.worst, Ord::max)
    }

    /// The silence that these delays cannot explain. It is never longer than `timeout`.
    pub fn limit(&self, floor: Duration, timeout: Duration) -> Duration {
        if self.past.is_empty() || !self.wary_for.is_zero() {
            return timeout;
        }
        (MARGIN * self.worst()).max(floor).min(timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::keys;

    const fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    fn watch_calm(delays: &mut Delays, seconds: u32) {
        (0..10 * seconds).for_each(|_| delays.record(ms(1), PULSE_INTERVAL));
    }

    fn limit(delays: &Delays) -> Duration {
        delays.limit(ms(500), ms(2000))
    }

    #[test]
    fn the_timeout_holds_until_a_whole_period_has_been_watched() {
        let mut delays = Delays::default();
        watch_calm(&mut delays, 9);
        assert_eq!(limit(&delays), ms(2000));
        watch_calm(&mut delays, 1);
        assert_eq!(limit(&delays), ms(500));
        assert_eq!(delays.limit(ms(500), ms(300)), ms(300));
    }

    #[test]
    fn a_delay_raises_the_limit_at_once_and_for_a_minute_of_watching() {
        let mut delays = Delays::default();
        watch_calm(&mut delays, 10);
        delays.note(ms(80));
        assert_eq!(limit(&delays), ms(800));
        delays.note(ms(300));
        watch_calm(&mut delays, 69);
        assert_eq!(limit(&delays), ms(2000));
        watch_calm(&mut delays, 1);
        assert_eq!(limit(&delays), ms(500));
    }

    #[test]
    fn a_pause_restores_the_timeout_for_a_quarter_of_an_hour() {
        let mut delays = Delays::default();
        delays.note(PAUSE);
        watch_calm(&mut delays, 899);
        assert_eq!(limit(&delays), ms(2000));
        watch_calm(&mut delays, 1);
        assert_eq!(limit(&delays), ms(500));
    }

    #[test]
    fn an_outage_is_not_noise() {
        let mut delays = Delays::default();
        watch_calm(&mut delays, 10);
        delays.note(OUTAGE);
        assert_eq!(limit(&delays), ms(500));
    }

    #[test]
    fn a_timeout_above_its_default_is_never_cut_short() {
        let may = |timeout| may_cut_short(&keys::SESSION_TIMEOUT, ms(timeout));
        assert_eq!([0, 1000, 2250, 2251].map(may), [false, true, true, false]);
    }
}
