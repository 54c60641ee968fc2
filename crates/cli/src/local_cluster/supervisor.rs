//! `highwater cluster up`: starts the nodes, takes orders for them, and stops them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use super::control::{self, Action, Control, NodeCommand};
use super::layout::{ClusterSpec, DEFAULT_DIRECTORY, DEFAULT_PORT, Layout, REPLICATION_FACTOR};
use super::node::{Goal, NodeProcess, Started, State};
use super::secure::{ADMIN, Secrets};
use crate::client::{self, identify};
use crate::signals::StopSignals;
use crate::terminal::{self, count, or_dash, say, shell_word, table};

/// How long a start may take before the user hears of it. Recovering large logs is slow.
const START_PATIENCE: Duration = Duration::from_secs(30);

const ORDERS_AT_ONCE_MAX: usize = 64;

const DECOMMISSIONED: &str = "started, but is decommissioned: it serves nobody until `highwater brokers decommission` is run for it with --cancel";

struct Supervisor {
    program: PathBuf,
    root: PathBuf,
    nodes: Vec<NodeProcess>,
    secrets: Option<Secrets>,
}

pub async fn run(directory: &Path, cluster_spec: &ClusterSpec) -> Result<()> {
    let mut signals = StopSignals::install()?.and(SignalKind::hangup())?;
    let program = std::env::current_exe().context("cannot find this program's path")?;
    let layout = Layout::lock(directory)?;
    let specs = layout.write(cluster_spec)?;
    if !cluster_spec.config.is_empty() {
        specs[0].warnings()?.iter().for_each(terminal::warn);
    }
    let nodes = specs.into_iter().map(NodeProcess::new).collect();
    let supervisor = Supervisor {
        program,
        root: layout.root.clone(),
        nodes,
        secrets: Secrets::open(&layout.root, cluster_spec.secure)?,
    };
    if let Some(secrets) = &supervisor.secrets {
        secrets.write_client_files(&supervisor.broker_addresses())?;
        client::use_file(&secrets.java_file(), false)?;
    }
    let control = Control::listen(&layout.root)?;

    let outcome = tokio::select! {
        biased;
        () = signals.received() => {
            say("Stopping the cluster. Press Ctrl-C again to kill it.");
            Ok(())
        }
        outcome = supervisor.operate(&control, directory, cluster_spec) => outcome,
    };
    drop(control);

    let failures = tokio::select! {
        biased;
        // Dropping the nodes kills them.
        () = signals.received() => bail!("the cluster was killed before it had stopped"),
        failures = supervisor.stop_all() => failures,
    };
    outcome?;
    if !failures.is_empty() {
        bail!("{}", failures.join("; "));
    }
    say(format_args!(
        "Stopped. The data stays in {}.",
        layout.root.display()
    ));
    Ok(())
}

