//! Chooses the next steps that empty a broker or balance the cluster.
//!
//! It lives in the active controller's memory, and a new one starts from the metadata alone. Its
//! work grows with the cluster, so it runs on a compute thread. Time is passed in.

mod absence;
mod findings;
mod pace;
mod queue;
mod transfers;

use std::time::{Duration, Instant};

use highwater_metadata::Image;
use highwater_metadata::history::count;
use highwater_metadata::moves::{Balance, Move, MovesStatus, RunningMove, Usages};
use highwater_metadata::settings::keys;
use highwater_planner::missing_brokers;
use highwater_protocol::NodeId;

use crate::decide::moves::{self, Step};
use crate::decide::{Draft, orders};
use absence::Absences;
pub(crate) use findings::Findings;
use pace::{Pace, Progress};
use queue::Queue;

/// A receiver is given up when it has been down this long. A restart takes less.
const RECEIVER_PATIENCE: Duration = Duration::from_secs(60);

/// One change takes no more steps of each kind than this, so that it is soon decided.
const STEPS_MAX: usize = 500;

#[derive(Default)]
pub(crate) struct Mover {
    absences: Absences,
    queue: Queue,
    pace: Pace,
}

impl Mover {
    /// The part that is cheap, and is done even while nothing is to be moved.
    pub fn watch_brokers(&mut self, view: &Draft, now: Instant) -> Vec<Step> {
        let moves = view.image().moves();
        if !moves.is_busy() {
            (self.queue, self.pace) = Default::default();
        }
        let mut steps = self.absences.review(view, now);
        let automatic = self.pace.rate(view.setting(&keys::MOVE_RATE));
        if moves::rate_for(moves, automatic) != moves.rate() {
            steps.push(Step::Pace(automatic));
        }
        steps
    }

    /// `view` is only read. `usages` holds the recent reports.
    pub fn advance(
        &mut self,
        view: &Draft,
        usages: &Usages,
        now: Instant,
    ) -> (Vec<Step>, MovesStatus) {
        let image = view.image();
        let running = image.moves().running();
        let endings = running.filter_map(|running| self.ending(view, running, now));
        let mut steps = Vec::from_iter(endings.take(STEPS_MAX));

        let is_even = self.queue.refresh(image, usages, now);
        let starts = self
            .queue
            .next(image, usages, view.setting(&keys::MOVES_PER_BROKER));
        steps.extend(starts.into_iter().map(Step::Start));
        if let balance @ Balance::Running(_) = image.moves().balance()
            && is_even
        {
            steps.push(Step::EndBalance(balance));
        }
        steps.extend(image.moves().leaving().filter_map(|id| farewell(image, id)));

        let running = image.moves().running();
        let progress = Vec::from_iter(running.map(|it| (it, Progress::of(image, usages, it))));
        self.pace.observe(image.moves().rate(), &progress, now);
        (steps, self.status(image, &progress))
    }

    fn ending(&self, view: &Draft, running: &Move, now: Instant) -> Option<Step> {
        let (image, id) = (view.image(), running.partition);
        if image.partition(id).is_none_or(|it| !it.is_reassigning()) {
            return Some(Step::Finish(id));
        }
        let is_lost = |broker| match image.broker(broker) {
            Some(_) => self.absences.duration(broker, now) >= RECEIVER_PATIENCE,
            None => true,
        };
        let lost = Vec::from_iter(running.receivers().filter(|&it| is_lost(it)));
        if moves::narrowed(image, running, &lost).is_some() {
            return Some(Step::Narrow(id, lost));
        }
        let is_futile = !moves::is_wanted(image.moves(), running) || !lost.is_empty();
        (is_futile && moves::can_undo(view, id)).then_some(Step::Undo(id))
    }

    fn status(&self, image: &Image, progress: &[(&Move, Progress)]) -> MovesStatus {
        let mut status = image.moves().status();
        let shown = progress.iter().filter_map(|&(planned, progress)| {
            Some(RunningMove {
                topic: image.topic(planned.partition.topic)?.name.clone(),
                planned: planned.clone(),
                bytes_left: progress.left,
            })
        });
        status.running = shown.collect();
        let queued = self.queue.moves();
        status.moves_left =
            (self.queue.is_planned()).then(|| (queued.len() + progress.len()) as u64);
        let bytes = queued.iter().map(|it| it.bytes.saturating_mul(it.copies()));
        let bytes = bytes.chain(progress.iter().map(|(_, progress)| progress.left));
        status.bytes_left = bytes.fold(0, u64::saturating_add);

        if image.moves().is_balancing() {
            let missing = missing_brokers(image).into_iter();
            let waits = |id| {
                format!(
                    "The balance waits for broker {id}. {}",
                    orders::remedy(image, id)
                )
            };
            status.obstacles.extend(missing.map(waits));
        }
        status.obstacles.extend(self.queue.obstacles());
        let stalled = progress
            .iter()
            .filter(|(running, _)| is_stalled(image, running));
        if let stalled @ 1.. = stalled.count() {
            let moves = count(stalled as u64, "running move");
            (status.obstacles).push(format!("{moves} cannot complete while a broker is down."));
        }
        status
    }
}

/// What becomes of a leaving broker once it is empty. One that is gone stays so while it is
/// registered, so that a balance need not wait for it.
fn farewell(image: &Image, id: NodeId) -> Option<Step> {
    let step = match image.moves().is_decommissioning(id) {
        true => Step::Retire(id),
        false if image.broker(id).is_none() => Step::UnmarkGone(id),
        false => return None,
    };
    moves::holds_nothing(image, id).then_some(step)
}

fn is_stalled(image: &Image, running: &Move) -> bool {
    image.partition(running.partition).is_some_and(|state| {
        let has_copied = running.receivers().all(|id| state.isr.contains(&id));
        state.is_reassigning()
            && (has_copied
                || state.leader.is_none()
                || !running.receivers().all(|id| image.is_active(id)))
    })
}
