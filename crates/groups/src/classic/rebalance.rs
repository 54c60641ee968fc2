//! The passage from one generation to the next, and the timeouts that force it.

use std::mem;
use std::time::{Duration, Instant};

use highwater_metadata::groups::Cause;
use highwater_protocol::{ErrorCode, StrBytes};

use super::{ClassicGroup, Gathering, State};
use crate::context::{Step, duration};

/// The least time between attempts to end a join phase that could not end.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

impl<W> ClassicGroup<W> {
    /// Starts a rebalance unless one is being prepared, and moves it on if nobody is missing.
    pub(super) fn rebalance(&mut self, step: &mut Step<'_, W>) {
        match self.state {
            State::Empty => {
                let delay = step.settings.initial_rebalance_delay;
                self.gather(delay, self.roster.rebalance_timeout(), step.now);
            }
            State::PreparingRebalance { .. } => {}
            State::CompletingRebalance => {
                self.abandon_assignment(ErrorCode::RebalanceInProgress, step);
                self.await_joins(self.roster.rebalance_timeout(), step.now);
            }
            State::Stable => self.await_joins(self.roster.rebalance_timeout(), step.now),
        }
        self.complete_join_if_all_joined(step);
    }

    fn gather(&mut self, delay: Duration, allowance: Duration, now: Instant) {
        self.state = State::PreparingRebalance {
            deadline: now + delay,
            gathering: Some(Gathering {
                allowance: allowance.saturating_sub(delay),
                someone_arrived: false,
            }),
        };
    }

    pub(super) fn await_joins(&mut self, timeout: Duration, now: Instant) {
        self.unsynced.clear();
        self.sync_deadline = None;
        self.state = State::PreparingRebalance {
            deadline: now + timeout,
            gathering: None,
        };
    }

    pub(super) fn complete_join_if_all_joined(&mut self, step: &mut Step<'_, W>) {
        if matches!(
            self.state,
            State::PreparingRebalance {
                gathering: None,
                ..
            }
        ) && self.joining.len() == self.roster.len()
            && self.pending.len() == 0
        {
            self.complete_join(step);
        }
    }

    fn complete_join(&mut self, step: &mut Step<'_, W>) {
        // A static member keeps its place until its session ends, whether or not it rejoins.
        let absent = self
            .roster
            .ids(|member| member.instance_id.is_none() && !self.joining.contains_key(&member.id));
        self.drop_late(&absent, Cause::MissedJoin, step);

        if self.roster.is_empty() {
            match self.store_empty(step) {
                Ok(()) => self.become_empty(step.wall_clock_ms),
                Err(_) => self.await_joins(RETRY_INTERVAL, step.now),
            }
        } else if let Some(present) = self.joining.keys().next() {
            if !self.joining.contains_key(&self.leader) {
                self.leader = present.clone();
            }
            self.begin_generation(step);
        } else {
            self.await_joins(
                self.roster.rebalance_timeout().max(RETRY_INTERVAL),
                step.now,
            );
        }
    }

    fn drop_late(&mut self, late: &[StrBytes], cause: Cause, step: &mut Step<'_, W>) {
        let timeout = self.roster.rebalance_timeout();
        for id in late {
            step.notes.push(self.note(cause, id).after(timeout));
            self.remove(id, step);
        }
    }

    fn begin_generation(&mut self, step: &mut Step<'_, W>) {
        self.state = State::CompletingRebalance;
        self.generation = self.next_generation();
        self.protocol = self.roster.vote();
        self.roster.mark_all_established();

        self.sync_deadline = Some(step.now + self.roster.rebalance_timeout());
        for id in self.roster.ids(|_| true) {
            self.renew_session(&id, step.now);
            self.unsynced.insert(id);
        }
        for (id, waiter) in mem::take(&mut self.joining) {
            let response = self.joined(&id, waiter.version);
            waiter.answer(response, step);
        }
    }

    pub(super) fn become_empty(&mut self, wall_clock_ms: i64) {
        self.emptied_at_ms = Some(wall_clock_ms);
        self.state = State::Empty;
        self.generation = self.next_generation();
        self.protocol = StrBytes::new();
        self.sync_deadline = None;
    }

    pub(super) fn next_generation(&self) -> i32 {
        self.generation.wrapping_add(1)
    }

    fn phase_deadline(&self) -> Option<Instant> {
        match self.state {
            State::PreparingRebalance { deadline, .. } => Some(deadline),
            _ => self.sync_deadline,
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.phase_deadline(),
            self.sessions.next(),
            self.pending.next(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Acts on the earliest deadline, which the caller has found to be due.
    pub fn expire_next(&mut self, step: &mut Step<'_, W>) {
        let Some(deadline) = self.next_deadline() else {
            return;
        };
        if self.pending.pop_due(deadline).is_some() {
            self.complete_join_if_all_joined(step);
        } else if let Some(id) = self.sessions.pop_due(deadline) {
            self.expire_session(&id, step);
        } else {
            self.expire_phase(step);
        }
    }

    fn expire_session(&mut self, id: &StrBytes, step: &mut Step<'_, W>) {
        // A member that waits for us is not silent. Our answer starts its session again.
        let is_waiting = self.joining.contains_key(id) || self.syncing.contains_key(id);
        if !is_waiting || self.roster.get(id).is_some_and(|member| member.is_new) {
            let note = self.note(Cause::SessionExpired, id);
            let session = self.roster.get(id).map(|it| it.terms.session_timeout_ms);
            step.notes.push(note.after(duration(session.unwrap_or(0))));
            self.remove(id, step);
            self.rebalance(step);
        }
    }

    fn expire_phase(&mut self, step: &mut Step<'_, W>) {
        match self.state {
            State::PreparingRebalance {
                gathering: Some(gathering),
                ..
            } if gathering.someone_arrived && !gathering.allowance.is_zero() => {
                let delay = step
                    .settings
                    .initial_rebalance_delay
                    .min(gathering.allowance);
                self.gather(delay, gathering.allowance, step.now);
            }
            State::PreparingRebalance { .. } => self.complete_join(step),
            State::Empty | State::CompletingRebalance | State::Stable => {
                self.sync_deadline = None;
                let late = Vec::from_iter(mem::take(&mut self.unsynced));
                self.drop_late(&late, Cause::MissedSync, step);
                if !late.is_empty() {
                    self.rebalance(step);
                }
            }
        }
    }
}
