//! Watches every step of a run for panics and spinning, and shuffles the steps.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use super::Chance;
use super::life::Life;
use super::trace::Recorder;

/// More polls than this at one instant mean that nothing will ever wait for the clock.
const STEPS_PER_INSTANT_MAX: u32 = 500_000;

/// Only the first steps of an instant may stall, or stalls would let a spin pass for work.
const STALLING_STEPS_MAX: u32 = 32;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the simulator cannot run: {0}")]
    CannotStart(String),
    #[error("{place} panicked: {message}")]
    Panicked { place: String, message: String },
    #[error("{place} is spinning, and the clock cannot advance")]
    Spinning { place: String },
    #[error("the run did not end within {0:?} of simulated time")]
    TimedOut(Duration),
    #[error("check `{check}`: {detail}")]
    Violated { check: &'static str, detail: String },
}

impl Failure {
    pub(super) fn of_panic(place: &str, panic: &(dyn Any + Send)) -> Self {
        let message = (panic.downcast_ref::<String>().map(String::as_str))
            .or_else(|| panic.downcast_ref::<&str>().copied());
        Self::Panicked {
            place: place.to_owned(),
            message: message.unwrap_or("no message").to_owned(),
        }
    }
}

/// What a task that is ready does next.
pub(super) enum Turn {
    Run,
    /// It goes to the back of the queue.
    Yield,
    /// Its thread loses the processor for a while.
    Stall(Duration),
}

pub(super) struct Supervisor {
    recorder: Arc<Recorder>,
    state: Mutex<State>,
    observer: Mutex<Option<Observer>>,
}

pub(super) type Observer = Box<dyn FnMut(&str) + Send>;

struct State {
    chance: Chance,
    yield_one_in: usize,
    stall_one_in: usize,
    instant: Duration,
    steps: u32,
    failure: Option<Failure>,
    watcher: Option<Waker>,
}

impl Supervisor {
    pub fn new(recorder: Arc<Recorder>, mut chance: Chance) -> Self {
        let state = Mutex::new(State {
            yield_one_in: chance.pick(&[3, 8, 32]),
            stall_one_in: chance.pick(&[0, 100, 1000]),
            chance,
            instant: Duration::ZERO,
            steps: 0,
            failure: None,
            watcher: None,
        });
        Self {
            recorder,
            state,
            observer: Mutex::default(),
        }
    }

    pub fn set_observer(&self, observer: Option<Observer>) {
        *self.observer.lock() = observer;
    }

    pub fn observe(&self, life: &Life) {
        if let Some(observer) = &mut *self.observer.lock() {
            observer(&life.machine);
        }
    }

    pub fn fail(&self, failure: Failure) {
        self.state.lock().fail(failure);
    }

    pub fn count_step(&self, place: &str) {
        let now = self.recorder.elapsed();
        let mut state = self.state.lock();
        if state.instant != now {
            (state.instant, state.steps) = (now, 0);
        }
        state.steps += 1;
        if state.steps > STEPS_PER_INSTANT_MAX {
            let place = place.to_owned();
            state.fail(Failure::Spinning { place });
        }
    }

    pub fn draw_turn(&self) -> Turn {
        let state = &mut *self.state.lock();
        if state.chance.one_in(state.yield_one_in) {
            Turn::Yield
        } else if state.steps < STALLING_STEPS_MAX && state.chance.one_in(state.stall_one_in) {
            Turn::Stall(state.chance.millis(1..=3))
        } else {
            Turn::Run
        }
    }

    /// Runs some of a process's code. `None` means that it panicked, and the run has failed.
    pub fn step<T>(&self, life: &Arc<Life>, code: impl FnOnce() -> T) -> Option<T> {
        self.recorder.set_running(Some(life.clone()));
        let result = catch_unwind(AssertUnwindSafe(code));
        self.recorder.set_running(None);
        let failed = result.map_err(|panic| Failure::of_panic(&life.machine, &*panic));
        failed
            .map_err(|failure| self.state.lock().fail(failure))
            .ok()
    }

    pub fn failure(&self) -> Option<Failure> {
        self.state.lock().failure.clone()
    }

    pub async fn failed(&self) -> Failure {
        poll_fn(|context| {
            let mut state = self.state.lock();
            state.watcher = Some(context.waker().clone());
            state.failure.clone().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl State {
    fn fail(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
        if let Some(watcher) = self.watcher.take() {
            watcher.wake();
        }
    }
}
