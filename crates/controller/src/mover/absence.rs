//! How long brokers have been down, and which of them count as gone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_metadata::moves::Departure;
use highwater_metadata::settings::keys;
use highwater_protocol::NodeId;

use crate::decide::Draft;
use crate::decide::moves::Step;

/// Since when this controller has seen each broker not active.
#[derive(Default)]
pub(super) struct Absences(BTreeMap<NodeId, Instant>);

impl Absences {
    pub fn duration(&self, id: NodeId, now: Instant) -> Duration {
        self.0.get(&id).map_or(Duration::ZERO, |since| now - *since)
    }

    /// If half of the brokers are down, the cause is more likely a network or a site that comes
    /// back, and the rest might not hold everything. Then none is marked as gone.
    pub fn review(&mut self, view: &Draft, now: Instant) -> Vec<Step> {
        let (image, moves) = (view.image(), view.image().moves());
        let inactive = image.brokers().filter(|broker| !broker.is_active());
        let since = |id| (id, self.0.get(&id).copied().unwrap_or(now));
        self.0 = inactive.map(|it| since(it.registration.id)).collect();

        let patience = u64::try_from(view.setting(&keys::REPLACE_GONE_AFTER_MS));
        let patience = patience.ok().map(Duration::from_millis);
        let gone = moves.departures().filter(|(_, it)| **it == Departure::Gone);
        let back = gone.filter(|&(id, _)| patience.is_none() || image.is_active(id));
        let mut steps = Vec::from_iter(back.map(|(id, _)| Step::UnmarkGone(id)));

        if let Some(patience) = patience
            && view.may_move()
            && 2 * self.0.len() < image.brokers().count()
        {
            let fenced = image.brokers().filter(|broker| broker.is_fenced());
            let overdue = (fenced.map(|broker| broker.registration.id))
                .filter(|&id| moves.departure(id).is_none() && self.duration(id, now) >= patience);
            steps.extend(overdue.map(Step::MarkGone));
        }
        steps
    }
}
