//! One server process of a local cluster.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::time::{sleep, timeout};

use super::layout::NodeSpec;
use crate::client::identify;
use crate::terminal::ERROR_PREFIX;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How long a node gets to shut down before it is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a node gets to find that its port is taken.
const BIND_TIMEOUT: Duration = Duration::from_secs(10);

const LOG_TAIL_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    Paused,
    Stopping,
    Stopped,
    Killed,
    /// It ended without being told to.
    Failed,
}

/// What a start waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    Listening,
    Ready,
}

/// How a start has ended, if the node runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Started {
    AsWanted,
    /// It will not be ready.
    Decommissioned,
}

struct Run {
    /// Not yet reaped, so its id is still its own.
    child: Option<Child>,
    state: State,
    exit: Option<ExitStatus>,
    /// Where this run's part of the log begins.
    log_start: u64,
    /// If so, whoever answers at its address may be a stranger.
    port_was_taken: bool,
    failure_was_taken: bool,
}

/// Several commands may wait on a node at once, so it changes only between their awaits.
pub struct NodeProcess {
    pub spec: NodeSpec,
    run: RefCell<Run>,
}

impl NodeProcess {
    pub fn new(spec: NodeSpec) -> Self {
        let run = Run {
            child: None,
            state: State::Stopped,
            exit: None,
            log_start: 0,
            port_was_taken: false,
            failure_was_taken: false,
        };
        Self {
            spec,
            run: run.into(),
        }
    }

    pub fn state(&self) -> State {
        let mut run = self.run.borrow_mut();
        if let Some(Ok(Some(exit))) = run.child.as_mut().map(Child::try_wait) {
            (run.child, run.exit) = (None, Some(exit));
            run.state = match run.state {
                State::Killed => State::Killed,
                State::Stopping => State::Stopped,
                _ if exit.success() => State::Stopped,
                _ => State::Failed,
            };
        }
        run.state
    }

    pub fn pid(&self) -> Option<u32> {
        self.state();
        self.run.borrow().child.as_ref().map(Child::id)
    }

    pub fn launch(&self, program: &Path) -> Result<()> {
        let spec = &self.spec;
        ensure!(self.pid().is_none(), "{spec} is already running");
        let port_was_taken = TcpListener::bind((&*spec.address.host, spec.address.port)).is_err();
        let (child, log_start) =
            spawn(program, spec).with_context(|| format!("cannot start {spec}"))?;
        *self.run.borrow_mut() = Run {
            child: Some(child),
            state: State::Running,
            exit: None,
            log_start,
            port_was_taken,
            failure_was_taken: false,
        };
        Ok(())
    }

    pub async fn reach(&self, goal: Goal) -> Result<Started> {
        if self.run.borrow().port_was_taken {
            let _ = timeout(BIND_TIMEOUT, self.exit()).await;
        }
        loop {
            let answer = if self.pid().is_some() {
                identify(&self.spec.address).await.ok()
            } else {
                None
            };
            match self.state() {
                State::Failed => bail!("{} failed to start: {}", self.spec, self.exit_cause()),
                State::Stopped | State::Killed => {
                    bail!("{} was stopped before it was ready", self.spec)
                }
                _ if answer.is_some_and(|identity| identity.ready || goal == Goal::Listening) => {
                    return Ok(Started::AsWanted);
                }
                _ if self.is_decommissioned() => return Ok(Started::Decommissioned),
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    }

    pub async fn stop(&self) -> Result<()> {
        self.signal(Signal::TERM, State::Stopping)?;
        // A paused process handles no signal until it runs again.
        let _ = self.signal(Signal::CONT, State::Stopping);
        if timeout(STOP_TIMEOUT, self.exit()).await.is_err() {
            self.kill().await?;
            bail!(
                "{} did not stop within {STOP_TIMEOUT:?}, and was killed",
                self.spec
            );
        }
        let is_clean = self.run.borrow().exit.is_none_or(|exit| exit.success());
        ensure!(
            is_clean,
            "{} did not stop cleanly: {}",
            self.spec,
            self.exit_cause()
        );
        Ok(())
    }

    pub async fn kill(&self) -> Result<()> {
        self.signal(Signal::KILL, State::Killed)?;
        self.exit().await;
        Ok(())
    }

    /// Returns once every thread has stopped, which is a little after the signal is sent.
    pub async fn pause(&self) -> Result<()> {
        ensure!(self.state() != State::Stopping, "{} is stopping", self.spec);
        let pid = self.signal(Signal::STOP, State::Paused)?;
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        while self.state() == State::Paused && waitid(WaitId::Pid(pid), options)?.is_none() {
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    pub fn resume(&self) -> Result<()> {
        ensure!(self.state() == State::Paused, "{} is not paused", self.spec);
        self.signal(Signal::CONT, State::Running).map(drop)
    }

    /// Why the node failed, the first time that it is asked after a failure.
    pub fn take_failure(&self) -> Option<String> {
        let is_news = self.state() == State::Failed
            && !std::mem::replace(&mut self.run.borrow_mut().failure_was_taken, true);
        is_news.then(|| self.exit_cause())
    }

    fn signal(&self, signal: Signal, next: State) -> Result<Pid> {
        self.state();
        let mut run = self.run.borrow_mut();
        let child = run
            .child
            .as_ref()
            .with_context(|| format!("{} is not running", self.spec))?;
        let pid = Pid::from_child(child);
        kill_process(pid, signal).with_context(|| format!("cannot signal {}", self.spec))?;
        run.state = next;
        Ok(pid)
    }

    async fn exit(&self) {
        let pid = self.pid();
        while pid.is_some() && self.pid() == pid {
            sleep(POLL_INTERVAL).await;
        }
    }

    /// The cluster lets such a broker do nothing, so only its log tells.
    fn is_decommissioned(&self) -> bool {
        let tail = read_tail(&self.spec.log(), self.run.borrow().log_start);
        tail.is_ok_and(|it| it.contains(&format!("broker {} is decommissioned", self.spec.id)))
    }

    /// The error that the process ended with, or else how it ended.
    fn exit_cause(&self) -> String {
        let (run, log) = (self.run.borrow(), self.spec.log());
        let tail = read_tail(&log, run.log_start).unwrap_or_default();
        let error = tail
            .lines()
            .rev()
            .find_map(|line| line.strip_prefix(ERROR_PREFIX));
        let exit = run.exit.map(|exit| exit.to_string()).unwrap_or_default();
        format!("{} (see {})", error.unwrap_or(&exit), log.display())
    }
}

impl Drop for NodeProcess {
    fn drop(&mut self) {
        if let Some(child) = &mut self.run.get_mut().child {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

fn spawn(program: &Path, spec: &NodeSpec) -> io::Result<(Child, u64)> {
    let log = File::options().create(true).append(true).open(spec.log())?;
    let log_start = log.metadata()?.len();

    let mut command = Command::new(program);
    // These would give every node the same id or port.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"KAFKA_") || name == "CLUSTER_ID" {
            command.env_remove(name);
        }
    }
    let child = command
        .args(["server", "--stop-with-stdin"])
        .arg(spec.properties())
        .current_dir(&spec.directory)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(log)
        // Ctrl-C must reach only the parent, which stops the nodes in order.
        .process_group(0)
        .spawn()?;
    Ok((child, log_start))
}

fn read_tail(path: &Path, start: u64) -> io::Result<String> {
    let mut file = File::open(path)?;
    let start = start.max(file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES));
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
