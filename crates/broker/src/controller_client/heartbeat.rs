//! Registers the broker and keeps its session alive. Takes no partition's lock.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::control::{DesiredState, Heartbeat, LogReport, Register, Registered};
use highwater_metadata::settings::keys;
use highwater_metadata::{Era, Registration};
use highwater_protocol::{BrokerEpoch, ErrorCode, IncarnationId};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

use super::link::{CallError, Channel, DECISION_TIMEOUT};
use super::metadata::confirmed_image;
use crate::FatalError;
use crate::node::Node;
use crate::rollback_guard::{ROLLBACK_SETTING, Seen};

/// How often a stopping broker asks whether it may go.
const LEAVING_INTERVAL: Duration = Duration::from_millis(10);

/// How soon a broker whose id is still taken asks again.
const DUPLICATE_INTERVAL: Duration = Duration::from_millis(200);

const HEARTBEAT_TIMEOUT_MAX: Duration = Duration::from_secs(2);

/// How long the controllers may be out of reach before it is logged, and logged again.
const SILENCE_TO_WARN: Duration = Duration::from_secs(10);

/// A broker that keeps stopping before it can register lists no more than this many.
const INTACT_INCARNATIONS_MAX: usize = 16;

#[derive(Default)]
pub(crate) struct Membership {
    pub epoch: watch::Sender<Option<BrokerEpoch>>,
    /// Never held while the disk is used.
    pub seen: Mutex<Seen>,
    /// Keeps the notes of `seen` in order.
    pub noting: Mutex<()>,
    state: Mutex<State>,
    is_released: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    /// Earlier incarnations whose writes are all on disk, until this one has registered.
    intact_since: Vec<IncarnationId>,
    /// The registration that the local replicas have caught up with.
    applied_epoch: Option<BrokerEpoch>,
    logs: Vec<LogReport>,
    is_leaving: bool,
    /// When the session that a controller last confirmed runs out.
    session_end: Option<Instant>,
}

impl Membership {
    pub fn intact_since(&self) -> Vec<IncarnationId> {
        self.state.lock().intact_since.clone()
    }

    pub fn set_intact_since(&self, mut incarnations: Vec<IncarnationId>) {
        incarnations.truncate(INTACT_INCARNATIONS_MAX);
        self.state.lock().intact_since = incarnations;
    }

    /// Returns whether the controller should hear of it at once.
    pub fn record_applied<'a>(
        &self,
        epoch: BrokerEpoch,
        logs: impl Iterator<Item = &'a LogReport>,
    ) -> bool {
        let logs: Vec<_> = logs.cloned().collect();
        let mut state = self.state.lock();
        let is_news = state.applied_epoch != Some(epoch) || state.logs != logs;
        (state.applied_epoch, state.logs) = (Some(epoch), logs);
        is_news
    }

    /// Asks for a hand-over. The future resolves when the controller lets the broker go.
    pub fn leave(&self) -> impl Future<Output = ()> + use<> {
        self.state.lock().is_leaving = true;
        let mut is_released = self.is_released.subscribe();
        async move { drop(is_released.wait_for(|&is_released| is_released).await) }
    }

    pub fn is_in_touch(&self) -> bool {
        self.state.lock().session_end > Some(Instant::now())
    }

    pub async fn registered(&self) {
        let _ = self.epoch.subscribe().wait_for(Option::is_some).await;
    }
}

pub(crate) async fn send_heartbeats(node: Arc<Node>, mut registration: Registration) {
    let mut heartbeater = Heartbeater {
        node: &node,
        channel: node.controller.channel(),
        heard_at: Instant::now(),
    };
    if let Err(error) = heartbeater.check_metadata().await {
        return node.signals.fail(error);
    }
    if let Some(rollback_ms) = node.membership.seen.lock().rollback_ms() {
        let settings = &mut registration.settings;
        settings.insert(ROLLBACK_SETTING.to_owned(), rollback_ms.to_string());
    }
    if let Some(era) = era_after_doubted_logs(&node) {
        era.ask_in(&mut registration.settings);
    }
    loop {
        match heartbeater.register(&registration).await {
            Ok(epoch) => heartbeater.beat(epoch).await,
            Err(error) => return node.signals.fail(error),
        }
    }
}

/// The first era that none of the replicas in doubt has records of.
fn era_after_doubted_logs(node: &Node) -> Option<Era> {
    let mut doubted = node.all_partitions();
    doubted.retain(|partition| node.membership.seen.lock().is_in_doubt(partition.id));
    let eras = doubted.iter().filter_map(|partition| {
        let last = partition.latest_epochs(1).pop();
        last.map_or(Era::default(), |last| Era::of(last.epoch))
            .next()
    });
    eras.max()
}

struct Heartbeater<'a> {
    node: &'a Node,
    channel: Channel<'a>,
    /// When a controller last answered, or its silence was last logged.
    heard_at: Instant,
}

