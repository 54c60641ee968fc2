//! What the active controller knows about the brokers' processes, and the changes that
//! this calls for. It lives in memory only. Time is passed in.

mod backoff;
mod claims;
mod leaders;
mod observers;
mod probation;
mod pulses;
mod recovery;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_metadata::control::{DesiredState, Heartbeat, HeartbeatReply, LogReport};
use highwater_metadata::settings::keys;
use highwater_metadata::{Broker, BrokerState, Configs, Image, ImageVersion};
use highwater_protocol::{BrokerEpoch, NodeId, PartitionId};

use crate::decide::{Draft, brokers, remedies};
use backoff::Backoff;
pub(crate) use claims::{Claim, Claims};
use probation::Probation;
use pulses::{MISSED, Pulses};
use recovery::Recovery;

/// Unless a file sets it, a session lasts this many heartbeat intervals, as Kafka's does.
const HEARTBEATS_PER_SESSION: f64 = 4.5;

pub(crate) struct Sessions {
    file: Arc<Configs>,
    sessions: BTreeMap<NodeId, Session>,
    recoveries: BTreeMap<PartitionId, Recovery>,
    balance_at: Option<Instant>,
    probation: Probation,
    backoff: Backoff,
    pub claims: Claims,
}

struct Session {
    epoch: BrokerEpoch,
    timeout: Duration,
    heard_at: Instant,
    /// A probe found the process gone, and nothing has been heard since.
    is_gone: bool,
    /// It was fenced before its session ended, and has sent no heartbeat since.
    is_missed: bool,
    pulses: Pulses,
    /// Unknown until its first heartbeat to this controller.
    wish: Option<DesiredState>,
    logs: BTreeMap<PartitionId, LogReport>,
    /// The metadata version that it has received.
    received: ImageVersion,
    /// When it last asked for metadata and already had the latest.
    caught_up_at: Option<Instant>,
    /// The version that took its partitions away.
    drained_at: Option<ImageVersion>,
    /// It went on asking to drain once it knew that it was drained. One whose disk hangs
    /// asks to withdraw by then.
    is_disk_full: bool,
    /// Whether it had been told that it was drained when its last heartbeat arrived.
    knew_of_draining: bool,
    /// Its damaged replicas, and whether the metadata has yet to show that.
    damaged: Option<BTreeSet<PartitionId>>,
    has_damage_news: bool,
    /// The brokers that do not answer it, and since when the controller has known.
    unreachable: BTreeMap<NodeId, Instant>,
    /// Since when it has missed no heartbeat.
    steady_since: Instant,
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
            balance_at: leaders::next_balance(&file, now),
            file,
            sessions: BTreeMap::new(),
            recoveries: BTreeMap::new(),
            probation: Probation::default(),
            backoff: Backoff::default(),
            claims: Claims::default(),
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
                is_missed: false,
                pulses: Pulses::default(),
                wish: None,
                logs: BTreeMap::new(),
                received: ImageVersion::default(),
                caught_up_at: None,
                drained_at: None,
                is_disk_full: false,
                knew_of_draining: false,
                damaged: None,
                has_damage_news: false,
                unreachable: BTreeMap::new(),
                steady_since: now,
            }
        });
        if now > session.heard_at + 2 * keys::HEARTBEAT_INTERVAL.get(theirs) {
            session.steady_since = now;
        }
        session.end_silence(id, now);
        (session.heard_at, session.is_gone, session.is_missed) = (now, false, false);
        session
    }

    pub fn close(&mut self, id: NodeId) {
        self.sessions.remove(&id);
    }

    pub fn close_unregistered(&mut self, image: &Image) {
        self.sessions.retain(|id, _| image.broker(*id).is_some());
    }

    /// A broker that is given a replica again may still have its old, damaged one.
    pub fn review_damage(&mut self) {
        for session in self.sessions.values_mut() {
            session.has_damage_news |= session.damaged.as_ref().is_some_and(|ids| !ids.is_empty());
        }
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
        if session.wish != Some(DesiredState::ShutDown) {
            session.wish = Some(heartbeat.wish);
        }
        let knows_of_draining = session.drained_at.is_some_and(|at| session.received >= at);
        // This heartbeat may have left before the broker knew. The next one cannot have.
        let knew_of_draining = std::mem::replace(&mut session.knew_of_draining, knows_of_draining);
        session.is_disk_full =
            heartbeat.wish == DesiredState::Drain && (session.is_disk_full || knew_of_draining);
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

        let is_content = heartbeat.wish == DesiredState::Serve
            && broker.is_active()
            && session.logs.is_empty()
            && session.unreachable.is_empty()
            && !session.has_damage_news;
        let reply = HeartbeatReply {
            session_timeout_ms: session.timeout.as_millis() as u64,
            may_shut_down: heartbeat.wish == DesiredState::ShutDown && broker.is_fenced(),
        };
        Some((reply, !is_content))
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

    /// For how long no session needs a look. A pause of the controller that falls into this time
    /// goes unnoticed, so it is a small part of any session.
    pub fn rest(&self, now: Instant) -> Duration {
        let rests = self.sessions.values().map(|session| {
            let is_at_rest = session.wish == Some(DesiredState::Serve)
                && session.logs.is_empty()
                && session.unreachable.is_empty()
                && !session.pulses.are_expected(now)
                && now < session.heard_at + session.timeout / 3;
            is_at_rest.then_some(session.timeout / 4)
        });
        rests.min().flatten().unwrap_or_default()
    }

    /// Blames no broker for a time in which the controller itself was not listening.
    pub fn discount(&mut self, pause: Duration, now: Instant) {
        for session in self.sessions.values_mut() {
            if session.heard_at + pause <= now {
                session.heard_at += pause;
            }
            session.pulses.discount(pause);
        }
    }

    /// Brings the brokers' states in line with their sessions. A change begins with this,
    /// so that none of its elections picks a broker that is known to be going.
    pub fn reconcile(&mut self, draft: &mut Draft, now: Instant) {
        let image = draft.image();
        let mut changes: Vec<_> = image
            .brokers()
            .filter_map(|broker| self.change_for(image, broker, now))
            .collect();
        self.spare_indispensable(image, &mut changes, now);
        self.fence_silent(image, &mut changes, now);
        let damage = self.sessions.iter_mut().filter_map(|(&id, session)| {
            let has_news = std::mem::take(&mut session.has_damage_news);
            Some((id, session.damaged.as_ref().filter(|_| has_news)?))
        });
        brokers::change_states(draft, &changes, &damage.collect());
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
    }

    /// Holds the elections that no request and no change of a broker's state calls for.
    pub fn review_leaders(&mut self, draft: &mut Draft, now: Instant) {
        self.backoff.forget_old_moves(now);
        self.relieve_brokers(draft, now);
        if !draft.has_elected() {
            self.replace_cut_off_leaders(draft, now);
        }
        if !draft.has_elected() {
            self.balance_leaders(draft, now);
        }
        self.recover(draft, now);
    }

    /// Whether some other broker could take over from `id`.
    fn has_healthier_peer(&self, image: &Image, id: NodeId) -> bool {
        let mut others = self
            .sessions
            .iter()
            .filter(|(other, _)| **other != id && image.is_active(**other));
        others.any(|(_, session)| session.wish == Some(DesiredState::Serve))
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
            session if session.is_missed => (BrokerState::Fenced, MISSED),
            session if !session.is_live(now) => (BrokerState::Fenced, "its heartbeats stopped"),
            session => match (session.wish?, broker.state) {
                (DesiredState::Fence, _) => return None,
                (DesiredState::Serve, _) => (BrokerState::Active, "it is ready to serve"),
                // Deleting records is what heals it, and that takes a leader.
                (DesiredState::Drain, _)
                    if session.is_disk_full && remedies::is_last_resort(image, id) =>
                {
                    (
                        BrokerState::Active,
                        "it cannot write, but some partition has no other replica to lead it",
                    )
                }
                // When every disk is in trouble, a broker that stays can still serve reads.
                (DesiredState::Drain | DesiredState::Withdraw, BrokerState::Active)
                    if !self.has_healthier_peer(image, id) =>
                {
                    return None;
                }
                (DesiredState::Withdraw, _) => (BrokerState::Fenced, "its disk hangs"),
                (DesiredState::Drain, _) => (BrokerState::Draining, "it cannot write to its disk"),
                (DesiredState::ShutDown, BrokerState::Active) => {
                    (BrokerState::Draining, "it is stopping")
                }
                (DesiredState::ShutDown, _)
                    if self.all_have_received(image, session.drained_at?, now) =>
                {
                    (BrokerState::Fenced, "it has handed over and may stop")
                }
                (DesiredState::ShutDown, _) => return None,
            },
        };
        (state != broker.state).then_some((id, state, cause))
    }

    fn all_have_received(&self, image: &Image, version: ImageVersion, now: Instant) -> bool {
        let mut active = self
            .sessions
            .iter()
            .filter(|(id, session)| image.is_active(**id) && session.is_live(now));
        active.all(|(_, session)| session.received >= version)
    }
}
