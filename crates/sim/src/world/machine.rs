//! A machine: a name, a disk, a wall clock and at most one process.

use std::sync::{Arc, Weak};
use std::time::Duration;

use highwater_host::{BoxFuture, CpuPool, Host, Lane, Scheduler};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::disk::Crash;
use super::process::Process;
use super::supervisor::Supervisor;
use super::trace::Recorder;
use super::{Chance, Loss, SimDisk, SimNetwork, Strike, World};

/// The wall clock at the start of a run: the first moment of 2026.
const WALL_CLOCK_START_MS: i64 = 1_767_225_600_000;

#[derive(Clone)]
pub struct Machine(Arc<Hardware>);

struct Hardware {
    name: Arc<str>,
    address: usize,
    disk: SimDisk,
    network: SimNetwork,
    recorder: Arc<Recorder>,
    supervisor: Arc<Supervisor>,
    is_disk_hung: watch::Sender<bool>,
    state: Mutex<State>,
}

struct State {
    chance: Chance,
    process: Option<Arc<Process>>,
    clock_offset_ms: i64,
    disk_delay: Duration,
}

impl Machine {
    pub(super) fn new(world: &World, name: &str) -> Self {
        let name: Arc<str> = name.into();
        let mut chance = world.chance();
        Self(Arc::new_cyclic(|hardware: &Weak<Hardware>| {
            let hardware = hardware.clone();
            let on_crash = move |crash, loss: &Loss| {
                if let Some(hardware) = hardware.upgrade() {
                    Self(hardware).crashed(crash, loss);
                }
            };
            Hardware {
                address: world.network.attach(name.clone()),
                name,
                disk: SimDisk::installed(chance.fork(), world.recorder.clone(), on_crash),
                network: world.network.clone(),
                recorder: world.recorder.clone(),
                supervisor: world.supervisor.clone(),
                is_disk_hung: watch::Sender::new(false),
                state: Mutex::new(State {
                    chance,
                    process: None,
                    clock_offset_ms: 0,
                    disk_delay: Duration::ZERO,
                }),
            }
        }))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn disk(&self) -> &SimDisk {
        &self.0.disk
    }

    /// Whether it has a process, paused or not.
    pub fn is_running(&self) -> bool {
        self.process().is_some()
    }

    /// Starts a process, restoring power if need be. Panics if there is one already.
    pub fn boot(&self) -> Host {
        assert!(!self.is_running(), "{} is already running", self.name());
        self.note("boots");
        let hardware = &self.0;
        let process = Process::new(hardware.name.clone(), hardware.supervisor.clone());
        let process = Arc::new(process);
        hardware.state.lock().process = Some(process.clone());

        let network = (hardware.network).power_on(hardware.address, process.life.clone());
        let machine = self.clone();
        let threads = Arc::new(Threads { machine, process });
        Host::new(hardware.disk.mount(), network, threads)
    }

    /// Ends the process, if any, as SIGKILL does. Unsynced writes stay in the page cache.
    pub fn kill(&self) {
        self.disk().kill();
    }

    /// Ends the process without a word to its peers, and loses some of what was unsynced.
    pub fn cut_power(&self) -> Loss {
        self.disk().cut_power()
    }

    /// As [`SimDisk::kill_after`], which ends this machine's process.
    pub fn kill_after(&self, operations: u64) -> Strike {
        self.disk().kill_after(operations)
    }

    /// As [`SimDisk::cut_power_after`], which takes this machine down.
    pub fn cut_power_after(&self, operations: u64) -> Strike {
        self.disk().cut_power_after(operations)
    }

    /// Kills the process, if any, and empties the disk.
    pub fn wipe(&self) {
        self.disk().wipe();
        self.note("is wiped");
    }

    /// Freezes the process, as SIGSTOP does. The kernel still accepts and buffers.
    pub fn pause(&self) {
        self.freeze(&[Lane::Data, Lane::Control], "is paused");
    }

    /// Freezes only the data lane, as when all its threads are stuck in a hung disk.
    pub fn pause_data_lane(&self) {
        self.freeze(&[Lane::Data], "has its data lane paused");
    }

    pub fn resume(&self) {
        self.freeze(&[], "resumes");
    }

    /// Makes each piece of blocking work take between half of `delay` and all of it longer.
    pub fn slow_disk(&self, delay: Duration) {
        self.note(format!("has a disk that takes up to {delay:?}"));
        self.0.state.lock().disk_delay = delay;
    }

    /// Holds all blocking work. Disk calls that tasks make directly cannot be held, so
    /// see also [`Self::pause_data_lane`].
    pub fn hang_disk(&self) {
        self.note("has a hung disk");
        self.0.is_disk_hung.send_replace(true);
    }

    /// Ends a disk's slowness or hang.
    pub fn restore_disk(&self) {
        self.note("has a quick disk again");
        self.0.state.lock().disk_delay = Duration::ZERO;
        self.0.is_disk_hung.send_replace(false);
    }

    pub fn jump_clock(&self, by_ms: i64) {
        self.note(format!("has its wall clock moved by {by_ms} ms"));
        self.0.state.lock().clock_offset_ms += by_ms;
    }

    fn process(&self) -> Option<Arc<Process>> {
        self.0.state.lock().process.clone()
    }

    fn note(&self, text: impl Into<String>) {
        self.0.recorder.note(Some(self.0.name.clone()), text.into());
    }

    fn freeze(&self, lanes: &[Lane], note: &str) {
        if let Some(process) = self.process() {
            self.note(note);
            process.freeze(lanes);
        }
    }

    /// Every crash starts at the disk, since one may strike in the middle of an operation.
    fn crashed(&self, crash: Crash, loss: &Loss) {
        let process = self.0.state.lock().process.take();
        if let Some(process) = &process {
            process.end();
        }
        match crash {
            Crash::Kill if process.is_none() => {}
            Crash::Kill => {
                self.note("is killed");
                self.0.network.close_all(self.0.address);
            }
            Crash::PowerCut => {
                self.note(format!("loses power, and changes to {:?}", loss.paths));
                self.0.network.power_off(self.0.address);
            }
        }
    }

    fn draw_blocking_delay(&self) -> Duration {
        let mut state = self.0.state.lock();
        let usual_max_ms = if state.chance.one_in(32) { 10 } else { 2 };
        let slow_ms = state.disk_delay.as_millis() as u64;
        state.chance.millis(slow_ms / 2..=slow_ms + usual_max_ms)
    }
}

struct Threads {
    machine: Machine,
    process: Arc<Process>,
}

impl Scheduler for Threads {
    fn spawn(&self, lane: Lane, task: BoxFuture<'static, ()>) {
        self.process.spawn(lane, task);
    }

