//! Decides how much of a leader's log is committed, and which ISR to propose.
//!
//! Invariants:
//! - Within one leader epoch, the watermark never falls.
//! - It stands still while the committed ISR is below its minimum, so replicas in the
//!   ELR keep holding everything committed.
//! - A replica proposed for the ISR counts immediately, because the controller may elect
//!   it before we hear. One proposed for removal counts until the metadata drops it.
//! - Only metadata with a higher partition epoch ends a proposal. No reply does, since
//!   an earlier copy of the request may still be on its way.

use std::time::{Duration, Instant};

use highwater_metadata::PartitionState;
use highwater_metadata::control::IsrProposal;
use highwater_protocol::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch};

use crate::follower::{Follower, LastFetch};

/// How long the watermark waits for a follower outside the ISR that was just caught up.
/// Without this, one that is slower to reach than the others could never join under load.
const JOINING_WINDOW: Duration = Duration::from_millis(250);

/// Early eviction leaves at least this many copies, whatever the minimum ISR.
const COPIES_AFTER_EVICTION_MIN: usize = 2;

/// The facts around a decision.
#[derive(Clone, Copy)]
pub struct LeaderContext<'a> {
    pub now: Instant,
    pub log_end: Offset,
    /// How much of the leader's own log counts: what is synced under `flush.messages=1`,
    /// and otherwise all of it.
    pub durable_end: Offset,
    /// `replica.stall.time.max.ms`, unless that is 0.
    pub stall_max: Option<Duration>,
    /// `replica.lag.time.max.ms`.
    pub lag_max: Duration,
    /// The epoch of a broker that is neither fenced nor shutting down.
    pub active_epoch: &'a dyn Fn(NodeId) -> Option<BrokerEpoch>,
    /// When the leader's own disk last kept this follower waiting.
    pub kept_waiting: &'a dyn Fn(NodeId) -> Option<Instant>,
}

/// A fetch by a follower whose log is known to be a prefix of the leader's.
#[derive(Clone, Copy, Debug)]
pub struct FollowerFetch {
    pub follower: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub offset: Offset,
}

/// Why an ISR check's proposal drops whom it drops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Stall,
    Lag,
}

/// A leader's state for one leader epoch.
#[derive(Clone, Debug)]
pub struct Leadership {
    leader: NodeId,
    epoch: LeaderEpoch,
    /// The log's end when the epoch began. All that earlier leaders committed is below it.
    epoch_start: Offset,
    partition_epoch: PartitionEpoch,
    isr: Vec<NodeId>,
    min_isr: usize,
    proposal: Option<IsrProposal>,
    followers: Vec<Follower>,
    high_watermark: Offset,
}

impl Leadership {
    pub fn new(
        leader: NodeId,
        state: &PartitionState,
        min_isr: usize,
        high_watermark: Offset,
        context: LeaderContext,
    ) -> Self {
        let mut leadership = Self {
            leader,
            epoch: state.leader_epoch,
            epoch_start: context.log_end,
            partition_epoch: state.partition_epoch,
            isr: Vec::new(),
            min_isr,
            proposal: None,
            followers: Vec::with_capacity(state.replicas.len().saturating_sub(1)),
            high_watermark,
        };
        leadership.update(state, min_isr, context);
        leadership
    }

