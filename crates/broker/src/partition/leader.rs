//! A partition's life as leader: its watermark, its waiting writes and its ISR.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use highwater_metadata::Image;
use highwater_metadata::control::IsrProposal;
use highwater_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset};
use highwater_replication::{Cause, LeaderContext, Leadership};
use highwater_storage::Log;
use tokio::sync::oneshot;
use tracing::info;

use super::guards::Guards;
use super::{Commit, Partition, Replica, Role};

pub(super) struct Leader {
    pub rules: Leadership,
    pub awaiting_commit: Waiters,
    /// `acks=1` writes under `flush.messages=1`.
    pub awaiting_sync: Waiters,
    /// Requests to delete records.
    pub awaiting_deletion: Waiters,
    /// Where the followers' logs start on disk, for those that have deleted anything.
    pub follower_starts: BTreeMap<NodeId, Offset>,
    /// No deletion beyond this has been acknowledged, by this leader or an earlier one. A
    /// follower joins the ISR only once its own start on disk has reached it.
    pub deleted_until: Offset,
    pub guards: Guards,
}

impl Leader {
    pub fn new(rules: Leadership, log_start: Offset) -> Self {
        Self {
            rules,
            awaiting_commit: Waiters::default(),
            awaiting_sync: Waiters::default(),
            awaiting_deletion: Waiters::default(),
            follower_starts: BTreeMap::new(),
            deleted_until: log_start,
            guards: Guards::default(),
        }
    }

    pub fn commit_of(&mut self, end: Offset) -> Commit {
        self.awaiting_commit.add(end, self.rules.high_watermark())
    }
}

/// Each waits for some mark to reach its offset. In offset order.
#[derive(Default)]
pub(super) struct Waiters(VecDeque<(Offset, oneshot::Sender<()>)>);

impl Waiters {
    pub fn add(&mut self, end: Offset, mark: Offset) -> Commit {
        if end <= mark {
            return Commit::Done;
        }
        let (sender, receiver) = oneshot::channel();
        // A retried batch waits at the offset of its first copy.
        let position = self.0.partition_point(|(earlier, _)| *earlier <= end);
        self.0.insert(position, (end, sender));
        Commit::Awaited(receiver)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn release(&mut self, mark: Offset) {
        let reached = self.0.partition_point(|(end, _)| *end <= mark);
        for (_, waiter) in self.0.drain(..reached) {
            let _ = waiter.send(());
        }
    }

    /// Forgets those that have timed out.
    fn prune(&mut self) {
        self.0.retain(|(_, waiter)| !waiter.is_closed());
        if self.0.is_empty() {
            self.0 = VecDeque::new();
        }
    }
}

impl Replica {
    /// The log and the leader's state, for a caller that believes in `epoch`.
    pub(super) fn as_leader(
        &mut self,
        epoch: Option<LeaderEpoch>,
    ) -> Result<(&mut Log, &mut Leader), ErrorCode> {
        self.check_epoch(epoch)?;
        match (&mut self.log, &mut self.role) {
            (Some(log), Role::Leader(leader)) => Ok((log, leader)),
            _ => Err(ErrorCode::NotLeaderOrFollower),
        }
    }

    pub(super) fn check_epoch(&self, epoch: Option<LeaderEpoch>) -> Result<(), ErrorCode> {
        match epoch.map(|epoch| epoch.cmp(&self.leader_epoch)) {
            Some(Ordering::Less) => Err(ErrorCode::FencedLeaderEpoch),
            Some(Ordering::Greater) => Err(ErrorCode::UnknownLeaderEpoch),
            Some(Ordering::Equal) | None => Ok(()),
        }
    }

    /// Tells everyone who waits if the rules have raised the watermark.
    pub(super) fn publish_watermark(&mut self) {
        let Role::Leader(leader) = &mut self.role else {
            return;
        };
        let watermark = leader.rules.high_watermark();
        if watermark == self.high_watermark {
            return;
        }
        self.high_watermark = watermark;
        leader.awaiting_commit.release(watermark);
        self.wake_readers();
    }
}

impl Partition {
    pub(super) fn with_leader_context<T>(
        &self,
        image: &Image,
        log: &Log,
        decide: impl FnOnce(LeaderContext) -> T,
    ) -> T {
        decide(LeaderContext {
            now: highwater_host::now(),
            log_end: log.end(),
            durable_end: self.durable_end(log),
            stall_max: self.context.stall_max,
            lag_max: self.context.lag_max,
            active_epoch: &|id| image.active_epoch(id),
            kept_waiting: &|id| self.context.slow_reads.last_for(id),
        })
    }

