//! What the active controller knows about the brokers' processes, and the changes that
//! this calls for. It lives in memory only. Time is passed in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_metadata::control::{Heartbeat, HeartbeatReply, LogReport, Wish};
use highwater_metadata::settings::keys;
use highwater_metadata::{Broker, BrokerState, Configs, Image, Version};
use highwater_protocol::{BrokerEpoch, NodeId, PartitionId};

use crate::decide::recovery::{self, Logs};
use crate::decide::{Draft, brokers, elections};

/// Unless a file sets it, a session lasts this many heartbeat intervals, as Kafka's does.
const HEARTBEATS_PER_SESSION: f64 = 4.5;

/// How long a recovery that could go ahead waits for the remaining replicas.
const RECOVERY_GRACE: Duration = Duration::from_secs(5);

/// A broker that has just woken from a pause gets this long to answer its peers again.
const STEADY_MIN: Duration = Duration::from_millis(1500);

pub(crate) struct Sessions {
    file: Arc<Configs>,
    sessions: BTreeMap<NodeId, Session>,
    recoveries: BTreeMap<PartitionId, Recovery>,
}

struct Session {
    epoch: BrokerEpoch,
    timeout: Duration,
    heard_at: Instant,
    /// A probe found the process gone, and nothing has been heard since.
    is_gone: bool,
    /// Unknown until its first heartbeat to this controller.
    wish: Option<Wish>,
    logs: BTreeMap<PartitionId, LogReport>,
    /// The metadata version that it has received.
    received: Version,
    /// The version that took its partitions away.
    drained_at: Option<Version>,
    /// Its damaged replicas, and whether the metadata has yet to show that.
    damaged: Option<BTreeSet<PartitionId>>,
    has_damage_news: bool,
    /// The brokers that do not answer it, and since when the controller has known.
    unreachable: BTreeMap<NodeId, Instant>,
    /// Since when it has missed no heartbeat.
    steady_since: Instant,
}

#[derive(PartialEq)]
enum Recovery {
    Awaiting(Vec<NodeId>),
    PossibleSince(Instant),
}

impl Session {
    fn is_live(&self, now: Instant) -> bool {
        !self.is_gone && now < self.heard_at + self.timeout
    }
}

impl Sessions {
    /// Every broker that is not fenced gets a whole session to find this controller.
    pub fn new(image: &Image, file: Arc<Configs>, now: Instant) -> Self {
        let mut sessions = Self {
            file,
            sessions: BTreeMap::new(),
            recoveries: BTreeMap::new(),
        };
        for broker in image.brokers().filter(|broker| !broker.is_fenced()) {
            sessions.renew(broker, now);
        }
        sessions
    }

    /// Notes a sign of life from the broker's registered process.
    pub fn open(&mut self, broker: &Broker, now: Instant) {
        self.renew(broker, now);
    }

    fn renew(&mut self, broker: &Broker, now: Instant) -> &mut Session {
        let (id, theirs) = (broker.registration.id, &broker.registration.settings);
        if self
            .sessions
            .get(&id)
            .is_some_and(|session| session.epoch != broker.epoch)
        {
            self.sessions.remove(&id);
        }
        let session = self.sessions.entry(id).or_insert_with(|| {
            let configured = keys::SESSION_TIMEOUT
                .find(&self.file)
                .or(keys::SESSION_TIMEOUT.find(theirs));
            Session {
                epoch: broker.epoch,
                timeout: configured.unwrap_or(
                    keys::HEARTBEAT_INTERVAL
                        .get(theirs)
                        .mul_f64(HEARTBEATS_PER_SESSION),
                ),
                heard_at: now,
                is_gone: false,
                wish: None,
                logs: BTreeMap::new(),
                received: Version::default(),
                drained_at: None,
                damaged: None,
                has_damage_news: false,
                unreachable: BTreeMap::new(),
                steady_since: now,
            }
        });
        if now > session.heard_at + 2 * keys::HEARTBEAT_INTERVAL.get(theirs) {
            session.steady_since = now;
        }
        (session.heard_at, session.is_gone) = (now, false);
        session
    }

    pub fn is_live(&self, id: NodeId, now: Instant) -> bool {
        self.sessions
            .get(&id)
            .is_some_and(|session| session.is_live(now))
    }

