//! One node's process: the product's roles, run as `highwater server` runs them.

use std::sync::{Arc, Weak};

use highwater_broker::Broker;
use highwater_controller::Controller;
use highwater_host::Host;
use highwater_metadata::settings::Settings;
use highwater_metadata::{Configs, Image, ImageVersion};
use highwater_protocol::{Hello, NodeId};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::security::NODE_USER;
use super::{Cluster, PATIENCE};
use crate::world::{Failure, Machine};

pub(super) struct Node {
    pub machine: Machine,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    pub configs: Configs,
    pub stop: Option<oneshot::Sender<()>>,
    pub may_exit: bool,
    /// Its controller must not found a cluster.
    pub has_cluster: bool,
    /// Its controller's metadata is not taken for the cluster's.
    pub is_astray: bool,
    /// Why the latest process gave up, if it did.
    pub exit: Option<String>,
    controller: Weak<Controller>,
    /// The last metadata that was seen of `controller`.
    seen: ImageVersion,
}

impl Node {
    pub fn new(machine: Machine, configs: Configs) -> Self {
        let state = Mutex::new(State {
            configs,
            ..State::default()
        });
        Self { machine, state }
    }

    /// The metadata of the node's controller, if it has changed since the last call.
    pub fn new_image(&self) -> Option<Arc<Image>> {
        let mut state = self.state.lock();
        let image = state
            .controller
            .upgrade()
            .filter(|_| !state.is_astray)?
            .image();
        (std::mem::replace(&mut state.seen, image.version()) != image.version()).then_some(image)
    }
}

#[derive(Default)]
struct Roles {
    controller: Option<Arc<Controller>>,
    broker: Option<Broker>,
}

impl Cluster {
    /// Starts the node's process, which must not be running. It does not wait.
    pub fn start(&self, id: NodeId) {
        let (stop, mut stopped) = oneshot::channel();
        let configs = {
            let mut state = self.node(id).state.lock();
            (state.stop, state.exit) = (Some(stop), None);
            state.configs.clone()
        };
        let settings = Settings::from_configs(configs).expect("the settings are valid");
        let process = self.checker().boots(id);
        let (cluster, host) = (self.clone(), self.machine(id).boot());
        let main = host.clone().spawn(async move {
            let (mut roles, mut restarts) = (Roles::default(), false);
            let outcome = match cluster
                .start_roles(&mut roles, &host, settings, process)
                .await
            {
                Err(error) => Err(error),
                Ok(()) => tokio::select! {
                    biased;
                    error = roles.failed() => {
                        restarts = error.is_none();
                        error.map_or(Ok(()), Err)
                    }
                    Ok(()) = &mut stopped => Ok(()),
                },
            };
            let outcome = outcome.and(roles.shut_down().await);
            let goes_on = outcome.is_ok() && cluster.machine(id).is_running();
            let restarts = restarts && goes_on && stopped.try_recv().is_err();
            // Like an exit, `exec` ends every thread and closes every file.
            cluster.exit(id, outcome);
            if restarts {
                cluster.world().note(format!("node {id} restarts itself"));
                cluster.start(id);
            }
        });
        main.detach();
    }

    pub(crate) fn is_starting_controller(&self, id: NodeId) -> bool {
        let is_held = self.node(id).state.lock().controller.strong_count() > 0;
        self.controllers().contains(&id) && !is_held
    }

    async fn start_roles(
        &self,
        roles: &mut Roles,
        host: &Host,
        settings: Settings,
        process: u64,
    ) -> Result<(), String> {
        let id = settings.node_id;
        if settings.is_controller {
            let has_cluster = self.node(id).state.lock().has_cluster;
            let started = match has_cluster {
                true => Controller::rejoin(host.clone(), settings.clone()).await,
                false => Controller::start(host.clone(), settings.clone()).await,
            };
            let controller = Arc::new(started.map_err(|error| error.to_string())?);
            self.node(id).state.lock().controller = Arc::downgrade(&controller);
            roles.controller = Some(controller);
        }
        if settings.is_broker {
            let started = Broker::start(host.clone(), settings).await;
            roles.broker = Some(started.map_err(|error| error.to_string())?);
            host.spawn(self.clone().identify(host.clone(), id, process))
                .detach();
        }
        Ok(())
    }

    /// Learns the incarnation of a process, so that its registration can be recognised.
    async fn identify(self, host: Host, id: NodeId, process: u64) {
        let endpoint = self.broker_endpoint(id);
        let connector = self.0.plan.connector(&host, NODE_USER, None);
        if let Ok((_, identity)) = connector.greet(&endpoint, Hello::default(), PATIENCE).await {
            self.checker().identify(identity.incarnation, process);
        }
    }

    fn exit(&self, id: NodeId, outcome: Result<(), String>) {
        let node = self.node(id);
        // A crash in the middle of this very step has already ended the process.
        if !node.machine.is_running() {
            return;
        }
        if let Err(cause) = outcome {
            let detail = format!("node {id} exits: {cause}");
            self.world().note(detail.clone());
            let mut state = node.state.lock();
            if !state.may_exit && !node.machine.disk().has_refused() {
                self.world().fail(Failure::Violated {
                    check: "no-unexplained-exit",
                    detail,
                });
            }
            state.exit = Some(cause);
        }
        node.machine.kill();
    }
}

impl Roles {
    /// Without a cause if the node only has to start again.
    async fn failed(&self) -> Option<String> {
        tokio::select! {
            biased;
            Some(error) = async { Some(self.controller.as_ref()?.failed().await) } => {
                (!error.calls_for_restart()).then(|| error.to_string())
            }
            Some(error) = async { Some(self.broker.as_ref()?.failed().await) } => {
                (!error.calls_for_restart()).then(|| error.to_string())
            }
        }
    }

    async fn shut_down(self) -> Result<(), String> {
        let mut outcome = Ok(());
        if let Some(broker) = self.broker {
            outcome = broker.shutdown().await.map_err(|error| error.to_string());
        }
        if let Some(controller) = self.controller.and_then(Arc::into_inner) {
            outcome = outcome.and(
                controller
                    .shutdown()
                    .await
                    .map_err(|error| error.to_string()),
            );
        }
        outcome
    }
}
