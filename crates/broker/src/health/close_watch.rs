//! Watches a broker closely while records pass between it and this one.
//!
//! No answer is weak evidence, since load can cause it. It only goes to the controller, which
//! weighs it with its own. No answer and no new connection either is strong, since a busy
//! broker's kernel still accepts connections. That cuts the timeouts short.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use highwater_host::now;
use highwater_metadata::liveness::{Delays, OUTAGE, PULSE_INTERVAL, may_cut_short};
use highwater_metadata::settings::{Key, Settings, keys};
use highwater_protocol::NodeId;
use highwater_rpc::{Connection, RpcError};
use tokio::time::sleep;
use tracing::warn;

use super::peers::PeerWatchdog;

/// A silence is counted in these steps, so that a pause of this process adds only one.
const STEP: Duration = Duration::from_millis(50);

/// The limits in a calm cluster. The more a verdict moves, the longer it takes.
const SILENCE_MIN: Duration = Duration::from_millis(300);
const STALL_MIN: Duration = Duration::from_millis(200);
const ISOLATION_MIN: Duration = Duration::from_millis(600);

/// One fetch can take this many round trips, as TCP slows down when delays vary.
const ROUND_TRIPS_PER_FETCH: u32 = 100;
const CALM_DELAY_MAX: Duration = Duration::from_millis(20);
const EXTRA_STALL_TIME_MAX: Duration = Duration::from_secs(15);

/// How long a probe may go unanswered before each verdict. Absent where the settings forbid it.
struct Limits {
    silence: Duration,
    stall: Option<Duration>,
    isolation: Option<Duration>,
    /// Before the first attempt to connect.
    connect: Duration,
    /// What the link's delays add to `stall_max`, for a follower that still answers.
    extra_stall_time: Duration,
    stall_max: Duration,
}

/// What a peer's silence has shown so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Verdict {
    is_late: bool,
    pub is_silent: bool,
    /// As a follower, it may stand still only this long.
    shorter_stall: Option<Duration>,
    extra_stall_time: Duration,
    pub is_unreachable: bool,
}

impl Limits {
    fn new(delays: &Delays, settings: &Settings) -> Self {
        let limit = |key: &Key<Duration>, floor| {
            let timeout = settings.get(key);
            let limit = delays.limit(floor, timeout);
            (may_cut_short(key, timeout) && limit < timeout).then_some(limit)
        };
        Self {
            silence: delays.limit(SILENCE_MIN, OUTAGE),
            stall: limit(&keys::REPLICA_STALL_MAX, STALL_MIN),
            isolation: limit(&keys::LEADER_ISOLATION_MAX, ISOLATION_MIN),
            connect: delays.limit(STALL_MIN, OUTAGE) / 4,
            extra_stall_time: (ROUND_TRIPS_PER_FETCH
                * delays.worst().saturating_sub(CALM_DELAY_MAX))
            .min(EXTRA_STALL_TIME_MAX),
            stall_max: settings.get(&keys::REPLICA_STALL_MAX),
        }
    }

    fn judge(&self, silence: Duration, has_reacted: bool) -> Verdict {
        let is_passed = |&limit: &Duration| !has_reacted && silence >= limit;
        let is_silent = silence >= self.silence;
        let has_stopped = silence >= self.stall_max && (is_silent || !has_reacted);
        Verdict {
            is_late: !silence.is_zero(),
            is_silent,
            extra_stall_time: match has_stopped {
                true => Duration::ZERO,
                false => self.extra_stall_time,
            },
            // It may have had nothing to fetch when the silence began.
            shorter_stall: self.stall.filter(is_passed).map(|limit| limit / 2),
            is_unreachable: self.isolation.filter(is_passed).is_some(),
        }
    }
}

/// Whether the settings leave any timeout that close watching could cut short.
fn is_of_use(settings: &Settings) -> bool {
    let timeouts = [
        &keys::SESSION_TIMEOUT,
        &keys::REPLICA_STALL_MAX,
        &keys::LEADER_ISOLATION_MAX,
        &keys::DISK_STALL_MAX,
    ];
    (timeouts.into_iter()).any(|key| may_cut_short(key, settings.get(key)))
}

/// The verdict on one peer, which is withdrawn when this is dropped.
struct Witness<'a>(&'a PeerWatchdog, NodeId);

impl Witness<'_> {
    fn testify(&self, verdict: Option<Verdict>) {
        let (&Self(watchdog, peer), mut before) = (self, None);
        watchdog.health.verdicts.send_if_modified(|verdicts| {
            before = match verdict {
                Some(verdict) => verdicts.insert(peer, verdict),
                None => verdicts.remove(&peer),
            };
            before != verdict
        });

        let (before, verdict) = (before.unwrap_or_default(), verdict.unwrap_or_default());
        let signals = &watchdog.broker.signals;
        (signals.late_peers).set_extra_stall_time(peer, verdict.extra_stall_time);
        match verdict.is_late {
            true => signals.late_peers.insert(peer, verdict.shorter_stall),
            false => signals.late_peers.remove(peer),
        }
        if before.is_unreachable != verdict.is_unreachable {
            if verdict.is_unreachable {
                warn!("broker {peer} has stopped answering, and accepts no connection");
            }
            signals.heartbeat.notify_one();
        }
    }
}

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        self.testify(None);
    }
}

