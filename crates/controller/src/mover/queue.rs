//! The planned moves that have yet to start, and when to plan again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_metadata::history::count;
use highwater_metadata::moves::{Balance, Move, Usages};
use highwater_metadata::{Image, ImageVersion};
use highwater_planner::{Goal, Plan, missing_brokers, plan};
use highwater_protocol::NodeId;

use crate::decide::moves::{Hindrance, hindrance};

/// How long a plan waits for an active broker to report its sizes.
const REPORT_PATIENCE: Duration = Duration::from_secs(10);

/// A plan that has come to a halt is made again this often, since disks may have emptied.
const REPLAN_INTERVAL: Duration = Duration::from_secs(10);

/// What a plan rests on. It is dropped as soon as any of this changes.
#[derive(Default, PartialEq)]
struct Basis {
    balance: Balance,
    leaving: Vec<NodeId>,
    /// Each with whether it is active.
    brokers: Vec<(NodeId, bool)>,
}

impl Basis {
    fn of(image: &Image) -> Self {
        let brokers = image.brokers();
        Self {
            balance: image.moves().balance(),
            leaving: image.moves().leaving().collect(),
            brokers: brokers
                .map(|it| (it.registration.id, it.is_active()))
                .collect(),
        }
    }
}

#[derive(Default)]
pub(super) struct Queue {
    basis: Basis,
    plan: Plan,
    made: Option<(Instant, ImageVersion)>,
    awaits_reports_since: Option<Instant>,
    /// Sizes keep changing, so a balance that went on evening them out might never end.
    has_evened_bytes: bool,
    hindered: BTreeMap<Hindrance, u64>,
}

impl Queue {
    pub fn is_planned(&self) -> bool {
        self.made.is_some()
    }

    pub fn moves(&self) -> &[Move] {
        &self.plan.moves
    }

    /// Drops the moves that are stale, and plans if that is due. Returns whether a new plan has
    /// found nothing left to do.
    pub fn refresh(&mut self, image: &Image, usages: &Usages, now: Instant) -> bool {
        let basis = Basis::of(image);
        if basis != self.basis {
            *self = Self {
                basis,
                ..Self::default()
            };
        }
        let is_current = |planned: &Move| hindrance(image, planned) != Some(Hindrance::Stale);
        self.plan.moves.retain(is_current);

        let is_still = image.moves().running().next().is_none();
        let is_used_up = self.plan.moves.is_empty();
        self.has_evened_bytes |= is_used_up && self.is_planned();
        let is_due = self.made.is_none_or(|(at, version)| {
            (is_used_up && is_still && version != image.version())
                || ((is_used_up || is_still) && now >= at + REPLAN_INTERVAL)
        });
        if !is_due || self.awaits_reports(usages, now) {
            return false;
        }

        let goal = match (image.moves().is_balancing(), self.has_evened_bytes) {
            (false, _) => Goal::Evacuate,
            (true, false) => Goal::EvenEverything,
            (true, true) => Goal::EvenCounts,
        };
        self.plan = plan(image, usages, goal);
        self.made = Some((now, image.version()));
        is_still && self.plan.moves.is_empty() && missing_brokers(image).is_empty()
    }

    fn awaits_reports(&mut self, usages: &Usages, now: Instant) -> bool {
        let mut brokers = self.basis.brokers.iter();
        brokers.any(|(id, is_active)| *is_active && !usages.contains_key(id))
            && now < *self.awaits_reports_since.get_or_insert(now) + REPORT_PATIENCE
    }

    /// The moves that can start now, so that no broker sends or receives more than `limit`. They
    /// stay in the queue until the metadata shows them.
    pub fn next(&mut self, image: &Image, limit: usize) -> Vec<Move> {
        let mut transfers = Transfers::default();
        for running in image.moves().running() {
            let is_copying =
                |&id: &NodeId| image.is_active(id) && image.is_receiving(running.partition, id);
            for receiver in running.receivers().filter(is_copying) {
                transfers.add(sender(image, running), receiver);
            }
        }

        self.hindered.clear();
        let mut starts = Vec::new();
        for planned in &self.plan.moves {
            if let Some(cause) = hindrance(image, planned) {
                *self.hindered.entry(cause).or_default() += 1;
                continue;
            }
            let from = sender(image, planned);
            if planned
                .receivers()
                .all(|to| transfers.busiest(from, to) < limit)
            {
                planned.receivers().for_each(|to| transfers.add(from, to));
                starts.push(planned.clone());
            }
        }
        starts
    }

    pub fn obstacles(&self) -> impl Iterator<Item = String> {
        let hindered = self.hindered.iter().filter_map(|(cause, partitions)| {
            let cause = match cause {
                Hindrance::Stale => return None,
                Hindrance::NoLeader => "without a leader",
                Hindrance::DamagedLeader => "while the leader's replica is damaged",
                Hindrance::OutOfSync => "until every replica is in sync",
                Hindrance::ReceiverDown => "to a broker that is down",
            };
            let partitions = count(*partitions, "partition");
            Some(format!(
                "{partitions} cannot move {cause}. See `highwater explain`."
            ))
        });
        self.plan.obstacles().chain(hindered)
    }
}

fn sender(image: &Image, planned: &Move) -> Option<NodeId> {
    image.partition(planned.partition)?.leader
}

/// How many partitions each broker sends and receives.
#[derive(Default)]
struct Transfers {
    sent: BTreeMap<Option<NodeId>, usize>,
    received: BTreeMap<NodeId, usize>,
}

impl Transfers {
    fn add(&mut self, from: Option<NodeId>, to: NodeId) {
        *self.sent.entry(from).or_default() += 1;
        *self.received.entry(to).or_default() += 1;
    }

    fn busiest(&self, from: Option<NodeId>, to: NodeId) -> usize {
        let busiest = self.sent.get(&from).max(self.received.get(&to));
        busiest.copied().unwrap_or(0)
    }
}
