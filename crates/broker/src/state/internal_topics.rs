//! The topics in which coordinators keep their state. Clients may read them, but not change them.

use highwater_metadata::OFFSETS_TOPIC;

/// A topic's name, and the words for it in messages.
pub(crate) struct InternalTopic {
    pub name: &'static str,
    /// Who writes to it.
    pub coordinator: &'static str,
    /// What its keys stand for.
    pub contents: &'static str,
    /// What those lose if a record is skipped.
    pub state: &'static str,
    /// The API that lists them.
    pub listing: &'static str,
}

impl InternalTopic {
    pub const OFFSETS: Self = Self {
        name: OFFSETS_TOPIC,
        coordinator: "group coordinator",
        contents: "groups",
        state: "offsets or members",
        listing: "ListGroups",
    };

    const ALL: &[Self] = &[Self::OFFSETS];

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|topic| topic.name == name)
    }
}
