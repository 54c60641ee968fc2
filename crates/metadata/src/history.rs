//! What has happened to the cluster lately, and why. It is part of the metadata, so it
//! outlives any controller and every node has it.

use std::fmt;
use std::sync::Arc;

use imbl::Vector;
use serde::{Deserialize, Serialize};

const EVENTS_MAX: usize = 2000;
const BYTES_MAX: usize = 2 << 20;

/// How many partitions an event names when it is shown on one line.
const NAMES_SHOWN: usize = 3;

/// One thing that happened, to the cluster or in the same way to several partitions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// By the clock of the controller that was active, in milliseconds since 1970.
    pub time_ms: i64,
    /// The topics that it concerns, each with its partitions unless it concerns the whole.
    pub topics: Vec<(Arc<str>, Vec<i32>)>,
    pub text: String,
    pub may_have_lost_data: bool,
}

impl Event {
    /// Each as its topic and index.
    pub fn partitions(&self) -> impl Iterator<Item = (&str, i32)> {
        let topics = self.topics.iter();
        topics.flat_map(|(name, indexes)| indexes.iter().map(move |&index| (&**name, index)))
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        let topics = self.topics.iter();
        let named = topics.map(|(name, indexes)| name.len() + size_of_val(&indexes[..]));
        self.text.len() + named.sum::<usize>()
    }
}

impl fmt::Display for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = name_partitions(self.partitions());
        let colon = if names.is_empty() { "" } else { ": " };
        write!(formatter, "{names}{colon}{}", self.text)
    }
}

/// Such as "orders-0, orders-1, orders-2 and 1,021 more".
pub fn name_partitions<'a>(mut partitions: impl Iterator<Item = (&'a str, i32)>) -> String {
    let shown = partitions.by_ref().take(NAMES_SHOWN);
    let names: Vec<_> = shown
        .map(|(topic, index)| format!("{topic}-{index}"))
        .collect();
    match partitions.count() {
        0 => names.join(", "),
        more => format!("{} and {} more", names.join(", "), with_commas(more as u64)),
    }
}

/// Such as "1 broker" or "3 brokers".
pub fn count(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        with_commas(number),
        if number == 1 { "" } else { "s" }
    )
}

/// Such as "4,210".
pub fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

/// Counts since the cluster was founded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub events: u64,
    /// Replicas that left an ISR.
    pub isr_shrinks: u64,
    /// Replicas that joined one.
    pub isr_expands: u64,
    pub elections_from_isr: u64,
    pub elections_from_elr: u64,
    pub elections_of_most_complete_log: u64,
    pub unclean_elections: u64,
}

/// The latest events. Cloning it is cheap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    events: Vector<Arc<Event>>,
    bytes: usize,
    totals: Totals,
}

impl History {
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Oldest first, each with its number. The cluster's first event had number 1.
    pub fn events(&self) -> impl DoubleEndedIterator<Item = (u64, &Arc<Event>)> {
        let forgotten = self.totals.events.saturating_sub(self.events.len() as u64);
        let events = self.events.iter().enumerate();
        events.map(move |(index, event)| (forgotten + index as u64 + 1, event))
    }

    pub(crate) fn extend(&mut self, events: &[Arc<Event>], totals: Totals) {
        self.bytes += events.iter().map(|event| event.size()).sum::<usize>();
        self.events.extend(events.iter().cloned());
        self.totals = totals;
        while (self.events.len() > EVENTS_MAX || (self.bytes > BYTES_MAX && self.events.len() > 1))
            && let Some(oldest) = self.events.pop_front()
        {
            self.bytes -= oldest.size();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(partitions: i32) -> Arc<Event> {
        Arc::new(Event {
            time_ms: 0,
            topics: vec![("orders".into(), (0..partitions).collect())],
            text: "it happened".into(),
            may_have_lost_data: false,
        })
    }

    fn numbers_after(count: u64, event: Arc<Event>) -> Vec<u64> {
        let mut history = History::default();
        for events in 1..=count {
            let totals = Totals {
                events,
                ..Totals::default()
            };
            history.extend(std::slice::from_ref(&event), totals);
        }
        history.events().map(|(number, _)| number).collect()
    }

    #[test]
    fn the_oldest_events_make_room_and_the_rest_keep_their_numbers() {
        assert_eq!(numbers_after(2005, event(1)), Vec::from_iter(6..=2005));
        assert_eq!(numbers_after(5, event(200_000)), [4, 5]);
        assert_eq!(numbers_after(5, event(600_000)), [5]);
    }

    #[test]
    fn an_event_stays_on_one_short_line() {
        assert_eq!(event(0).to_string(), "it happened");
        assert_eq!(event(1).to_string(), "orders-0: it happened");
        assert_eq!(
            event(1010).to_string(),
            "orders-0, orders-1, orders-2 and 1,007 more: it happened"
        );
    }
}