    /// Returns `None` if the sender is not the broker's latest process, and otherwise
    /// also whether the heartbeat may call for a change.
    pub fn heartbeat(
        &mut self,
        image: &Image,
        heartbeat: Heartbeat,
        now: Instant,
    ) -> Option<(HeartbeatReply, bool)> {
        let broker = image
            .broker(heartbeat.broker)
            .filter(|broker| broker.epoch == heartbeat.epoch)?;
        // A registration that is being committed has already replaced the session.
        if self
            .sessions
            .get(&heartbeat.broker)
            .is_some_and(|session| session.epoch > heartbeat.epoch)
        {
            return None;
        }
        let session = self.renew(broker, now);
        // A process never takes back its wish to stop, but an older heartbeat can be late.
        if session.wish != Some(Wish::ShutDown) {
            session.wish = Some(heartbeat.wish);
        }
        session.logs = heartbeat
            .logs
            .into_iter()
            .map(|log| (log.partition, log))
            .collect();

        session.has_damage_news |= session.damaged.as_ref() != Some(&heartbeat.damaged);
        session.damaged = Some(heartbeat.damaged);
        let since = |id| session.unreachable.get(&id).copied().unwrap_or(now);
        session.unreachable = heartbeat
            .unreachable
            .into_iter()
            .map(|id| (id, since(id)))
            .collect();

        let is_content = heartbeat.wish == Wish::Serve
            && broker.is_active()
            && session.logs.is_empty()
            && !session.has_damage_news;
        let reply = HeartbeatReply {
            session_timeout_ms: session.timeout.as_millis() as u64,
            may_shut_down: heartbeat.wish == Wish::ShutDown && broker.is_fenced(),
        };
        Some((reply, !is_content))
    }

    pub fn record_received(&mut self, id: NodeId, version: Version) {
        if let Some(session) = self.sessions.get_mut(&id) {
            session.received = version;
        }
    }

    /// Whether the process has been heard from after `time`.
    pub fn is_heard_since(&self, id: NodeId, time: Instant) -> bool {
        self.sessions
            .get(&id)
            .is_some_and(|session| session.heard_at > time)
    }

    /// Ends the session of a process that a probe, begun at `probed_at`, did not find.
    pub fn record_gone(&mut self, id: NodeId, epoch: BrokerEpoch, probed_at: Instant) {
        if let Some(session) = self
            .sessions
            .get_mut(&id)
            .filter(|session| session.epoch == epoch)
        {
            session.is_gone |= session.heard_at <= probed_at;
        }
    }

    /// Blames no broker for a time in which the controller itself was not listening.
    pub fn discount(&mut self, pause: Duration, now: Instant) {
        for session in self.sessions.values_mut() {
            if session.heard_at + pause <= now {
                session.heard_at += pause;
            }
        }
    }

    /// Brings the brokers' states in line with their sessions, and recovers what it can.
    pub fn reconcile(&mut self, draft: &mut Draft, now: Instant) {
        // Damage comes first, so that a returning broker is not elected in spite of it.
        for (&id, session) in &mut self.sessions {
            if let (true, Some(damaged)) = (
                std::mem::take(&mut session.has_damage_news),
                &session.damaged,
            ) {
                brokers::record_damage(draft, id, damaged);
            }
        }
        let image = draft.image();
        let changes: Vec<_> = image
            .brokers()
            .filter_map(|broker| self.change_for(image, broker, now))
            .collect();
        brokers::change_states(draft, &changes);
        for (id, session) in &mut self.sessions {
            let is_draining = draft
                .image()
                .broker(*id)
                .is_some_and(|broker| broker.state == BrokerState::Draining);
            let is_changed = changes.iter().any(|(changed, ..)| changed == id);
            let version = draft.image().version();
            let drained_at =
                session
                    .drained_at
                    .unwrap_or(if is_changed { version.next() } else { version });
            session.drained_at = is_draining.then_some(drained_at);
        }
        self.replace_cut_off_leaders(draft, now);
        self.recover(draft, now);
    }

