//! What the mover shares with the connections: the brokers' reports, and how far it has come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_metadata::moves::{MovesStatus, Usage, Usages};
use highwater_protocol::NodeId;

/// Brokers report three times as often.
const REPORT_AGE_MAX: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Findings {
    reports: BTreeMap<NodeId, (Instant, Arc<Usage>)>,
    pub status: MovesStatus,
}

impl Findings {
    pub fn record(&mut self, broker: NodeId, usage: Usage, now: Instant) {
        self.reports.insert(broker, (now, Arc::new(usage)));
    }

    pub fn recent_usages(&mut self, now: Instant) -> Usages {
        self.reports.retain(|_, (at, _)| now < *at + REPORT_AGE_MAX);
        let reports = self.reports.iter();
        reports
            .map(|(id, (_, usage))| (*id, usage.clone()))
            .collect()
    }
}