    /// Has its ISR checked until it is at rest. Call for whatever can end a rest.
    pub(super) fn schedule_isr_check(&self, replica: &mut Replica) {
        if !std::mem::replace(&mut replica.needs_isr_check, true) {
            self.context.signals.isr_checks.add(self.id);
        }
    }

    /// Does what time alone makes due, and frees what an idle partition should not hold.
    /// Followers may stall for `extra_stall_time` longer than the settings say.
    /// Returns the follower that has stood still for the longest, and for how long.
    pub fn check_isr(
        &self,
        image: &Image,
        extra_stall_time: Duration,
    ) -> Option<(Duration, NodeId)> {
        let (replica, mut longest_stall) = (&mut *self.replica.lock(), None);
        if let Some(log) = &mut replica.log {
            log.sweep_tail();
        }
        self.abort_orphaned_transactions(image, replica);
        if let Ok((log, leader)) = replica.as_leader(None) {
            self.check_isr_as_leader(image, log, leader, extra_stall_time);
            longest_stall =
                self.with_leader_context(image, log, |it| leader.rules.longest_stall(it));
            replica.publish_watermark();
            replica.publish_deletions(image, self.id);
        }
        replica.needs_isr_check = false;
        if !self.is_at_rest(image, replica) {
            self.schedule_isr_check(replica);
        }
        longest_stall
    }

    fn check_isr_as_leader(
        &self,
        image: &Image,
        log: &Log,
        leader: &mut Leader,
        extra_stall_time: Duration,
    ) {
        leader.awaiting_commit.prune();
        leader.awaiting_sync.prune();
        leader.awaiting_deletion.prune();
        leader.guards.expire(highwater_host::now());
        // A sync that failed without harm is asked for again.
        self.sync_if_due(log);
        leader.awaiting_sync.release(self.durable_end(log));

        let late_peers = &self.context.signals.late_peers;
        let cut_off = late_peers.sole_cut_off(leader.rules.isr());
        let cause = self.with_leader_context(image, log, |context| {
            let stall_max = context
                .stall_max
                .map(|limit| limit.saturating_add(extra_stall_time));
            let context = LeaderContext {
                stall_max,
                ..context
            };
            leader.rules.check_isr_with(context, |id| match cut_off {
                Some((follower, shorter_stall)) if follower == id => Some(shorter_stall),
                _ => Some(stall_max?.saturating_add(late_peers.extra_stall_time(id))),
            })
        });
        let Some(proposal) = leader.rules.proposal() else {
            return;
        };
        // A proposal is sent again and again until the metadata settles it.
        self.context.signals.proposals.add(self.id);
        let fault = match cause {
            None => return,
            Some(Cause::Stall) => "has stalled while another follower moved on",
            Some(Cause::Lag) => "has not caught up within replica.lag.time.max.ms",
        };
        for (broker, seen) in &proposal.departures {
            info!("{self}: asking to drop broker {broker} from the ISR, since it {fault}: {seen}");
        }
    }

    fn is_at_rest(&self, image: &Image, replica: &Replica) -> bool {
        match (&replica.log, &replica.role) {
            (Some(log), _) if log.has_tail() => false,
            (Some(log), Role::Leader(leader)) => {
                leader
                    .rules
                    .is_at_rest_without(log.end(), |id| !image.is_active(id))
                    && leader.awaiting_deletion.is_empty()
                    && leader.guards.is_empty()
                    && !replica.has_orphaned_transaction()
                    && !self.is_sync_due(log)
            }
            _ => true,
        }
    }

    pub fn is_locked(&self) -> bool {
        self.replica.is_locked()
    }

    pub fn proposal(&self) -> Option<IsrProposal> {
        self.replica
            .lock()
            .as_leader(None)
            .ok()?
            .1
            .rules
            .proposal()
            .cloned()
    }
}