    /// A broker counts as cut off only if it went on reaching the controller meanwhile.
    /// One that is frozen or gone is left to its session, however long that is set.
    fn replace_cut_off_leaders(&self, draft: &mut Draft, now: Instant) {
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
                session.heard_at > since && now >= session.steady_since + STEADY_MIN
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
            elections::replace_cut_off_leaders(draft, |id| cut_off.contains(&id), reaches);
        }
    }

    /// What the active replicas of a leaderless partition have said that they hold.
    pub fn logs(&self, image: &Image, id: PartitionId) -> Logs<'_> {
        let Some(state) = image.partition(id) else {
            return Logs::new();
        };
        let answer = |replica: &NodeId| {
            let session = self
                .sessions
                .get(replica)
                .filter(|session| image.active_epoch(*replica) == Some(session.epoch))?;
            let log = session
                .logs
                .get(&id)
                .filter(|log| log.leader_epoch == state.leader_epoch)?;
            // An epoch from the future is a flipped bit, which the batch checksum misses.
            let real = log
                .epochs
                .partition_point(|stretch| stretch.epoch < state.leader_epoch);
            Some((*replica, &log.epochs[..real]))
        };
        state.replicas.iter().filter_map(answer).collect()
    }

    /// Whether some other broker could take over from `id`.
    fn has_healthier_peer(&self, image: &Image, id: NodeId) -> bool {
        let mut others = self
            .sessions
            .iter()
            .filter(|(other, _)| **other != id && image.is_active(**other));
        others.any(|(_, session)| session.wish == Some(Wish::Serve))
    }

    fn change_for(
        &self,
        image: &Image,
        broker: &Broker,
        now: Instant,
    ) -> Option<(NodeId, BrokerState, &'static str)> {
        let id = broker.registration.id;
        let (state, cause) = match self.sessions.get(&id)? {
            session if session.is_gone => (BrokerState::Fenced, "its process is gone"),
            session if !session.is_live(now) => (BrokerState::Fenced, "its heartbeats stopped"),
            session => match (session.wish?, broker.state) {
                (Wish::Fence, _) => return None,
                (Wish::Serve, _) => (BrokerState::Active, "it is ready to serve"),
                // When every disk is in trouble, a broker that stays can still serve reads.
                (Wish::Drain | Wish::Withdraw, BrokerState::Active)
                    if !self.has_healthier_peer(image, id) =>
                {
                    return None;
                }
                (Wish::Withdraw, _) => (BrokerState::Fenced, "its disk hangs"),
                (Wish::Drain, _) => (BrokerState::Draining, "it cannot write to its disk"),
                (Wish::ShutDown, BrokerState::Active) => (BrokerState::Draining, "it is stopping"),
                (Wish::ShutDown, _) if self.all_have_received(image, session.drained_at?, now) => {
                    (BrokerState::Fenced, "it has handed over and may stop")
                }
                (Wish::ShutDown, _) => return None,
            },
        };
        (state != broker.state).then_some((id, state, cause))
    }

    fn all_have_received(&self, image: &Image, version: Version, now: Instant) -> bool {
        let mut active = self
            .sessions
            .iter()
            .filter(|(id, session)| image.is_active(**id) && session.is_live(now));
        active.all(|(_, session)| session.received >= version)
    }

    fn recover(&mut self, draft: &mut Draft, now: Instant) {
        let reported: BTreeSet<_> = self
            .sessions
            .values()
            .flat_map(|session| session.logs.keys().copied())
            .collect();
        let mut earlier = std::mem::take(&mut self.recoveries);
        let mut ongoing = BTreeMap::new();
        for id in reported {
            let image = draft.image();
            let Some(state) = image
                .partition(id)
                .filter(|state| state.needs_recovery())
                .cloned()
            else {
                continue;
            };
            let logs = self.logs(image, id);

            let awaited = recovery::awaited(&state, &logs);
            let recovery = match earlier.remove(&id) {
                before if !awaited.is_empty() => {
                    let recovery = Recovery::Awaiting(awaited.clone());
                    if before.as_ref() != Some(&recovery) {
                        let name = image.topic(id.topic).map_or("", |topic| &topic.name);
                        draft.note(format!("{name}-{}: no replica is known to be complete; waiting for brokers {awaited:?} to compare logs", id.index));
                    }
                    recovery
                }
                Some(Recovery::PossibleSince(since)) => Recovery::PossibleSince(since),
                _ => Recovery::PossibleSince(now),
            };
            match recovery {
                Recovery::PossibleSince(since)
                    if logs.len() == state.replicas.len() || now >= since + RECOVERY_GRACE =>
                {
                    recovery::elect(draft, id, &logs);
                }
                _ => drop(ongoing.insert(id, recovery)),
            }
        }
        self.recoveries = ongoing;
    }
}
