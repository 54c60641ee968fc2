//! The events of deletions that a broker carries out by itself: of records, groups and offsets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use highwater_protocol::{NodeId, Offset};
use serde::{Deserialize, Serialize};

use crate::history::{count, with_commas};

/// An event names this much, and counts the rest.
const TOPICS_MAX: usize = 20;
const PARTITIONS_MAX: usize = 500;
const GROUP_BYTES_MAX: usize = 700;

/// How the events that name groups begin. Each id in them stands between double quotes.
const OF_GROUPS: &str = "deleted the group";
const OF_OFFSETS: &str = "deleted offsets of the group";

/// Adds an event to the history. It is safe to repeat: an event with this text and a number above
/// `after` is taken for an earlier copy. The reply is a metadata version that shows the event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordEvent {
    pub after: u64,
    pub text: String,
    pub partitions: BTreeMap<Arc<str>, BTreeSet<i32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeletionKind {
    Records,
    Groups,
    Offsets,
}

/// One thing that a request has deleted.
#[derive(Clone, Copy)]
pub enum Deletion<'a> {
    /// Those of a partition, before an offset.
    Records(&'a str, i32, Offset),
    Group(&'a str),
    /// A group's, in a partition.
    Offset(&'a str, &'a str, i32),
}

impl Deletion<'_> {
    pub fn kind(self) -> DeletionKind {
        match self {
            Self::Records(..) => DeletionKind::Records,
            Self::Group(_) => DeletionKind::Groups,
            Self::Offset(..) => DeletionKind::Offsets,
        }
    }
}

/// Any number of deletions of one kind, to be told in one event of bounded size.
#[derive(Default)]
pub struct DeletionSummary {
    count: u64,
    unnamed: u64,
    groups: BTreeSet<String>,
    partitions: BTreeMap<Arc<str>, BTreeSet<i32>>,
    partition_count: usize,
    /// Of the last deletion of records.
    until: Offset,
}

impl DeletionSummary {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn add(&mut self, deletion: Deletion<'_>) {
        let is_named = match deletion {
            Deletion::Records(topic, index, until) => {
                self.until = until;
                self.name_partition(topic, index)
            }
            Deletion::Group(id) => self.name_group(id),
            Deletion::Offset(id, topic, index) => {
                self.name_group(id) && self.name_partition(topic, index)
            }
        };
        self.count += 1;
        self.unnamed += u64::from(!is_named);
    }

    /// An id that could not be read back from the text could not be hidden in it either.
    fn name_group(&mut self, id: &str) -> bool {
        let quoted_bytes = |id: &str| id.len() + r#""", "#.len();
        let used: usize = self.groups.iter().map(|it| quoted_bytes(it)).sum();
        let fits = used + quoted_bytes(id) <= GROUP_BYTES_MAX
            && !id.contains(|letter: char| letter == '"' || letter.is_control());
        self.groups.contains(id) || (fits && self.groups.insert(id.to_owned()))
    }

    fn name_partition(&mut self, topic: &str, index: i32) -> bool {
        let known = self.partitions.get(topic);
        if known.is_some_and(|indexes| indexes.contains(&index)) {
            return true;
        }
        let fits = self.partition_count < PARTITIONS_MAX
            && (known.is_some() || self.partitions.len() < TOPICS_MAX);
        self.partition_count += usize::from(fits);
        fits && (self.partitions.entry(topic.into()).or_default()).insert(index)
    }

    pub fn into_event(self, kind: DeletionKind, broker: NodeId, after: u64) -> RecordEvent {
        let quoted = Vec::from_iter(self.groups.iter().map(|id| format!("\"{id}\"")));
        let groups = match &quoted[..] {
            [] => " with an id that cannot be shown".to_owned(),
            [one] => format!(" {one}"),
            many => format!("s {}", many.join(", ")),
        };
        let mut text = match (kind, self.count) {
            (DeletionKind::Records, 1) => {
                format!("deleted the records before offset {}", self.until)
            }
            (DeletionKind::Records, many) => {
                format!("deleted records {} times", with_commas(many))
            }
            (DeletionKind::Groups, _) => format!("{OF_GROUPS}{groups}"),
            (DeletionKind::Offsets, _) => format!("{OF_OFFSETS}{groups}"),
        };
        // The comma or the bracket ends the broker's id, so that no text begins another's.
        text += &match self.unnamed {
            0 => format!(" (on broker {broker})"),
            more => format!(
                " (on broker {broker}, whose log names {} more)",
                count(more, "deletion")
            ),
        };
        RecordEvent {
            after,
            text,
            partitions: self.partitions,
        }
    }
}

/// An event's text with `mask` for each group that may not be seen. `None` if it names none.
pub(crate) fn hide_groups(text: &str, mask: &str, sees: impl Fn(&str) -> bool) -> Option<String> {
    let names_groups = text.starts_with(OF_GROUPS) || text.starts_with(OF_OFFSETS);
    names_groups.then(|| {
        let pieces = text.split('"').enumerate();
        let shown = pieces.map(
            |(position, piece)| match position % 2 == 1 && !sees(piece) {
                true => mask,
                false => piece,
            },
        );
        Vec::from_iter(shown).join("\"")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event_of<'a>(deletions: impl IntoIterator<Item = Deletion<'a>>) -> RecordEvent {
        let (mut summary, mut kind) = (DeletionSummary::default(), DeletionKind::Records);
        for deletion in deletions {
            summary.add(deletion);
            kind = deletion.kind();
        }
        summary.into_event(kind, NodeId(1), 0)
    }

    #[test]
    fn an_event_stays_small_and_counts_what_it_cannot_name() {
        let ids = Vec::from_iter((0..10_000).map(|number| format!("group-{number:04}")));
        let text = event_of(ids.iter().map(|id| Deletion::Group(id))).text;
        assert!(text.starts_with(r#"deleted the groups "group-0000", "group-0001", "#));
        assert!(
            text.ends_with(r#""group-0049" (on broker 1, whose log names 9,950 deletions more)"#)
        );

        let event = event_of(ids.iter().map(|id| Deletion::Records(id, 0, Offset(5))));
        assert!(event.text.starts_with("deleted records 10,000 times"));
        assert_eq!(event.partitions.len(), TOPICS_MAX);
        let event = event_of((0..10_000).map(|index| Deletion::Offset("g", "t", index)));
        assert_eq!(event.partitions["t"].len(), PARTITIONS_MAX);
    }

    #[test]
    fn no_id_can_escape_being_hidden() {
        let ids = [
            "open",
            "secret",
            "a\"secret",
            "open\nsecret",
            "secret (by open)",
        ];
        let text = event_of(ids.map(Deletion::Group)).text;
        assert_eq!(
            hide_groups(&text, "(hidden)", |id| id == "open").unwrap(),
            r#"deleted the groups "open", "(hidden)", "(hidden)" (on broker 1, whose log names 2 deletions more)"#
        );
    }
}
