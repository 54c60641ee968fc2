//! The planned moves that have yet to start, and when to plan again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_metadata::history::count;
use highwater_metadata::moves::{Balance, Move, Usages};
use highwater_metadata::{Image, ImageVersion};
use highwater_planner::{Goal, Plan, missing_brokers, plan};
use highwater_protocol::{NodeId, PartitionId};

use super::STEPS_MAX;
use super::transfers::Transfers;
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
    /// Whether the last plan found nothing to do, with no balance and no move running.
    is_at_rest: bool,
    hindered: BTreeMap<Hindrance, u64>,
    /// How often each move that copies nothing has been offered. One that is still queued after
    /// that was refused, since its leader is unfit. The least offered go first.
    offers: BTreeMap<PartitionId, u64>,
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
            (is_used_up && is_still && !self.is_at_rest && version != image.version())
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
        self.is_at_rest = is_still && goal == Goal::Evacuate && self.plan.moves.is_empty();
        is_still && self.plan.moves.is_empty() && missing_brokers(image).is_empty()
    }

    fn awaits_reports(&mut self, usages: &Usages, now: Instant) -> bool {
        let mut brokers = self.basis.brokers.iter();
        brokers.any(|(id, is_active)| *is_active && !usages.contains_key(id))
            && now < *self.awaits_reports_since.get_or_insert(now) + REPORT_PATIENCE
    }

    /// The moves that can start now, so that no broker sends or receives more than `limit`. They
    /// stay in the queue until the metadata shows them.
    pub fn next(&mut self, image: &Image, usages: &Usages, limit: usize) -> Vec<Move> {
        let mut transfers = Transfers::running(image, usages);
        self.hindered.clear();
        let (mut starts, mut reorders) = (Vec::new(), Vec::new());
        for planned in &self.plan.moves {
            let mut cause = hindrance(image, planned);
            if cause.is_none() && planned.copies() == 0 {
                let offers = self.offers.get(&planned.partition).copied().unwrap_or(0);
                reorders.push((offers, planned));
                cause = (offers > 0).then_some(Hindrance::UnfitLeader);
            } else if cause.is_none()
                && starts.len() < STEPS_MAX
                && transfers.has_turn(planned, limit)
            {
                cause = transfers.admit(planned).err();
                starts.extend(cause.is_none().then(|| planned.clone()));
            }
            if let Some(cause) = cause {
                *self.hindered.entry(cause).or_default() += 1;
            }
        }

        reorders.sort_by_key(|&(offers, _)| offers);
        for (offers, planned) in reorders.iter_mut().take(STEPS_MAX) {
            *offers += 1;
            starts.push(Move::clone(planned));
        }
        let offered = reorders.iter().map(|(offers, it)| (it.partition, *offers));
        self.offers = offered.collect();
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
                Hindrance::ReceiverSilent => "to a broker that does not report its free disk",
                Hindrance::NoRoom => "to a broker that has too little free disk",
                Hindrance::UnfitLeader => {
                    "to a leader that is unwell, or that a replica cannot reach"
                }
            };
            let partitions = count(*partitions, "partition");
            Some(format!(
                "{partitions} cannot move {cause}. See `highwater explain`."
            ))
        });
        self.plan.obstacles().chain(hindered)
    }
}
