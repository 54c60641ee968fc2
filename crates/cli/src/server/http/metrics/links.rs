//! The metrics of links. Each broker counts the partitions that it leads.

use highwater_metadata::link::{CopyState, LinkStatus};

use super::Metrics;

impl Metrics {
    /// Each link comes with the bytes that this broker has copied for it.
    pub(super) fn links(&mut self, links: &[(LinkStatus, u64)]) {
        if links.is_empty() {
            return;
        }
        let (mut lags, mut states, mut silences) = (Vec::new(), Vec::new(), Vec::new());
        for (link, _) in links {
            let name = || link.name.clone();
            let partitions = || link.topics.iter().flat_map(|topic| &topic.partitions);
            lags.extend(
                (link.topics.iter()).map(|it| ([name(), it.name.clone()], it.lag() as i64)),
            );
            states.extend(CopyState::ALL.map(|state| {
                let count = partitions().filter(|it| it.state == state).count();
                ([name(), state.name().to_owned()], count as i64)
            }));
            let silent_ms = partitions().filter_map(|it| it.silent_ms).max();
            silences.extend(silent_ms.map(|ms| ([name()], (ms / 1000) as i64)));
        }
        self.sums(
            "link_lag_offsets",
            "Offsets that the source had at its last answer, and the copy lacks",
            ["link", "topic"],
            lags,
        );
        self.sums(
            "link_partitions",
            "Linked partitions that this broker leads",
            ["link", "state"],
            states,
        );
        self.sums(
            "link_source_silence_seconds",
            "The longest time since the source answered for one of those partitions",
            ["link"],
            silences,
        );
        self.sums(
            "link_problems",
            "How many of topics, ACLs and groups' offsets this broker fails to follow",
            ["link"],
            (links.iter()).map(|(link, _)| ([link.name.clone()], link.problems.len() as i64)),
        );
        self.totals(
            "link_copied_bytes",
            "Bytes that this broker has appended from the source",
            ["link"],
            (links.iter()).map(|(link, bytes)| ([link.name.clone()], *bytes)),
        );
    }
}
