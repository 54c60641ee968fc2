//! What a classic group's members are reading, which decides whose offsets may go.

use std::collections::BTreeSet;

use highwater_protocol::StrBytes;

use super::ClassicGroup;
use crate::record::embedded::{CONSUMER, subscribed_topics};

impl<W> ClassicGroup<W> {
    pub fn has_consumers(&self) -> bool {
        self.protocol_type.as_str() == CONSUMER
    }

    pub fn emptied_at_ms(&self) -> Option<i64> {
        self.emptied_at_ms.filter(|_| self.is_empty())
    }

    /// `None` if there is no telling.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<StrBytes>> {
        let mut topics = BTreeSet::new();
        for member in self.roster.iter() {
            let subscription = self
                .has_consumers()
                .then(|| member.metadata(&self.protocol))?;
            topics.extend(subscribed_topics(&subscription).ok()?);
        }
        Some(topics)
    }
}