    /// Takes in later metadata of the same leader epoch.
    pub fn update(&mut self, state: &PartitionState, min_isr: usize, context: LeaderContext) {
        if state.partition_epoch > self.partition_epoch {
            self.partition_epoch = state.partition_epoch;
            self.proposal = None;
        }
        self.followers
            .retain(|follower| state.replicas.contains(&follower.id));
        let leader = self.leader;
        for &id in state.replicas.iter().filter(|&&id| id != leader) {
            let has_joined = state.isr.contains(&id) && !self.isr.contains(&id);
            match self.follower_mut(id) {
                Some(follower) if has_joined => follower.admit(context.now),
                Some(_) => {}
                None => self
                    .followers
                    .push(Follower::new(id, has_joined, context.now)),
            }
        }
        for follower in &mut self.followers {
            follower.is_withdrawn =
                state.damaged.contains(&follower.id) && !state.damaged.contains(&leader);
        }
        self.isr.clone_from(&state.isr);
        self.min_isr = min_isr;
        self.advance(context);
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Whether the watermark is at least as high as any earlier leader's can have been.
    pub fn is_watermark_current(&self) -> bool {
        self.high_watermark >= self.epoch_start
    }

    pub fn isr(&self) -> &[NodeId] {
        &self.isr
    }

    pub fn min_isr(&self) -> usize {
        self.min_isr
    }

    pub fn is_below_min_isr(&self) -> bool {
        self.isr.len() < self.min_isr
    }

    pub fn has_follower(&self, id: NodeId) -> bool {
        self.followers.iter().any(|follower| follower.id == id)
    }

    /// Each follower, and how far its log is known to go.
    pub fn follower_ends(&self) -> impl Iterator<Item = (NodeId, Option<Offset>)> {
        self.followers
            .iter()
            .map(|follower| (follower.id, follower.end()))
    }

    /// The proposal that the controller has yet to settle.
    pub fn proposal(&self) -> Option<&IsrProposal> {
        self.proposal.as_ref()
    }

    /// Call after an append that began at `previous_end`.
    pub fn record_append(&mut self, previous_end: Offset, context: LeaderContext) {
        // An idle follower does not repeat its fetch, and was caught up until just now.
        for follower in &mut self.followers {
            if follower.end() == Some(previous_end) {
                follower.credit(context.now);
            }
        }
        self.advance(context);
    }

    /// Call after more of the leader's own log has become durable.
    pub fn record_sync(&mut self, context: LeaderContext) {
        self.advance(context);
    }

    /// Returns whether the fetch led to a proposal.
    pub fn record_fetch(&mut self, fetch: FollowerFetch, context: LeaderContext) -> bool {
        let Some(follower) = self.follower_mut(fetch.follower) else {
            return false;
        };
        // A fetch from the broker's previous process can arrive late.
        if follower
            .last_fetch
            .is_some_and(|last| last.broker_epoch > fetch.broker_epoch)
        {
            return false;
        }
        follower.record_fetch(
            fetch.offset,
            fetch.broker_epoch,
            context.log_end,
            context.now,
        );
        let furthest = self
            .followers
            .iter()
            .filter_map(Follower::end)
            .fold(fetch.offset, Ord::max);
        for follower in &mut self.followers {
            follower.compare(furthest, context.now);
        }
        self.advance(context);

        let joins =
            |follower: &Follower| follower.id == fetch.follower && self.may_join(follower, context);
        self.proposal.is_none()
            && self.followers.iter().any(joins)
            && self.propose(context, |this, follower| {
                follower.id == fetch.follower || this.isr.contains(&follower.id)
            })
    }

    /// A follower that has no room for records does not join the ISR, where it would hold up
    /// the next write.
    pub fn record_room(&mut self, id: NodeId, has_room: bool) {
        if let Some(follower) = self.follower_mut(id) {
            follower.is_full = !has_room;
        }
    }

    /// Call now and then, and when brokers change state. It may lead to a
    /// proposal: to drop the followers that stall or lag, and to add those that could not join
    /// when they last fetched.
    pub fn check_isr(&mut self, context: LeaderContext) -> Option<Cause> {
        self.check_isr_with(context, |_| None)
    }

    /// As [`Self::check_isr`], for a leader that knows more of some followers, and gives each
    /// of those its `own_stall_max`.
    pub fn check_isr_with(
        &mut self,
        context: LeaderContext,
        own_stall_max: impl Fn(NodeId) -> Option<Duration>,
    ) -> Option<Cause> {
        self.advance(context);
        if self.proposal.is_some() {
            return None;
        }
        if self.evict_stalled(context, own_stall_max) {
            return Some(Cause::Stall);
        }
        let belongs = |this: &Self, follower: &Follower| {
            follower.is_caught_up(context.log_end, context.lag_max, context.now)
                && (this.isr.contains(&follower.id) || this.may_join(follower, context))
        };
        self.propose(context, belongs).then_some(Cause::Lag)
    }

    /// The longest that a member of the ISR has now stood still, if the ISR could spare one.
    pub fn longest_stall(&self, context: LeaderContext) -> Option<(Duration, NodeId)> {
        let members = (self.followers.iter()).filter(|follower| self.isr.contains(&follower.id));
        let stalls = members.filter_map(|member| {
            let stall = member.stall((context.kept_waiting)(member.id), context.now)?;
            Some((stall, member.id))
        });
        stalls
            .max()
            .filter(|_| self.isr.len() > self.copies_wanted())
    }

    /// Whether no ISR check can change anything before the next append, fetch or update.
    pub fn is_at_rest(&self, log_end: Offset) -> bool {
        self.is_at_rest_without(log_end, |_| false)
    }

    /// The same for a caller that also checks the ISR when a broker changes state. A follower
    /// that is outside the ISR cannot join while its broker `is_away`.
    pub fn is_at_rest_without(&self, log_end: Offset, is_away: impl Fn(NodeId) -> bool) -> bool {
        let is_done = |follower: &Follower| match self.isr.contains(&follower.id) {
            true => follower.end() == Some(log_end),
            false => is_away(follower.id),
        };
        self.proposal.is_none()
            && self.high_watermark == log_end
            && self.followers.iter().all(is_done)
    }

    /// The replicas that are not in the ISR.
    pub fn missing(&self) -> Vec<NodeId> {
        let followers = self.followers.iter().map(|follower| follower.id);
        followers.filter(|id| !self.isr.contains(id)).collect()
    }

    /// Proposes to drop the members that stand still, if all the others are ahead of
    /// them and enough of those remain. Otherwise dropping them would free no write.
    fn evict_stalled(
        &mut self,
        context: LeaderContext,
        own_stall_max: impl Fn(NodeId) -> Option<Duration>,
    ) -> bool {
        let Some(stall_max) = context.stall_max else {
            return false;
        };
        let is_stalled = |follower: &Follower| {
            let stall = follower.stall((context.kept_waiting)(follower.id), context.now);
            stall.is_some_and(|stall| stall >= own_stall_max(follower.id).unwrap_or(stall_max))
        };
        let members = || {
            self.followers
                .iter()
                .filter(|follower| self.isr.contains(&follower.id))
        };
        let Some(stalled_end) = members()
            .filter(|member| is_stalled(member))
            .map(Follower::end)
            .max()
        else {
            return false;
        };
        let others = || members().filter(|member| !is_stalled(member));
        if others().count() + 1 < self.copies_wanted()
            || others().any(|member| member.end() <= stalled_end)
        {
            return false;
        }
        self.propose(context, |this, follower| {
            this.isr.contains(&follower.id) && !is_stalled(follower)
        });
        for follower in &mut self.followers {
            if self.isr.contains(&follower.id) && is_stalled(follower) {
                follower.evict(context.now);
            }
        }
        true
    }

    fn copies_wanted(&self) -> usize {
        self.min_isr.max(COPIES_AFTER_EVICTION_MIN)
    }

    fn follower_mut(&mut self, id: NodeId) -> Option<&mut Follower> {
        self.followers.iter_mut().find(|follower| follower.id == id)
    }

    /// Whether the follower is outside the ISR and holds every committed record.
    fn may_join(&self, follower: &Follower, context: LeaderContext) -> bool {
        !self.isr.contains(&follower.id)
            && !follower.is_full
            && follower.end() >= Some(self.high_watermark)
            && follower.end() >= Some(self.epoch_start)
            && self.is_eligible(follower, context)
    }

    /// Proposes the ISR of the followers that belong in it, if that is a change.
    fn propose(
        &mut self,
        context: LeaderContext,
        belongs: impl Fn(&Self, &Follower) -> bool,
    ) -> bool {
        let is_settled =
            |follower: &Follower| belongs(self, follower) == self.isr.contains(&follower.id);
        if self.followers.iter().all(is_settled) {
            return false;
        }
        let members = self
            .followers
            .iter()
            .filter(|follower| belongs(self, follower));
        let members = members.map(|follower| {
            (
                follower.id,
                follower.last_fetch.map(|fetch| fetch.broker_epoch),
            )
        });
        let departures = (self.followers.iter())
            .filter(|follower| self.isr.contains(&follower.id) && !belongs(self, follower))
            .map(|follower| {
                (
                    follower.id,
                    follower.shortfall(context.log_end, context.now),
                )
            });
        self.proposal = Some(IsrProposal {
            leader_epoch: self.epoch,
            partition_epoch: self.partition_epoch,
            isr: members.chain([(self.leader, None)]).collect(),
            departures: departures.collect(),
        });
        true
    }

    fn advance(&mut self, context: LeaderContext) {
        if self.is_below_min_isr() {
            return;
        }
        let awaited = self
            .followers
            .iter()
            .filter(|follower| self.awaits(follower, context));
        let lowest = awaited
            .map(Follower::end)
            .fold(Some(context.durable_end), Ord::min);
        self.high_watermark = self.high_watermark.max(lowest.unwrap_or_default());
    }

    fn awaits(&self, follower: &Follower, context: LeaderContext) -> bool {
        let is_proposed =
            |proposal: &IsrProposal| proposal.isr.iter().any(|&(id, _)| id == follower.id);
        self.isr.contains(&follower.id)
            || self.proposal.as_ref().is_some_and(is_proposed)
            || (follower.was_caught_up(JOINING_WINDOW.min(context.lag_max), context.now)
                && self.is_eligible(follower, context))
    }

    /// Whether the process that made the last fetch is the broker's current, active one,
    /// and nothing keeps it out. An evicted follower waits only while it can be spared.
    fn is_eligible(&self, follower: &Follower, context: LeaderContext) -> bool {
        let is_current =
            |fetch: LastFetch| (context.active_epoch)(follower.id) == Some(fetch.broker_epoch);
        let must_wait =
            follower.is_serving_delay(context.now) && self.isr.len() >= self.copies_wanted();
        follower.last_fetch.is_some_and(is_current) && !follower.is_withdrawn && !must_wait
    }
}
