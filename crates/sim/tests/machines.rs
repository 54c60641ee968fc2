//! Processes, their faults, and what fails a run.

use std::collections::BTreeSet;
use std::future::pending;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use highwater_host::{Host, Lane};
use highwater_sim::world::{Failure, Options, World};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

fn failure_of(task: impl Future<Output = ()> + Send + 'static) -> Failure {
    let outcome = World::try_run(Options::new(1), async |world| {
        world.machine("a").boot().spawn(task).detach();
        sleep(SECOND).await;
    });
    outcome.result.unwrap_err()
}

#[test]
fn a_panic_in_a_task_blocking_work_or_a_destructor_fails_the_run() {
    let failures = [
        failure_of(async { panic!("oops") }),
        failure_of(async { Host::current().unwrap().blocking(|| panic!("oops")).await }),
        failure_of(async {
            let _guard = OnDrop(|| panic!("oops"));
            pending().await
        }),
    ];
    for failure in failures {
        assert_eq!(failure.to_string(), "a panicked: oops");
    }
    let stray = failure_of(async { drop(tokio::spawn(async { panic!("oops") })) });
    assert!(matches!(stray, Failure::Panicked { .. }));
}

#[test]
fn a_run_that_spins_or_never_ends_fails() {
    let spinning = failure_of(async {
        loop {
            tokio::task::yield_now().await;
        }
    });
    assert!(matches!(spinning, Failure::Spinning { place } if place == "a"));
    let endless = World::try_run(Options::new(1), async |_| pending::<()>().await);
    assert_eq!(endless.result, Err(Failure::TimedOut(3600 * SECOND)));
}

#[test]
fn a_kill_drops_tasks_and_their_destructors_change_nothing() {
    World::run(1, async |world| {
        let machine = world.machine("a");
        let host = machine.boot();
        let file = host.disk().create(Path::new("log")).unwrap();
        file.write_at(0, b"cached").unwrap();
        let results = Arc::new(Mutex::new(Vec::new()));
        let seen = results.clone();
        let guard = OnDrop(move || seen.lock().push(file.truncate(0).is_ok()));
        let _task = host.spawn(async move {
            let _guard = guard;
            pending::<()>().await;
        });
        sleep(SECOND).await;

        machine.kill();
        assert!(timeout(SECOND, host.spawn(async {})).await.is_err());
        assert_eq!(*results.lock(), [false]);
        assert_eq!(machine.disk().read_from("log", 0).unwrap(), b"cached");
        machine.wipe();
        assert_eq!(machine.disk().files("/"), []);
    });
}

#[test]
fn a_pause_freezes_tasks_and_blocking_work() {
    World::run(1, async |world| {
        let machine = world.machine("a");
        let host = machine.boot();
        let (task, work) = (host.spawn(sleep(SECOND)), host.blocking(|| ()));
        let control = host.on(Lane::Control).spawn(sleep(SECOND));
        machine.pause();
        sleep(10 * SECOND).await;
        assert!(!task.is_finished() && !work.is_finished() && !control.is_finished());
        machine.pause_data_lane();
        control.await;
        sleep(SECOND).await;
        assert!(!task.is_finished());
        machine.resume();
        tokio::join!(task, work);
    });
}

#[test]
fn blocking_work_waits_for_a_slow_or_hung_disk() {
    World::run(1, async |world| {
        let machine = world.machine("a");
        let host = machine.boot();
        machine.slow_disk(4 * SECOND);
        host.blocking(|| ()).await;
        assert!(world.elapsed() >= 2 * SECOND);

        machine.hang_disk();
        let mut work = host.blocking(|| ());
        assert!(timeout(60 * SECOND, &mut work).await.is_err());
        machine.restore_disk();
        assert!(timeout(SECOND, work).await.is_ok());
    });
}

#[test]
fn seeds_explore_every_order_of_tasks() {
    let order = |seed| {
        World::run(seed, async |world| {
            let host = world.machine("a").boot();
            let order = Arc::new(Mutex::new(Vec::new()));
            for index in 0..3 {
                let order = order.clone();
                host.spawn(async move { order.lock().push(index) }).detach();
            }
            sleep(SECOND).await;
            order.lock().clone()
        })
    };
    assert_eq!((0..500).map(order).collect::<BTreeSet<_>>().len(), 6);
}

#[test]
fn a_wall_clock_follows_time_and_jumps_alone() {
    World::run(1, async |world| {
        let (a, b) = (world.machine("a").boot(), world.machine("b").boot());
        let start = a.wall_clock_ms();
        world.machine("a").jump_clock(-5000);
        sleep(SECOND).await;
        assert_eq!(a.wall_clock_ms(), start - 4000);
        assert_eq!(b.wall_clock_ms(), start + 1000);
    });
}

#[test]
fn the_trace_has_times_machines_and_notes_and_debug_only_on_request() {
    fn speak() {
        tracing::info!(count = 2, "hello");
        tracing::debug!("detail");
        tracing::warn!(target: "openraft::core", "noise");
    }
    let trace = |debug| {
        let options = Options {
            debug,
            ..Options::new(1)
        };
        let outcome = World::try_run(options, async |world| {
            // A thread with no subscriber is the first to reach the callsites.
            std::thread::spawn(speak).join().unwrap();
            sleep(SECOND).await;
            world.note("begin");
            world.machine("a").boot().spawn(async { speak() }).await;
        });
        outcome.trace.to_string()
    };
    let plain = trace(false);
    assert!(plain.starts_with("    1.000 -            *     begin\n"));
    assert!(plain.ends_with(" a            INFO  hello count=2\n"));
    assert!(trace(true).ends_with(" a            DEBUG detail\n"));
}