impl Heartbeater<'_> {
    /// Finds out whether the metadata has gone back while the broker was down.
    async fn check_metadata(&mut self) -> Result<(), FatalError> {
        let node = self.node;
        let seen = &node.membership.seen;
        let Some(version) = seen.lock().bookmark().map(|bookmark| bookmark.version) else {
            return Ok(());
        };
        let image = loop {
            match confirmed_image(&mut self.channel).await {
                Ok(image) => break image,
                Err(CallError::Refused(refusal)) => return Err(FatalError::Refused(refusal)),
                Err(_) if node.controller.is_foreign() => return Err(self.foreign_directory()),
                Err(error) => self.warn_if_overdue(&error),
            }
        };
        if seen.lock().is_continued_by(&image, node.id) {
            return Ok(());
        }

        error!(
            "the controllers' metadata is older than what this broker has seen, as if they were restored from a copy: their version {} does not continue version {version}; replicas that it lacks or would cut are set aside, and `highwater set-aside` lists them",
            image.version()
        );
        let held: Vec<_> = node.partitions.read().keys().copied().collect();
        let now_ms = node.host.wall_clock_ms();
        seen.lock().go_back(&image, node.id, &held, now_ms);
        // The ISRs and ELRs of that metadata prove nothing, so the logs have to be compared.
        node.membership.set_intact_since(Vec::new());
        Ok(())
    }

    async fn register(&mut self, registration: &Registration) -> Result<BrokerEpoch, FatalError> {
        let node = self.node;
        let call = Register {
            registration: registration.clone(),
            cluster_id: node.settings.cluster_id.clone(),
            intact_since: node.membership.intact_since(),
        };
        let Registered { cluster, epoch } = loop {
            match self.channel.attempt(&call, DECISION_TIMEOUT).await {
                Ok(registered) => break registered,
                Err(CallError::Refused(refusal))
                    if refusal.is(ErrorCode::DuplicateBrokerRegistration) =>
                {
                    self.warn_if_overdue(&refusal);
                    sleep(DUPLICATE_INTERVAL).await;
                }
                Err(CallError::Refused(refusal)) => return Err(FatalError::Refused(refusal)),
                Err(_) if node.controller.is_foreign() => return Err(self.foreign_directory()),
                Err(error) => self.warn_if_overdue(&error),
            }
        };
        if !node.controller.join(cluster.founding) {
            return Err(self.foreign_directory());
        }
        for directory in node.directories.clone() {
            node.host
                .blocking(move || directory.join(cluster.founding))
                .await?;
        }
        info!(
            "broker {} registered with cluster {} in broker epoch {epoch}",
            node.id,
            cluster.id.escape_debug()
        );
        node.membership.set_intact_since(Vec::new());
        node.membership.epoch.send_replace(Some(epoch));
        Ok(epoch)
    }

    fn foreign_directory(&self) -> FatalError {
        let joined = self
            .node
            .directories
            .iter()
            .find(|directory| directory.founding().is_some());
        FatalError::ForeignDirectory(joined.unwrap_or(&self.node.directories[0]).path().into())
    }

    /// Sends heartbeats until the controller no longer knows `epoch`.
    async fn beat(&mut self, epoch: BrokerEpoch) {
        let node = self.node;
        let configured = node.settings.get(&keys::HEARTBEAT_INTERVAL);
        let mut limit = HEARTBEAT_TIMEOUT_MAX;
        loop {
            let heartbeat = self.heartbeat(epoch);
            let interval = match self.channel.attempt(&heartbeat, limit).await {
                Ok(reply) => {
                    // A session outlasts a lost heartbeat, and a call to a frozen controller.
                    let session = Duration::from_millis(reply.session_timeout_ms);
                    limit = HEARTBEAT_TIMEOUT_MAX.min(session / 3);
                    self.heard_at = Instant::now();
                    node.membership.state.lock().session_end = self.heard_at.checked_add(session);
                    if reply.may_shut_down {
                        node.membership.is_released.send_replace(true);
                    }
                    configured.min(session / 3)
                }
                Err(CallError::Refused(refusal)) => return warn!("registering again: {refusal}"),
                Err(error) => {
                    self.warn_if_overdue(&error);
                    continue;
                }
            };
            tokio::select! {
                biased;
                () = node.signals.heartbeat.notified() => {}
                () = self.channel.closed() => {}
                () = sleep(if heartbeat.wish == DesiredState::ShutDown { LEAVING_INTERVAL } else { interval }) => {}
            }
        }
    }

    fn heartbeat(&self, epoch: BrokerEpoch) -> Heartbeat {
        let state = self.node.membership.state.lock();
        let is_caught_up = state.applied_epoch == Some(epoch);
        let wish = if state.is_leaving {
            DesiredState::ShutDown
        } else if !is_caught_up {
            DesiredState::Fence
        } else if self.node.health.is_disk_hung() {
            let is_active = self.node.received.borrow().is_active(self.node.id);
            self.node.health.desired_state_while_hung(is_active)
        } else if self.node.signals.cannot_write() {
            DesiredState::Drain
        } else {
            DesiredState::Serve
        };
        let logs = if is_caught_up {
            state.logs.clone()
        } else {
            Vec::new()
        };
        Heartbeat {
            broker: self.node.id,
            epoch,
            wish,
            logs,
            damaged: self.node.signals.damaged.borrow().clone(),
            unreachable: self.node.health.unreachable(),
        }
    }

    fn warn_if_overdue(&mut self, cause: &dyn std::fmt::Display) {
        if self.heard_at.elapsed() >= SILENCE_TO_WARN {
            warn!("still waiting for the controller quorum: {cause}");
            self.heard_at = Instant::now();
        }
    }
}
