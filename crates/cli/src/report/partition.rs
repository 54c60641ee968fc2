//! The facts about one partition.

use std::sync::Arc;

use highwater_metadata::{PartitionState, Topic};
use highwater_protocol::{NodeId, Offset, PartitionId};
use serde::Serialize;

use super::{Scene, named, verdict};

named! {
    /// Worst first.
    Status {
        /// It has no leader, or one that does not answer and cannot be replaced.
        Offline = "offline",
        BelowMinimum = "below-minimum",
        /// A member of the ISR does not answer, or cannot write to its disk.
        Stalled = "stalled",
        UnderReplicated = "under-replicated",
        /// Fully replicated on its old brokers, and being copied to new ones.
        Moving = "moving",
        Healthy = "healthy",
    }
}

named! {
    Standing {
        Leader = "leader",
        Isr = "isr",
        Elr = "elr",
        LastKnownElr = "last-known-elr",
        Adding = "adding",
        OutOfSync = "out-of-sync",
    }
}

#[derive(Serialize)]
pub struct Partition {
    pub topic: Arc<str>,
    pub partition: i32,
    pub status: Status,
    pub leader: Option<NodeId>,
    pub min_insync_replicas: usize,
    pub accepts_acks_all: bool,
    /// The brokers that an `acks=all` write waits for, or else that the partition does.
    pub waits_for: Vec<NodeId>,
    /// Among its own brokers, in the worst order.
    pub failures_to_block_writes: usize,
    /// The number of replicas that are known to hold every committed record.
    pub lost_disks_to_lose_data: usize,
    /// Known only from a leader, since another replica's may be far behind.
    pub high_watermark: Option<Offset>,
    /// Those that are held back, and not just on their way. Known only from a leader.
    pub invisible_records: Option<u64>,
    pub invisible_because: Option<String>,
    pub replicas: Vec<Replica>,
    pub verdict: Vec<String>,
    /// The last resort, if it is damaged and no replica is known to be sound.
    pub give_up_command: Option<String>,
}

#[derive(Serialize)]
pub struct Replica {
    pub broker: NodeId,
    pub standing: Standing,
    pub is_up: bool,
    pub is_damaged: bool,
    pub end_offset: Option<Offset>,
    /// How many records the leader has beyond this one. Without a leader it is how many the
    /// longest log has, which is known only if every replica answers.
    pub lag: Option<u64>,
}

impl Partition {
    pub(super) fn new(
        scene: &Scene,
        topic: &Topic,
        id: PartitionId,
        state: &PartitionState,
    ) -> Self {
        let minimum = scene.image.min_isr(topic, state);
        let status = status(scene, state, minimum);
        let log = |broker: &NodeId| scene.logs.get(&(id, *broker));
        let led = state.leader.as_ref().and_then(log);
        let give_up =
            || scene.command("give-up", &topic.name, &format!("--partition {}", id.index));

        let mut partition = Self {
            topic: topic.name.clone(),
            partition: id.index,
            status,
            leader: state.leader,
            min_insync_replicas: minimum,
            accepts_acks_all: status > Status::Stalled,
            waits_for: waits_for(scene, state, status),
            failures_to_block_writes: failures_to_block_writes(scene, topic, state, minimum),
            lost_disks_to_lose_data: complete_replicas(state).len(),
            high_watermark: led.map(|log| log.high_watermark),
            invisible_records: led.map(|log| (log.log_end - log.high_watermark).max(0) as u64),
            invisible_because: None,
            replicas: replicas(scene, id, state),
            verdict: Vec::new(),
            give_up_command: lacks_a_sound_copy(state).then(give_up),
        };
        partition.invisible_because = verdict::why_invisible(&partition);
        partition.verdict = verdict::sentences(scene, state, &partition);
        partition
    }

    pub fn has_invisible_records(&self) -> bool {
        self.invisible_records.is_some_and(|records| records > 0)
    }

    pub fn name(&self) -> (&str, i32) {
        (&self.topic, self.partition)
    }
}

/// Replicas that are still being added do not count, as in Kafka.
pub fn is_under_replicated(state: &PartitionState) -> bool {
    let mut established = state
        .replicas
        .iter()
        .filter(|id| !state.adding.contains(id));
    established.any(|id| !state.isr.contains(id) || state.damaged.contains(id))
}

/// Those that are known to hold every committed record, undamaged.
pub(super) fn complete_replicas(state: &PartitionState) -> Vec<NodeId> {
    let eligible = state.isr.iter().chain(&state.elr).copied();
    eligible.filter(|id| !state.damaged.contains(id)).collect()
}

