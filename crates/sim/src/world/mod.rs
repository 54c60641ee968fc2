//! A simulated machine room: machines, their disks and the network between them.
//!
//! A run is one thread and one tokio runtime, whose clock stands still while there is
//! work and then jumps to the next timer. Time moves in whole milliseconds. Every choice
//! comes from the seed, and runs share nothing, so several may go on in parallel.

mod chance;
mod disk;
mod life;
mod links;
mod machine;
mod network;
mod process;
mod supervisor;
mod trace;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::time::sleep;

pub use chance::Chance;
pub use disk::{FileStatus, Loss, SimDisk, Strike};
pub use machine::Machine;
pub use network::{Hold, Message, SimNetwork};
pub use supervisor::Failure;
pub use trace::{Line, Trace};

use supervisor::Supervisor;
use trace::Recorder;

/// How a run is set up.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub seed: u64,
    /// The simulated time after which the run fails.
    pub duration_max: Duration,
    /// Whether the trace includes debug events. The run is the same either way.
    pub debug: bool,
}

impl Options {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            duration_max: Duration::from_secs(3600),
            debug: false,
        }
    }
}

/// How a run went.
#[derive(Debug)]
pub struct Outcome<T> {
    pub result: Result<T, Failure>,
    pub trace: Trace,
    /// As [`World::digest`], at the end.
    pub digest: u64,
}

/// A handle to one run.
#[derive(Clone)]
pub struct World {
    chance: Arc<Mutex<Chance>>,
    recorder: Arc<Recorder>,
    supervisor: Arc<Supervisor>,
    network: SimNetwork,
    machines: Arc<Mutex<BTreeMap<String, Machine>>>,
}

impl World {
    /// Runs `scenario`, and panics with the seed and the trace if the run fails.
    pub fn run<T>(seed: u64, scenario: impl AsyncFnOnce(World) -> T) -> T {
        let Outcome { result, trace, .. } = Self::try_run(Options::new(seed), scenario);
        result.unwrap_or_else(|failure| panic!("{trace}seed {seed} failed: {failure}"))
    }

    /// Runs `scenario` until it returns or the run fails, then ends every process.
    pub fn try_run<T>(options: Options, scenario: impl AsyncFnOnce(World) -> T) -> Outcome<T> {
        let mut chance = Chance::new(options.seed);
        let runtime = match seeded_runtime(chance.bits()) {
            Ok(runtime) => runtime,
            Err(failure) => {
                return Outcome {
                    result: Err(failure),
                    trace: Trace::default(),
                    digest: 0,
                };
            }
        };

        let entered = runtime.enter();
        let recorder = Arc::new(Recorder::new());
        let subscription = recorder.subscribe(options.debug);
        let world = Self {
            supervisor: Arc::new(Supervisor::new(recorder.clone(), chance.fork())),
            network: SimNetwork::new(recorder.clone(), chance.fork()),
            chance: Arc::new(Mutex::new(chance)),
            machines: Arc::default(),
            recorder,
        };
        runtime.spawn(world.network.clone().carry());

        let run = || runtime.block_on(world.supervise(options, scenario));
        let result = catch_unwind(AssertUnwindSafe(run))
            .unwrap_or_else(|panic| Err(Failure::of_panic("the scenario", &*panic)));
        let (trace, digest) = (world.recorder.take_trace(), world.digest());

        world.supervisor.set_observer(None);
        let machines = std::mem::take(&mut *world.machines.lock());
        machines.values().for_each(Machine::kill);
        drop((subscription, entered));
        drop(runtime);

        // The first failure is the cause of any other, and a destructor may add one.
        Outcome {
            result: world.supervisor.failure().map_or(result, Err),
            trace,
            digest,
        }
    }

    async fn supervise<T>(
        &self,
        options: Options,
        scenario: impl AsyncFnOnce(World) -> T,
    ) -> Result<T, Failure> {
        let mut scenario = pin!(scenario(self.clone()));
        let counted = std::future::poll_fn(|context| {
            self.supervisor.count_step("the scenario");
            scenario.as_mut().poll(context)
        });
        tokio::select! {
            biased;
            failure = self.supervisor.failed() => Err(failure),
            value = counted => Ok(value),
            () = sleep(options.duration_max) => Err(Failure::TimedOut(options.duration_max)),
        }
    }

    /// The machine with this host name. A new one has power, an empty disk and no process.
    ///
    /// Tasks that no fault should touch, such as clients and checkers, belong on a machine
    /// of their own. A panic under `tokio::spawn` fails the run too, but loses its message.
    pub fn machine(&self, name: &str) -> Machine {
        let mut machines = self.machines.lock();
        let machine = machines.entry(name.to_owned());
        machine.or_insert_with(|| Machine::new(self, name)).clone()
    }

    pub fn network(&self) -> &SimNetwork {
        &self.network
    }

    /// A new stream of choices, drawn from the seed.
    pub fn chance(&self) -> Chance {
        self.chance.lock().fork()
    }

    /// The simulated time since the run began.
    pub fn elapsed(&self) -> Duration {
        self.recorder.elapsed()
    }

    /// Adds a line to the trace.
    pub fn note(&self, text: impl Into<String>) {
        self.recorder.note(None, text.into());
    }

    /// Whether a line of the trace after the time `since` contains `words`.
    pub fn has_logged(&self, words: &str, since: Duration) -> bool {
        self.recorder.has_logged(words, since)
    }

    /// Calls `observer` with the machine's name after each step of each process, when no
    /// lock of that process is held. It replaces any earlier observer.
    pub fn after_each_step(&self, observer: impl FnMut(&str) + Send + 'static) {
        self.supervisor.set_observer(Some(Box::new(observer)));
    }

    /// Ends the run, unless it has failed already.
    pub fn fail(&self, failure: Failure) {
        self.supervisor.fail(failure);
    }

    /// Sums up all bytes sent, disk changes, faults and notes so far, and their times.
    pub fn digest(&self) -> u64 {
        self.recorder.digest()
    }
}

#[cfg(tokio_unstable)]
fn seeded_runtime(seed: u64) -> Result<Runtime, Failure> {
    use tokio::runtime::{Builder, RngSeed, UnhandledPanic};

    Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()))
        .unhandled_panic(UnhandledPanic::ShutdownRuntime)
        .build()
        .map_err(|error| Failure::CannotStart(error.to_string()))
}

#[cfg(not(tokio_unstable))]
fn seeded_runtime(_seed: u64) -> Result<Runtime, Failure> {
    let cause = "it was built without `--cfg tokio_unstable`, so seeds would not replay; \
                 unset RUSTFLAGS, which overrides .cargo/config.toml, or add the flag to it";
    Err(Failure::CannotStart(cause.to_owned()))
}
