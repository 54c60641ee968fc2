//! Registers the broker and keeps its session alive. Takes no partition's lock.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::control::{DesiredState, Heartbeat, Register, Registered};
use highwater_metadata::moves::declare_release;
use highwater_metadata::recovery::declare_ahead;
use highwater_metadata::settings::keys;
use highwater_metadata::upgrade::declare_support;
use highwater_metadata::{Era, Registration};
use highwater_protocol::{BrokerEpoch, ErrorCode};
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

use super::ControllerClient;
use super::link::{CallError, Channel, DECISION_TIMEOUT};
use super::metadata::confirmed_image;
use crate::error::FatalError;
use crate::health::Health;
use crate::partition::PartitionTable;
use crate::rollback_guard::{ROLLBACK_SETTING, RollbackGuard};
use crate::state::{BrokerContext, MetadataCache};

/// How often a stopping broker asks whether it may go.
const LEAVING_INTERVAL: Duration = Duration::from_millis(10);

/// How soon a broker whose id is still taken asks again.
const DUPLICATE_INTERVAL: Duration = Duration::from_millis(200);

const HEARTBEAT_TIMEOUT_MAX: Duration = Duration::from_secs(2);

/// How often a broker that is decommissioned asks whether it may come back.
const DECOMMISSIONED_INTERVAL: Duration = Duration::from_secs(2);

/// How long the controllers may be out of reach before it is logged, and logged again.
const SILENCE_TO_WARN: Duration = Duration::from_secs(10);

pub(crate) async fn send_heartbeats(
    controller: Arc<ControllerClient>,
    partitions: Arc<PartitionTable>,
    rollback_guard: Arc<RollbackGuard>,
    health: Arc<Health>,
    mut registration: Registration,
) {
    let broker = &controller.broker;
    let mut heartbeater = Heartbeater {
        broker,
        metadata: &controller.metadata,
        partitions: &partitions,
        rollback_guard: &rollback_guard,
        health: &health,
        controller: &controller,
        channel: controller.link.channel(),
        heard_at: Instant::now(),
    };
    if let Err(error) = heartbeater.check_metadata(&mut registration).await {
        return broker.signals.fail(error);
    }
    declare_support(&mut registration.settings);
    declare_release(&mut registration.settings);
    if let Some(rollback_ms) = rollback_guard.seen.lock().rollback_ms() {
        let settings = &mut registration.settings;
        settings.insert(ROLLBACK_SETTING.to_owned(), rollback_ms.to_string());
    }
    if let Some(era) = heartbeater.era_after_doubted_logs() {
        era.ask_in(&mut registration.settings);
    }
    loop {
        match heartbeater.register(&registration).await {
            Ok(epoch) => heartbeater.beat(epoch).await,
            Err(error) => return broker.signals.fail(error),
        }
    }
}

struct Heartbeater<'a> {
    broker: &'a BrokerContext,
    metadata: &'a MetadataCache,
    partitions: &'a PartitionTable,
    rollback_guard: &'a RollbackGuard,
    health: &'a Health,
    controller: &'a ControllerClient,
    channel: Channel<'a>,
    /// When a controller last answered, or its silence was last logged.
    heard_at: Instant,
}