pub(super) fn lacks_a_sound_copy(state: &PartitionState) -> bool {
    let mut candidates = state.last_known_elr.iter();
    !state.damaged.is_empty()
        && complete_replicas(state).is_empty()
        && candidates.all(|id| state.damaged.contains(id))
}

pub(super) fn silent_leader(scene: &Scene, state: &PartitionState) -> Option<NodeId> {
    state.leader.filter(|leader| scene.silent.contains(leader))
}

pub(super) fn status(scene: &Scene, state: &PartitionState, minimum: usize) -> Status {
    let is_stuck = |id| scene.silent.contains(id) || scene.unwritable.contains(id);
    if state.leader.is_none() {
        Status::Offline
    } else if silent_leader(scene, state).is_some() {
        match scene.quorum.active {
            Some(_) => Status::Stalled,
            None => Status::Offline,
        }
    } else if state.isr.len() < minimum {
        Status::BelowMinimum
    } else if state.isr.iter().any(is_stuck) {
        Status::Stalled
    } else if is_under_replicated(state) {
        Status::UnderReplicated
    } else if state.is_reassigning() {
        Status::Moving
    } else {
        Status::Healthy
    }
}

fn waits_for(scene: &Scene, state: &PartitionState, status: Status) -> Vec<NodeId> {
    let replicas = state.replicas.iter().copied();
    match status {
        Status::Offline if state.leader.is_some() => Vec::from_iter(state.leader),
        Status::Offline if state.needs_recovery() => scene.foresight.awaited_for_recovery(state),
        Status::Offline => state.elr.clone(),
        Status::BelowMinimum => replicas.filter(|id| !state.isr.contains(id)).collect(),
        _ => state.isr.clone(),
    }
}

/// Fences one member of the ISR after another, and lets the controller's rules answer.
fn failures_to_block_writes(
    scene: &Scene,
    topic: &Topic,
    state: &PartitionState,
    minimum: usize,
) -> usize {
    if state.isr.iter().any(|id| scene.unwritable.contains(id)) {
        return 0;
    }
    let (mut state, mut gone) = (state.clone(), scene.silent.clone());
    loop {
        let failures = gone.len() - scene.silent.len();
        if scene.quorum.survives(&gone) {
            state = scene.foresight.without(&gone).settle(topic, &state).0;
        }
        if state.isr.len() < minimum || state.isr.iter().any(|id| gone.contains(id)) {
            return failures;
        }
        // One that is a controller too brings the end of the quorum nearer.
        match state
            .isr
            .iter()
            .max_by_key(|&&id| scene.quorum.has_voter(id))
        {
            Some(&next) => gone.push(next),
            None => return failures,
        }
    }
}

fn replicas(scene: &Scene, id: PartitionId, state: &PartitionState) -> Vec<Replica> {
    let own_end = |broker| Some(scene.logs.get(&(id, broker))?.log_end);
    let led = state
        .leader
        .and_then(|leader| scene.logs.get(&(id, leader)));
    // The leader's view is of one moment, and covers followers that are down.
    let seen = |broker| {
        let mut followers = led?.followers.iter();
        let found = followers.find(|(follower, _)| *follower == broker);
        found.map(|&(_, end)| end)
    };
    let end = |broker| seen(broker).or(own_end(broker));
    let all_ends: Option<Vec<_>> = state.replicas.iter().copied().map(end).collect();
    let lag = |broker| {
        let front = match led {
            // Until it has fetched, its log may end in records that the leader lacks.
            Some(_) if seen(broker).is_none() && !state.isr.contains(&broker) => return None,
            Some(log) => log.log_end,
            None => *all_ends.as_ref()?.iter().max()?,
        };
        Some((front - end(broker)?).max(0) as u64)
    };

    let replica = |broker| Replica {
        broker,
        standing: standing(state, broker),
        is_up: scene.is_up(broker),
        is_damaged: state.damaged.contains(&broker),
        end_offset: end(broker),
        lag: lag(broker),
    };
    state.replicas.iter().copied().map(replica).collect()
}

fn standing(state: &PartitionState, broker: NodeId) -> Standing {
    let lists = [
        (state.leader.as_slice(), Standing::Leader),
        (&state.isr, Standing::Isr),
        (&state.elr, Standing::Elr),
        (&state.last_known_elr, Standing::LastKnownElr),
        (&state.adding, Standing::Adding),
    ];
    let first = lists
        .into_iter()
        .find(|(members, _)| members.contains(&broker));
    first.map_or(Standing::OutOfSync, |(_, standing)| standing)
}