impl Supervisor {
    /// Returns only with an error.
    async fn operate(
        &self,
        control: &Control,
        directory: &Path,
        cluster_spec: &ClusterSpec,
    ) -> Result<()> {
        let mut child_signals = signal(SignalKind::child()).context("cannot handle signals")?;
        let mut starting = std::pin::pin!(self.start_all(cluster_spec));
        let mut is_up = false;
        let mut commands = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                started = &mut starting, if !is_up => {
                    started?;
                    is_up = true;
                    say(self.welcome(directory, cluster_spec).await);
                }
                _ = child_signals.recv(), if is_up => self.report_failures(),
                Some(()) = commands.next() => {}
                stream = control.accept(), if commands.len() < ORDERS_AT_ONCE_MAX => {
                    commands.push(control::serve(stream?, async |command| self.execute(command).await));
                }
            }
        }
    }

    async fn start_all(&self, cluster_spec: &ClusterSpec) -> Result<()> {
        say(format_args!(
            "Starting {} and {} in {}",
            count(cluster_spec.brokers.into(), "broker"),
            count(cluster_spec.controllers.into(), "controller"),
            self.root.display()
        ));
        if cluster_spec.replication_factor() < REPLICATION_FACTOR {
            say(format_args!(
                "To fit, the replication factor is lowered to {} and min.insync.replicas is {}.",
                cluster_spec.replication_factor(),
                cluster_spec.min_isr()
            ));
        }
        for node in self.nodes.iter().rev() {
            node.launch(&self.program)?;
        }

        // One future per node, so that no failure waits behind a node that needs the failed one.
        let mut waits: FuturesUnordered<_> = self
            .nodes
            .iter()
            .map(|node| async move { (node, node.reach(Goal::Ready).await) })
            .collect();
        loop {
            match timeout(START_PATIENCE, waits.next()).await {
                Ok(Some((node, outcome))) => {
                    if outcome? == Started::Decommissioned {
                        say(format_args!("{} {DECOMMISSIONED}", node.spec));
                    }
                }
                Ok(None) => return Ok(()),
                Err(_) => say(format_args!(
                    "Still starting; each node's server.log may say why.\n{}",
                    self.status().await
                )),
            }
        }
    }

    /// Brokers go first, since they need the controllers to hand over their partitions.
    async fn stop_all(&self) -> Vec<String> {
        for node in self
            .nodes
            .iter()
            .filter(|node| node.state() == State::Paused)
        {
            let _ = node.resume();
        }
        let mut failures = Vec::new();
        for is_controller in [false, true] {
            let running = self
                .nodes
                .iter()
                .filter(|node| node.spec.is_controller() == is_controller && node.pid().is_some());
            let outcomes = join_all(running.map(NodeProcess::stop)).await;
            failures.extend(
                outcomes
                    .into_iter()
                    .filter_map(Result::err)
                    .map(|error| format!("{error:#}")),
            );
        }
        failures
    }

    fn report_failures(&self) {
        for node in &self.nodes {
            if let Some(cause) = node.take_failure() {
                terminal::warn(format_args!("{} has failed: {cause}", node.spec));
            }
        }
    }

    async fn execute(&self, command: NodeCommand) -> Result<String> {
        let NodeCommand::Act(action, id) = command else {
            return Ok(self.status().await);
        };
        let node = self
            .nodes
            .iter()
            .find(|node| node.spec.id == id)
            .with_context(|| {
                let ids: Vec<_> = self
                    .nodes
                    .iter()
                    .map(|node| node.spec.id.to_string())
                    .collect();
                format!("there is no node {id}; the nodes are {}", ids.join(", "))
            })?;

        let done = match action {
            Action::Stop => node.stop().await.map(|()| "stopped"),
            Action::Kill => node.kill().await.map(|()| "killed"),
            Action::Start => self.start(node).await,
            Action::Pause => node.pause().await.map(|()| "paused"),
            Action::Resume => node.resume().map(|()| "resumed"),
        }?;
        let report = format!("{} {done}", node.spec);
        say(&report);
        Ok(report)
    }

    async fn start(&self, node: &NodeProcess) -> Result<&'static str> {
        node.launch(&self.program)?;
        let controllers = || self.nodes.iter().filter(|node| node.spec.is_controller());
        let running = controllers()
            .filter(|node| node.state() == State::Running)
            .count();
        let (goal, done) = if running > controllers().count() / 2 {
            (Goal::Ready, "started")
        } else {
            (
                Goal::Listening,
                "started, and will be ready once most controllers are running",
            )
        };
        match timeout(START_PATIENCE, node.reach(goal)).await {
            Ok(outcome) => Ok(match outcome? {
                Started::AsWanted => done,
                Started::Decommissioned => DECOMMISSIONED,
            }),
            Err(_) => bail!(
                "{} is running, but not ready after {START_PATIENCE:?} (see {})",
                node.spec,
                node.spec.log().display()
            ),
        }
    }

    async fn status(&self) -> String {
        let row = async |node: &NodeProcess| {
            let spec = &node.spec;
            let state = match node.state() {
                State::Running => match identify(&spec.address).await {
                    Ok(identity) if identity.ready => "ready",
                    _ => "not ready",
                },
                State::Paused => "paused",
                State::Stopping => "stopping",
                State::Stopped => "stopped",
                State::Killed => "killed",
                State::Failed => "failed",
            };

            [
                spec.id.to_string(),
                spec.role().to_owned(),
                spec.address.to_string(),
                or_dash(node.pid()),
                state.to_owned(),
            ]
        };
        let rows = join_all(self.nodes.iter().map(row)).await;
        table(["NODE", "ROLE", "ADDRESS", "PID", "STATE"], rows)
    }

    fn broker_addresses(&self) -> String {
        let brokers = self.nodes.iter().filter(|node| !node.spec.is_controller());
        let addresses: Vec<_> = brokers.map(|node| node.spec.address.to_string()).collect();
        addresses.join(",")
    }

    async fn welcome(&self, directory: &Path, cluster_spec: &ClusterSpec) -> String {
        let addresses = self.broker_addresses();
        let server = match (&self.secrets, cluster_spec.port) {
            (Some(secrets), _) => format!(" --command-config {}", quoted(&secrets.java_file())),
            (None, DEFAULT_PORT) => String::new(),
            _ => format!(" --bootstrap-server {addresses}"),
        };
        let dir = match self.root.parent() {
            Some(absolute) if directory != Path::new(DEFAULT_DIRECTORY) => {
                format!(" --dir {}", quoted(absolute))
            }
            _ => String::new(),
        };
        // After `cargo run`, the program is not on the PATH under its bare name.
        let program = quoted(Path::new(&std::env::args_os().next().unwrap_or_default()));

        let mut steps = vec![
            format!("{program} topics create orders{server}"),
            format!("echo hello | {program} produce orders{server}"),
            format!("{program} consume orders --from-beginning --max-messages 1{server}"),
        ];
        if cluster_spec.brokers > 1 {
            steps.extend([
                format!("{program} cluster kill 1{dir}"),
                format!("{program} explain orders{server}"),
                format!("{program} cluster start 1{dir}"),
            ]);
        }

        let scheme = self.secrets.as_ref().map_or("http", |_| "https");
        let logins = self.secrets.as_ref().map(logins).unwrap_or_default();

        format!(
            "\n{status}\n\n\
             The cluster is ready. Kafka clients connect to {addresses}\n\
             Watch it at {scheme}://{page}/\n{logins}\
             In another terminal, from this directory, try:\n\n  {steps}\n\n\
             Ctrl-C stops the cluster and keeps its data.",
            // A controller's page stays up whichever broker is killed.
            page = self.nodes[usize::from(cluster_spec.brokers)]
                .spec
                .http_address(),
            steps = steps.join("\n  "),
            status = self.status().await
        )
    }
}

fn logins(secrets: &Secrets) -> String {
    format!(
        "\nEvery port asks for TLS and a login. The user {ADMIN} may do everything:\n  \
         Java clients and Kafka's tools:  --command-config {}\n  \
         librdkafka and kcat:             -F {}\n  \
         The password, for the page:      {}\n\n",
        quoted(&secrets.java_file()),
        quoted(&secrets.librdkafka_file()),
        quoted(&secrets.admin_password_file()),
    )
}

fn quoted(path: &Path) -> String {
    shell_word(&path.to_string_lossy())
}
