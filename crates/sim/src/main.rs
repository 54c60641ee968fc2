//! Runs seeds on every core, or replays one.

use std::num::NonZero;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use clap::Parser;
use highwater_sim::run::{Tally, simulate};
use highwater_sim::world::Options;
use parking_lot::Mutex;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How much of a failed seed's trace is shown, unless it is being replayed.
const TRACE_LINES_SHOWN: usize = 40;

/// Runs real brokers and controllers under simulated faults, and checks their promises.
#[derive(Parser)]
#[command(name = "scripts/simulate", bin_name = "scripts/simulate")]
struct Arguments {
    /// Run this one seed, and print its whole trace
    #[arg(long, value_name = "SEED", conflicts_with_all = ["from", "seeds", "seconds"])]
    replay: Option<u64>,
    /// Include debug events in the trace
    #[arg(long, requires = "replay")]
    debug: bool,
    /// The first seed
    #[arg(long, value_name = "SEED", default_value_t = 0)]
    from: u64,
    /// How many seeds to run [default: 1000, or as many as fit in --seconds]
    #[arg(long, value_name = "COUNT")]
    seeds: Option<u64>,
    /// Start no seed after this long
    #[arg(long)]
    seconds: Option<u64>,
    /// Start no seed after this many have failed
    #[arg(long, value_name = "COUNT", default_value = "1")]
    failures: NonZero<u64>,
    /// Fail if some rare state is never reached
    #[arg(long)]
    require_rare_states: bool,
    /// How many seeds run at once [default: one for each core]
    #[arg(long, value_name = "COUNT")]
    jobs: Option<NonZero<usize>>,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let has_passed = match arguments.replay {
        Some(seed) => replay(Options {
            debug: arguments.debug,
            ..Options::new(seed)
        }),
        None => run_many(&arguments),
    };
    if has_passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn replay(options: Options) -> bool {
    let (seed, outcome) = (options.seed, simulate(options));
    print!("{}", outcome.trace);
    match &outcome.result {
        Ok(_) => println!("seed {seed} passed, with digest {:016x}", outcome.digest),
        Err(failure) => println!("seed {seed} failed: {failure}"),
    }
    outcome.result.is_ok()
}

fn run_many(arguments: &Arguments) -> bool {
    let started = Instant::now();
    let time_max = arguments.seconds.map_or(Duration::MAX, Duration::from_secs);
    let count = arguments.seeds.unwrap_or(if arguments.seconds.is_some() {
        u64::MAX
    } else {
        1000
    });
    let seeds = Mutex::new(arguments.from..arguments.from.saturating_add(count));
    let (total, failures) = (Mutex::new(Tally::default()), AtomicU64::new(0));

    let next_seed = || {
        let goes_on = started.elapsed() < time_max
            && failures.load(Ordering::Relaxed) < arguments.failures.get();
        goes_on.then(|| seeds.lock().next()).flatten()
    };
    let work = || {
        while let Some(seed) = next_seed() {
            let outcome = simulate(Options::new(seed));
            match outcome.result {
                Ok(tally) => total.lock().add(&tally),
                Err(failure) => {
                    failures.fetch_add(1, Ordering::Relaxed);
                    let mut trace = outcome.trace;
                    trace
                        .lines
                        .drain(..trace.lines.len().saturating_sub(TRACE_LINES_SHOWN));
                    println!(
                        "{trace}seed {seed} failed: {failure}\nSee it all with: scripts/simulate --replay {seed}\n"
                    );
                }
            }
        }
    };
    let jobs = arguments.jobs.or(std::thread::available_parallelism().ok());
    std::thread::scope(|scope| {
        for _ in 0..jobs.map_or(1, NonZero::get) {
            scope.spawn(work);
        }
    });

    let (total, failures) = (total.into_inner(), failures.into_inner());
    println!(
        "{total}{} seeds from {} passed and {failures} failed, in {:.0} s",
        total.runs,
        arguments.from,
        started.elapsed().as_secs_f64()
    );
    let missed = total.never_reached();
    if arguments.require_rare_states && !missed.is_empty() {
        println!("Never reached: {}", missed.join("; "));
        return false;
    }
    failures == 0
}
