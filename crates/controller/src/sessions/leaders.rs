//! Moves leaders by what the brokers report of themselves and of one another.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use highwater_metadata::control::DesiredState;
use highwater_metadata::settings::keys;
use highwater_metadata::{BrokerState, Configs, Image};
use highwater_protocol::NodeId;

use super::Sessions;
use crate::decide::{Draft, elections, remedies};

/// A broker that has just woken from a pause gets this long to answer its peers again.
pub(super) const STEADY_MIN: Duration = Duration::from_millis(1500);

/// When leaders are balanced next, if ever.
pub(super) fn next_balance(file: &Configs, now: Instant) -> Option<Instant> {
    let interval = Duration::from_secs(keys::LEADER_BALANCE_SECONDS.get(file));
    now.checked_add(interval)
        .filter(|_| keys::AUTO_LEADER_BALANCE.get(file))
}

impl Sessions {
    /// A broker counts as cut off only if it went on reaching the controller meanwhile.
    /// One that is frozen or gone is left to its session, however long that is set.
    pub(super) fn replace_cut_off_leaders(&mut self, draft: &mut Draft, now: Instant) {
        let reports = self
            .sessions
            .values()
            .flat_map(|session| &session.unreachable);
        let is_running = |id: NodeId, since: Instant| {
            let session = self
                .sessions
                .get(&id)
                .filter(|_| draft.image().is_active(id));
            session.is_some_and(|session| {
                session.last_sign() > since && now >= session.steady_since + STEADY_MIN
            })
        };
        let cut_off: BTreeSet<_> = reports
            .filter(|&(&id, &since)| is_running(id, since))
            .map(|(&id, _)| id)
            .collect();
        if !cut_off.is_empty() {
            let reaches = |from, to| {
                self.sessions
                    .get(&from)
                    .is_some_and(|session| !session.unreachable.contains_key(&to))
            };
            let may_move = |id| self.backoff.try_move(id, now);
            remedies::replace_cut_off_leaders(draft, &cut_off, reaches, may_move);
        }
    }

    /// Takes out of `changes` the fencing of each broker whose disk hangs and that some
    /// partition cannot do without.
    pub(super) fn spare_indispensable(
        &self,
        image: &Image,
        changes: &mut Vec<(NodeId, BrokerState, &str)>,
        now: Instant,
    ) {
        let withdraws = |&id: &NodeId| self.wishes(id, DesiredState::Withdraw, now);
        let deactivated = changes.iter().filter(|(id, ..)| image.is_active(*id));
        let (withdrawing, mut leaving): (Vec<_>, Vec<_>) =
            deactivated.map(|&(id, ..)| id).partition(withdraws);
        let mut spared = Vec::new();
        for id in withdrawing {
            if remedies::is_indispensable(image, id, &leaving) {
                spared.push(id);
            } else {
                leaving.push(id);
            }
        }
        changes.retain(|(id, ..)| !spared.contains(id));
    }

    /// Takes what can be spared from the brokers whose disks hang or are full, and that stay
    /// active all the same.
    pub(super) fn relieve_brokers(&mut self, draft: &mut Draft, now: Instant) {
        let active_with = |wish| -> Vec<NodeId> {
            let ids = self.sessions.keys().copied();
            ids.filter(|&id| self.wishes(id, wish, now) && draft.image().is_active(id))
                .collect()
        };
        let (hung, well) = (
            active_with(DesiredState::Withdraw),
            active_with(DesiredState::Serve),
        );
        for broker in active_with(DesiredState::Drain) {
            if !well.is_empty() && !draft.has_elected() {
                remedies::replace_full_leader(draft, broker, &well);
            }
        }
        for broker in hung {
            if !well.is_empty() && !draft.has_elected() {
                remedies::relieve(draft, broker, &well, |id| self.backoff.try_move(id, now));
            }
        }
    }

    fn wishes(&self, id: NodeId, wish: DesiredState, now: Instant) -> bool {
        let session = self.sessions.get(&id);
        session.is_some_and(|session| session.is_live(now) && session.wish == Some(wish))
    }

    /// A preferred replica gets its partition back only if it is well and its whole ISR
    /// reaches it. A fault that cost it the partition therefore keeps it away while it lasts.
    pub fn is_fit_to_lead(&self, leader: NodeId, isr: &[NodeId], now: Instant) -> bool {
        let steady = |id: &NodeId| {
            let session = self.sessions.get(id);
            session.filter(|session| {
                session.wish.is_some() && now >= session.steady_since + STEADY_MIN
            })
        };
        let reaches =
            |id| steady(id).is_some_and(|session| !session.unreachable.contains_key(&leader));
        steady(&leader).is_some_and(|session| session.wish == Some(DesiredState::Serve))
            && isr.iter().all(reaches)
    }

    /// Gives every broker its partitions at each interval, and in between those that have recovered.
    pub(super) fn balance_leaders(&mut self, draft: &mut Draft, now: Instant) {
        let Some(balance_at) = self.balance_at else {
            return;
        };
        let sessions = &self.sessions;
        let is_serving = |id| {
            (sessions.get(&id)).is_some_and(|session| session.wish == Some(DesiredState::Serve))
        };
        let recovered = self.probation.review(draft.image(), is_serving, now);
        let is_periodic = now >= balance_at;
        if !is_periodic && recovered.is_empty() {
            return;
        }
        let has_more = elections::balance_leaders(draft, |leader, isr| {
            (is_periodic || recovered.contains(&leader)) && self.is_fit_to_lead(leader, isr, now)
        });
        if is_periodic && !has_more {
            self.balance_at = next_balance(&self.file, now);
        }
    }
}