    fn spawn_blocking(&self, lane: Lane, work: Box<dyn FnOnce() + Send>) {
        let delay = self.machine.draw_blocking_delay();
        let mut is_hung = self.machine.0.is_disk_hung.subscribe();
        let task = async move {
            sleep(delay).await;
            if is_hung.wait_for(|is_hung| !is_hung).await.is_ok() {
                work();
            }
        };
        self.process.spawn(lane, Box::pin(task));
    }

    /// Other clients' work is usually done soon, and now and then takes long.
    fn spawn_compute(&self, _: CpuPool, work: Box<dyn FnOnce() + Send>) {
        let delay = {
            let chance = &mut self.machine.0.state.lock().chance;
            let longest_ms = if chance.one_in(20) { 50 } else { 1 };
            chance.millis(0..=longest_ms)
        };
        let task = async move {
            sleep(delay).await;
            work();
        };
        self.process.spawn(Lane::Data, Box::pin(task));
    }

    fn wall_clock_ms(&self) -> i64 {
        let hardware = &self.machine.0;
        let elapsed_ms = hardware.recorder.elapsed().as_millis() as i64;
        WALL_CLOCK_START_MS + elapsed_ms + hardware.state.lock().clock_offset_ms
    }

    fn random(&self) -> u128 {
        let chance = &mut self.machine.0.state.lock().chance;
        u128::from(chance.bits()) << 64 | u128::from(chance.bits())
    }
}
