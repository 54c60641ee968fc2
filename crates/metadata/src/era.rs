//! Keeps metadata that was restored from a copy from using forgotten numbers again.
//!
//! Logs hold leader epochs and producer ids that the copy knows nothing of, and no broker
//! can tell how far they went on the others. So both skip to an era that none has reached.

use highwater_protocol::LeaderEpoch;

use crate::{Configs, Registration};

/// The setting of a registration in which a broker asks for an era.
const SETTING: &str = "highwater.era";

const LEADER_EPOCHS: i32 = 1_000_000;
const PRODUCER_IDS: i64 = 1_000_000_000_000;

/// Leaves half of all leader epochs unused.
const LAST: i32 = 1000;

/// A cluster begins in era 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Era(i32);

impl Era {
    pub fn of(epoch: LeaderEpoch) -> Self {
        Self(epoch.0 / LEADER_EPOCHS)
    }

    /// `None` if there is none, as after an epoch with a flipped bit.
    pub fn next(self) -> Option<Self> {
        (self.0 < LAST).then_some(Self(self.0 + 1))
    }

    pub fn first_leader_epoch(self) -> LeaderEpoch {
        LeaderEpoch(self.0 * LEADER_EPOCHS)
    }

    pub fn first_producer_id(self) -> i64 {
        i64::from(self.0) * PRODUCER_IDS
    }

    /// Where to go on from `next`, so as to meet no producer id that another cluster has handed out
    /// or will: at a random place in its era that no count from 0 reaches. `None` if it is there.
    pub fn producer_ids_apart(next: i64, random: u128) -> Option<i64> {
        const COUNTED_MAX: i64 = 1 << 36;
        let within = next % PRODUCER_IDS;
        let place = COUNTED_MAX + (random % (PRODUCER_IDS / 2) as u128) as i64;
        (within < COUNTED_MAX).then_some(next - within + place)
    }

    /// Writes it into the settings of a registration.
    pub fn ask_in(self, settings: &mut Configs) {
        settings.insert(SETTING.to_owned(), self.0.to_string());
    }

    pub fn asked_by(registration: &Registration) -> Option<Self> {
        let number = registration.settings.get(SETTING)?.parse().ok()?;
        (1..=LAST).contains(&number).then_some(Self(number))
    }
}
