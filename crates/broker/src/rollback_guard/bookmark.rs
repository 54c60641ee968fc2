//! Tells whether metadata continues what a broker saw before.
//!
//! Versions cannot tell, since a controller that is restored from an old copy uses their
//! numbers again. The history can: the event with a given number is the same in all
//! metadata that follows it, and differs on any other branch, if only in its time.

use highwater_metadata::history::{Event, Totals};
use highwater_metadata::{Image, ImageVersion};
use highwater_protocol::batch::crc32c;
use highwater_protocol::{BrokerEpoch, NodeId};
use serde::{Deserialize, Serialize};

/// A broker that has seen the metadata go back says when in this setting of its
/// registration. That outlasts the history, for the brokers that were down.
pub(crate) const ROLLBACK_SETTING: &str = "highwater.rollback.seen.ms";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Bookmark {
    pub version: ImageVersion,
    totals: Totals,
    /// The time and the checksum of the latest event.
    event: Option<(i64, u32)>,
    next_producer_id: i64,
    broker_epoch: Option<BrokerEpoch>,
}

impl Bookmark {
    pub fn of(image: &Image, me: NodeId) -> Self {
        let history = image.history();
        Self {
            version: image.version(),
            totals: history.totals(),
            event: history
                .events()
                .next_back()
                .map(|(_, event)| fingerprint(event)),
            next_producer_id: image.next_producer_id(),
            broker_epoch: image.broker(me).map(|broker| broker.epoch),
        }
    }

    pub fn is_continued_by(&self, image: &Image, me: NodeId) -> bool {
        let later = Self::of(image, me);
        let mut counts = counts(self.totals).into_iter().zip(counts(later.totals));
        let is_lost = (image.recovery()).is_some_and(|it| it.has_skipped(self.version));
        let has_only_grown = later.version >= self.version
            && !is_lost
            && later.next_producer_id >= self.next_producer_id
            && (later.broker_epoch.is_none() || later.broker_epoch >= self.broker_epoch)
            && counts.all(|(before, after)| after >= before);
        let Some((time_ms, checksum)) = self.event.filter(|_| has_only_grown) else {
            return has_only_grown;
        };

        let mut events = image.history().events().rev();
        match events.find(|(number, _)| *number == self.totals.events) {
            Some((_, event)) => fingerprint(event) == (time_ms, checksum),
            // So much has happened that other brokers must have run, and they can tell.
            None => last_rollback_ms(image) < Some(time_ms),
        }
    }

    /// Whether the history no longer reaches back here, and no topic can have been deleted
    /// since. Every deletion forgets the producers up to its time.
    pub fn is_long_past_without_deletions(&self, image: &Image) -> bool {
        let oldest = image.history().events().next();
        oldest.is_some_and(|(number, _)| number > self.totals.events)
            && image.producers_forgotten_below() < self.next_producer_id
    }
}

fn fingerprint(event: &Event) -> (i64, u32) {
    (event.time_ms, crc32c(event.text.as_bytes()))
}

fn counts(totals: Totals) -> [u64; 7] {
    [
        totals.events,
        totals.isr_shrinks,
        totals.isr_expands,
        totals.elections_from_isr,
        totals.elections_from_elr,
        totals.elections_of_most_complete_log,
        totals.unclean_elections,
    ]
}

fn last_rollback_ms(image: &Image) -> Option<i64> {
    let settings = image.brokers().map(|broker| &broker.registration.settings);
    settings
        .filter_map(|settings| settings.get(ROLLBACK_SETTING)?.parse().ok())
        .max()
}