impl PeerWatchdog {
    pub(super) async fn watch_closely(self: Arc<Self>, peer: NodeId) {
        if !is_of_use(&self.broker.settings) {
            return;
        }
        let (witness, exchanges) = (Witness(&self, peer), &self.broker.signals.exchanges);
        let (mut connection, mut delays) = (None, Delays::default());
        loop {
            exchanges.until_under_way(peer).await;
            let (mut due, mut slow_until) = (now(), now() + OUTAGE);
            while exchanges.is_under_way(peer) {
                let Some(open) = connection.take() else {
                    // A handshake and a login say nothing of how soon an answer is due.
                    witness.testify(None);
                    connection = self.peers.connect(peer, OUTAGE).await.ok();
                    if connection.is_none() {
                        sleep(OUTAGE).await;
                    }
                    due = now();
                    continue;
                };
                let limits = Limits::new(&delays, &self.broker.settings);
                connection = self.probe(&witness, open, limits).await;
                if connection.is_some() {
                    // This includes the time by which this process itself was late.
                    let delay = now().saturating_duration_since(due);
                    delays.record(delay, PULSE_INTERVAL + delay.min(PULSE_INTERVAL));
                    if delay > CALM_DELAY_MAX {
                        slow_until = now() + OUTAGE;
                    }
                    let mut limits = Limits::new(&delays, &self.broker.settings);
                    // One late answer in a minute is no slow link.
                    if now() >= slow_until {
                        limits.extra_stall_time = Duration::ZERO;
                    }
                    witness.testify(Some(limits.judge(Duration::ZERO, true)));
                }
                due = now() + PULSE_INTERVAL;
                sleep(PULSE_INTERVAL).await;
            }
            witness.testify(None);
        }
    }

    /// Asks once, and passes verdicts until the answer comes or the ordinary timeouts take over.
    async fn probe(
        self: &Arc<Self>,
        witness: &Witness<'_>,
        connection: Connection,
        limits: Limits,
    ) -> Option<Connection> {
        let peer = witness.1;
        let mut asking = pin!(self.ask_until_answered(peer, connection));
        let (mut silence, mut has_reacted) = (Duration::ZERO, false);
        let (mut connecting, mut connect_after) = (FuturesUnordered::new(), limits.connect);
        while silence < OUTAGE {
            tokio::select! {
                biased;
                answer = &mut asking => return answer,
                // A failure counts too, since it may be this broker's own.
                Some(_) = connecting.next() => has_reacted = true,
                () = sleep(STEP) => silence += STEP,
            }
            witness.testify(Some(limits.judge(silence, has_reacted)));
            // Two attempts precede any verdict, so one lost packet decides nothing.
            if !has_reacted && silence >= connect_after {
                connect_after *= 2;
                connecting.push(self.clone().try_connect(peer, 2 * OUTAGE));
            }
        }
        None
    }

    /// Gives up on a peer that is there and turns us away.
    async fn ask_until_answered(&self, peer: NodeId, connection: Connection) -> Option<Connection> {
        let mut connection = Some(connection);
        loop {
            match self.ask(peer, connection.take(), OUTAGE).await {
                Ok(connection) => return Some(connection),
                Err(error) if error.is_rejection() || matches!(error, RpcError::Closed) => {
                    return None;
                }
                Err(_) => sleep(PULSE_INTERVAL).await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALM: Limits = Limits {
        silence: SILENCE_MIN,
        stall: Some(STALL_MIN),
        isolation: Some(ISOLATION_MIN),
        connect: STEP,
        extra_stall_time: Duration::ZERO,
        stall_max: Duration::from_secs(1),
    };

    #[test]
    fn a_peer_that_accepts_connections_is_only_ever_silent() {
        let only_silent = Verdict {
            is_late: true,
            is_silent: true,
            ..Verdict::default()
        };
        assert_eq!(CALM.judge(OUTAGE, true), only_silent);
    }

    #[test]
    fn a_peer_that_accepts_none_loses_its_isrs_before_its_partitions() {
        assert_eq!(CALM.judge(STALL_MIN - STEP, false).shorter_stall, None);
        let early = CALM.judge(STALL_MIN, false);
        assert!(early.shorter_stall.is_some() && !early.is_unreachable);
        assert!(CALM.judge(ISOLATION_MIN, false).is_unreachable);
    }
}
