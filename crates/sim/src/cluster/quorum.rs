//! What an operator does to the quorum: changing its controllers, and rebuilding it.

use std::path::Path;
use std::time::Duration;

use highwater_broker::StoppedBroker;
use highwater_controller::{Findings, Leads, Rebuild};
use highwater_host::Host;
use highwater_metadata::controllers::{
    ChangeControllers, ControllerChange, Controllers, DescribeControllers,
};
use highwater_metadata::recovery::Backup;
use highwater_metadata::settings::Settings;
use highwater_protocol::{Endpoint, NodeId};
use tokio::time::sleep;

use super::{CONTROLLER_PORT, Cluster};
use crate::check::DATA_DIRECTORY;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How `highwater recover` is run.
#[derive(Clone, Default)]
pub struct Recover {
    pub backup: Option<Backup>,
    /// How many brokers may fail to answer.
    pub missing_max: usize,
    /// The power fails after this many operations on the disk, once it begins to write.
    pub power_cut_after: Option<u64>,
}

impl Cluster {
    pub fn controller_endpoint(&self, controller: NodeId) -> Endpoint {
        Endpoint {
            host: self.machine(controller).name().to_owned(),
            port: CONTROLLER_PORT,
        }
    }

    /// From the node's next start on, it finds the controllers at the addresses of `servers`.
    pub fn use_bootstrap_servers(&self, node: NodeId, servers: &[NodeId]) {
        let servers = servers.iter().map(|&id| self.controller_endpoint(id));
        let servers = Vec::from_iter(servers.map(|it| it.to_string())).join(",");
        let configs = &mut self.node(node).state.lock().configs;
        configs.remove("controller.quorum.voters");
        configs.insert("controller.quorum.bootstrap.servers".to_owned(), servers);
    }

    /// As the active controller sees them, if there is one.
    pub async fn describe_controllers(&self) -> Option<Controllers> {
        for controller in self.controllers() {
            if self.machine(controller).is_running()
                && let Some(Ok(described)) = self.call(controller, &DescribeControllers).await
            {
                return Some(described);
            }
        }
        None
    }

    pub fn addition_of(&self, id: NodeId) -> ControllerChange {
        ControllerChange::Add {
            id,
            directory: None,
            endpoint: self.controller_endpoint(id),
        }
    }

    pub fn removal_of(&self, id: NodeId) -> ControllerChange {
        let directory = None;
        ControllerChange::Remove { id, directory }
    }

    /// Asks for the change once, unless the quorum has carried it out. Returns whether it has,
    /// or else the cause of a refusal.
    pub async fn try_change(&self, change: &ControllerChange) -> Result<bool, String> {
        let Some(now) = self.describe_controllers().await else {
            return Ok(false);
        };
        if now.shows(change) {
            return Ok(true);
        }
        let call = ChangeControllers {
            revision: now.revision,
            change: change.clone(),
        };
        match self.call(now.quorum.leader, &call).await {
            Some(Err(error)) => Err(error.to_string()),
            _ => Ok(false),
        }
    }

    /// Asks until the quorum has carried the change out.
    pub async fn change_controllers(&self, change: ControllerChange) {
        let is_done = async || (self.try_change(&change).await == Ok(true)).then_some(());
        self.eventually(&format!("{change:?}"), is_done).await;
    }

    pub async fn wait_for_voters(&self, voters: &[NodeId]) {
        let are_voters = async || {
            let now = self.describe_controllers().await?;
            let are_in_step = voters.iter().all(|&id| now.quorum.is_in_step(id));
            let are_all = now.voters().eq(voters.iter().copied());
            (now.is_settled && are_in_step && are_all).then_some(())
        };
        (self.eventually(&format!("the voters {voters:?}"), are_voters)).await;
    }

    /// What `highwater backup` would save now.
    pub fn back_up_metadata(&self) -> Backup {
        Backup {
            time_ms: 0,
            metadata: self.image().snapshot(),
        }
    }

    /// Kills the node, and takes its controller's log away. Its broker's files stay.
    pub fn lose_quorum_log(&self, controller: NodeId) {
        self.kill(controller);
        self.world()
            .note(format!("node {controller} loses its quorum log"));
        let path = Path::new(DATA_DIRECTORY).join("__cluster_metadata/quorum.log");
        // It may have had none.
        let _ = self.machine(controller).disk().remove_file(path);
    }

    /// From now on the node waits for its cluster if it is blank, as a server does whose broker
    /// has joined one.
    pub fn keep_from_founding(&self, controller: NodeId) {
        self.node(controller).state.lock().has_cluster = true;
    }

    /// Says whether the story has this controller in a quorum that no broker is to follow. The
    /// checks know of one history, and leave its metadata out meanwhile.
    pub fn set_astray(&self, controller: NodeId, is_astray: bool) {
        self.node(controller).state.lock().is_astray = is_astray;
    }

    /// Runs `highwater recover` on the machine of a controller that is not running.
    pub async fn recover(&self, controller: NodeId, how: Recover) -> Result<Findings, String> {
        let configs = self.node(controller).state.lock().configs.clone();
        let settings = Settings::from_configs(configs).expect("the settings are valid");
        let machine = self.machine(controller);
        let host = machine.boot();
        let command = host.spawn(self.clone().run_recover(host.clone(), settings, how));
        let struck = async {
            while machine.is_running() {
                sleep(POLL_INTERVAL).await;
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = command => outcome,
            () = struck => Err("the command was killed".to_owned()),
        };
        machine.kill();
        let told = outcome.as_ref().map(|findings| findings.source);
        (self.world()).note(format!("recovery on node {controller}: {told:?}"));
        outcome
    }

    async fn run_recover(
        self,
        host: Host,
        settings: Settings,
        how: Recover,
    ) -> Result<Findings, String> {
        let mut leads = Leads::default();
        leads.backup = how.backup;
        let others = self
            .brokers()
            .into_iter()
            .filter(|&id| id != settings.node_id);
        leads.brokers = others.map(|id| self.broker_endpoint(id)).collect();
        if settings.is_broker {
            let disk = &**host.disk();
            let own = StoppedBroker::inspect(disk, &settings).and_then(|it| it.inventory(disk));
            leads.own_broker = Some(own.map_err(|error| error.to_string())?);
        }

        let planned = Rebuild::plan(&host, &settings, leads, |_, _| ()).await;
        let rebuild = planned.map_err(|error| error.to_string())?;
        let findings = rebuild.findings().clone();
        if findings.missing.len() > how.missing_max {
            return Err(format!("these brokers are missing: {:?}", findings.missing));
        }
        if let Some(operations) = how.power_cut_after {
            self.machine(settings.node_id).cut_power_after(operations);
        }
        let written = rebuild.carry_out().await;
        written.map(|_| findings).map_err(|error| error.to_string())
    }
}