impl Heartbeater<'_> {
    /// Finds out whether the metadata has gone back while the broker was down.
    async fn check_metadata(&mut self, registration: &mut Registration) -> Result<(), FatalError> {
        let seen = &self.rollback_guard.seen;
        let Some(version) = seen.lock().bookmark().map(|bookmark| bookmark.version) else {
            return Ok(());
        };
        let image = loop {
            match confirmed_image(&mut self.channel).await {
                Ok(image) => break image,
                Err(CallError::Refused(refusal)) => return Err(FatalError::Refused(refusal)),
                Err(_) if self.controller.link.is_foreign() => return Err(self.foreign_directory()),
                Err(error) => self.warn_if_overdue(&error),
            }
        };
        let is_continued = seen.lock().is_continued_by(&image, self.broker.id);
        let is_newly_recovered = (image.recovery()).is_some_and(|it| version < it.resumed_at());
        // After a crash, the broker may have acted on more metadata than it remembers.
        let intact_since = self.controller.membership.intact_since();
        let me = image.broker(self.broker.id);
        let is_intact = me.is_some_and(|me| intact_since.contains(&me.registration.incarnation));
        if is_continued && (is_intact || !is_newly_recovered) {
            return Ok(());
        }

        if !is_continued {
            error!(
                "the controllers' metadata is older than what this broker has seen, as if they were restored from a copy: their version {} does not continue version {version}; replicas that it lacks or would cut are set aside, and `highwater set-aside` lists them",
                image.version()
            );
            if is_newly_recovered {
                declare_ahead(&mut registration.settings);
            }
        }
        let held: Vec<_> = self.partitions.ids();
        let now_ms = self.broker.host.wall_clock_ms();
        seen.lock().go_back(&image, self.broker.id, &held, now_ms);
        // The ISRs and ELRs of that metadata prove nothing, so the logs have to be compared.
        self.controller.membership.set_intact_since(Vec::new());
        Ok(())
    }

    /// The first era that none of the replicas in doubt has records of.
    fn era_after_doubted_logs(&self) -> Option<Era> {
        let mut doubted = self.partitions.all();
        doubted.retain(|partition| self.rollback_guard.seen.lock().is_in_doubt(partition.id));
        let eras = doubted.iter().filter_map(|partition| {
            let last = partition.latest_epochs(1).pop();
            last.map_or(Era::default(), |last| Era::of(last.epoch))
                .next()
        });
        eras.max()
    }

    async fn register(&mut self, registration: &Registration) -> Result<BrokerEpoch, FatalError> {
        let call = Register {
            registration: registration.clone(),
            cluster_id: self.broker.settings.cluster_id.clone(),
            intact_since: self.controller.membership.intact_since(),
        };
        let mut is_decommissioned = false;
        let Registered { cluster, epoch } = loop {
            match self.channel.attempt(&call, DECISION_TIMEOUT).await {
                Ok(registered) => break registered,
                Err(CallError::Refused(refusal))
                    if refusal.is(ErrorCode::DuplicateBrokerRegistration) =>
                {
                    self.warn_if_overdue(&refusal);
                    sleep(DUPLICATE_INTERVAL).await;
                }
                // The process stays, since it may be a controller too.
                Err(CallError::Refused(refusal))
                    if refusal.is(ErrorCode::BrokerIdNotRegistered) =>
                {
                    if !std::mem::replace(&mut is_decommissioned, true) {
                        warn!("{refusal}");
                    }
                    self.heard_at = Instant::now();
                    sleep(DECOMMISSIONED_INTERVAL).await;
                }
                Err(CallError::Refused(refusal)) => return Err(FatalError::Refused(refusal)),
                Err(_) if self.controller.link.is_foreign() => return Err(self.foreign_directory()),
                Err(error) => self.warn_if_overdue(&error),
            }
        };
        if !self.broker.join(cluster.founding) {
            return Err(self.foreign_directory());
        }
        for directory in self.partitions.directories.clone() {
            self.broker
                .host
                .blocking(move || directory.join(cluster.founding))
                .await?;
        }
        info!(
            "broker {} registered with cluster {} in broker epoch {epoch}",
            self.broker.id,
            cluster.id.escape_debug()
        );
        self.controller.membership.set_intact_since(Vec::new());
        self.controller.membership.epoch.send_replace(Some(epoch));
        Ok(epoch)
    }

    fn foreign_directory(&self) -> FatalError {
        let joined = self
            .partitions
            .directories
            .iter()
            .find(|directory| directory.founding().is_some());
        FatalError::ForeignDirectory(
            joined
                .unwrap_or(&self.partitions.directories[0])
                .path()
                .into(),
        )
    }

    /// Sends heartbeats until the controller no longer knows `epoch`.
    async fn beat(&mut self, epoch: BrokerEpoch) {
        let configured = self.broker.settings.get(&keys::HEARTBEAT_INTERVAL);
        let mut limit = HEARTBEAT_TIMEOUT_MAX;
        loop {
            let heartbeat = self.heartbeat(epoch);
            let interval = match self.channel.attempt(&heartbeat, limit).await {
                Ok(reply) => {
                    // A session outlasts a lost heartbeat, and a call to a frozen controller.
                    let session = Duration::from_millis(reply.session_timeout_ms);
                    limit = HEARTBEAT_TIMEOUT_MAX.min(session / 3);
                    self.heard_at = Instant::now();
                    self.controller.membership.state.lock().session_end =
                        self.heard_at.checked_add(session);
                    if reply.may_shut_down {
                        self.controller.membership.released.cancel();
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
                () = self.broker.signals.heartbeat.notified() => {}
                () = self.channel.closed() => {}
                () = sleep(if heartbeat.wish == DesiredState::ShutDown { LEAVING_INTERVAL } else { interval }) => {}
            }
        }
    }

    fn heartbeat(&self, epoch: BrokerEpoch) -> Heartbeat {
        let state = self.controller.membership.state.lock();
        let is_caught_up = state.applied_epoch == Some(epoch);
        let wish = if state.is_leaving {
            DesiredState::ShutDown
        } else if !is_caught_up {
            DesiredState::Fence
        } else if self.health.is_disk_hung() {
            let is_active = self.metadata.received.borrow().is_active(self.broker.id);
            self.health.desired_state_while_hung(is_active)
        } else if self.broker.signals.cannot_write() {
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
            broker: self.broker.id,
            epoch,
            wish,
            logs,
            damaged: self.broker.signals.damaged.borrow().clone(),
            unreachable: self.health.unreachable(),
        }
    }

    fn warn_if_overdue(&mut self, cause: &dyn std::fmt::Display) {
        if self.heard_at.elapsed() >= SILENCE_TO_WARN {
            warn!("still waiting for the controller quorum: {cause}");
            self.heard_at = Instant::now();
        }
    }
}
