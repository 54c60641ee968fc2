//! `highwater server`: one process that is a broker, a controller or both.

mod announce;
mod controller;
mod http;
mod logging;
mod memory;
mod preflight;
mod restart;
mod systemd;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use highwater_broker::Broker;
use highwater_controller::Controller;
use highwater_host::{Disk, Host, RealDisk, Runtimes};
use highwater_metadata::settings::{Loaded, Settings, Sources};
use rustix::process::{Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};
use tracing::{info, warn};

use crate::signals::StopSignals;
use crate::terminal;

const FILE_BYTES_MAX: usize = 1 << 20;

const EXAMPLES: &str = "\
KAFKA_* environment variables override the file. For example, KAFKA_NODE_ID sets node.id.
On SIGTERM or Ctrl-C, the node hands its partitions over to other brokers and stops.
Set HIGHWATER_LOG=debug for a more detailed log, and HIGHWATER_LOG_FORMAT=json for JSON lines.

Examples:
  highwater server                            One node on localhost:9092, by itself
  highwater server config/broker.properties
  KAFKA_NUM_PARTITIONS=6 highwater server";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A file of settings, in the format of Kafka's server.properties
    file: Option<PathBuf>,
    /// Stop when standard input ends, so as not to outlive a parent that was killed
    #[arg(long, hide = true)]
    stop_with_stdin: bool,
    /// Add this to the line that says that the node is ready, for a launcher that waits for it
    #[arg(long, hide = true, value_name = "TEXT")]
    say_when_ready: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    logging::start()?;
    abort_on_panic();
    let outcome = run_node(arguments);
    logging::report_suppressed();
    // Writing the error directly would wait for a reader that may never come.
    match &outcome {
        Ok(()) => logging::finish(),
        Err(error) if restart::is_called_for(error) => restart::now(error),
        Err(error) => logging::finish_with_error("", format_args!("{error:#}")),
    }
    outcome.map_err(|_| anyhow!(terminal::AnsweredNo))
}

fn run_node(arguments: Arguments) -> Result<()> {
    raise_open_file_limit();

    let runtimes = Runtimes::start().context("cannot start the server's threads")?;
    let host = runtimes.host();
    runtimes.run(async {
        let signals = StopSignals::install()?;
        if arguments.stop_with_stdin {
            stop_with_stdin()?;
        }
        let Loaded {
            settings,
            notices,
            warnings,
        } = load(arguments.file.as_deref())?;
        notices.iter().for_each(|notice| info!("{notice}"));
        warnings.iter().for_each(|warning| warn!("{warning}"));
        serve(host, settings, signals, arguments.say_when_ready).await
    })
}

/// The roles that have started.
#[derive(Default)]
struct Roles {
    controller: Option<Controller>,
    broker: Option<Broker>,
    http: Option<http::Server>,
}

async fn serve(
    host: Host,
    mut settings: Settings,
    mut signals: StopSignals,
    remark: Option<String>,
) -> Result<()> {
    let node = settings.node_id;
    info!(
        "Highwater {} is starting as node {node}",
        env!("CARGO_PKG_VERSION")
    );

    memory::fit(&host, &mut settings);

    let mut roles = Roles::default();
    let outcome = match roles.start(host, settings).await {
        Err(error) => Err(error),
        Ok(monitors) => tokio::select! {
            biased;
            error = roles.failed() => Err(error),
            () = signals.received() => {
                info!("node {node} is shutting down");
                Ok(())
            }
            never = announce::run(&monitors, remark.as_deref()) => match never {},
        },
    };
    if outcome.as_ref().is_err_and(restart::is_called_for) {
        return roles.shut_down().await.and(outcome);
    }
    systemd::notify("STOPPING=1\nSTATUS=Stopping");
    let stopped = roles.shut_down().await;
    outcome
        .and(stopped)
        .inspect(|()| info!("node {node} has stopped"))
}

impl Roles {
    async fn start(&mut self, host: Host, settings: Settings) -> Result<http::Monitors> {
        let has_cluster = preflight::check(&host, &settings).await?;
        if settings.is_controller {
            let started = controller::start(host.clone(), settings.clone(), !has_cluster).await;
            self.controller = Some(started.map_err(one_line)?);
        }
        if settings.is_broker {
            self.broker = Some(
                Broker::start(host.clone(), settings.clone())
                    .await
                    .map_err(one_line)?,
            );
        }
        if let Some((broker, loggers)) = self.broker.as_ref().zip(logging::loggers()) {
            broker.offer_loggers(loggers);
        }
        let monitors = http::Monitors {
            host,
            settings,
            broker: self.broker.as_ref().map(Broker::monitor),
            controller: self.controller.as_ref().map(Controller::monitor),
        };
        if let Some(endpoint) = monitors.settings.http_listener.clone() {
            self.http = Some(http::Server::start(endpoint, monitors.clone()).await?);
        }
        Ok(monitors)
    }

    async fn failed(&self) -> Error {
        tokio::select! {
            biased;
            Some(error) = async { Some(self.controller.as_ref()?.failed().await) } => {
                restart::if_called_for(error.calls_for_restart(), one_line(error))
            }
            Some(error) = async { Some(self.broker.as_ref()?.failed().await) } => {
                restart::if_called_for(error.calls_for_restart(), one_line(error))
            }
        }
    }

    /// The broker goes first, since it needs a controller to hand over its partitions.
    async fn shut_down(self) -> Result<()> {
        let mut outcome = Ok(());
        if let Some(broker) = self.broker {
            outcome = broker.shutdown().await.map_err(one_line);
        }
        if let Some(controller) = self.controller {
            outcome = outcome.and(controller.shutdown().await.map_err(one_line));
        }
        outcome
    }
}

/// A role's error already names its cause, which a chain of sources would repeat.
fn one_line(error: impl std::fmt::Display) -> Error {
    anyhow!("{error}")
}

pub fn load(path: Option<&Path>) -> Result<Loaded> {
    let file = path.map(read_file).transpose()?;
    let environment: Vec<_> = std::env::vars_os()
        .map(|(name, value)| {
            (
                name.to_string_lossy().into_owned(),
                value.to_string_lossy().into_owned(),
            )
        })
        .collect();
    let system = rustix::system::uname();
    let sources = Sources {
        file: file
            .as_ref()
            .map(|(name, bytes)| (name.as_str(), bytes.as_slice())),
        environment: &environment,
        host_name: &system.nodename().to_string_lossy(),
    };
    let files = |path: &Path, most| RealDisk.read_up_to(path, most);
    Ok(Settings::load_with_files(sources, &files)?)
}

fn read_file(path: &Path) -> Result<(String, Vec<u8>)> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() <= FILE_BYTES_MAX,
        "{name} is over 1 MiB, so it is not a settings file"
    );
    Ok((name, bytes))
}

/// After a panic a lock may guard half a change. The other replicas are the way to go on.
fn abort_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = std::backtrace::Backtrace::capture();
        let backtrace = match backtrace.status() {
            std::backtrace::BacktraceStatus::Captured => backtrace.to_string(),
            _ => String::new(),
        };
        logging::finish_with_error(&backtrace, format_args!("Highwater has a bug: it {panic}"));
        std::process::abort();
    }));
}

/// A node works within any limit, so it is no failure if the system refuses.
fn raise_open_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}

fn stop_with_stdin() -> Result<()> {
    let watch = || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = kill_process(getpid(), Signal::TERM);
    };
    std::thread::Builder::new()
        .spawn(watch)
        .context("cannot start a thread")?;
    Ok(())
}
