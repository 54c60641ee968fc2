//! A process's tasks, which can be frozen and dropped together.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use highwater_host::{BoxFuture, Lane};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Sleep, sleep};

use super::life::Life;
use super::supervisor::{Supervisor, Turn};

pub(super) struct Process {
    pub life: Arc<Life>,
    supervisor: Arc<Supervisor>,
    runtime: Handle,
    tasks: Mutex<Tasks>,
}

#[derive(Default)]
struct Tasks {
    spawned: u64,
    wakers: BTreeMap<u64, Waker>,
    frozen: Vec<Lane>,
}

impl Process {
    pub fn new(machine: Arc<str>, supervisor: Arc<Supervisor>) -> Self {
        Self {
            life: Arc::new(Life::begin(machine)),
            supervisor,
            runtime: Handle::current(),
            tasks: Mutex::default(),
        }
    }

    pub fn spawn(self: &Arc<Self>, lane: Lane, future: BoxFuture<'static, ()>) {
        let id = {
            let mut tasks = self.tasks.lock();
            tasks.spawned += 1;
            tasks.spawned
        };
        self.runtime.spawn(Scheduled {
            process: self.clone(),
            id,
            lane,
            future: Some(future),
            stall: None,
        });
    }

    /// Freezes these lanes and thaws any other.
    pub fn freeze(&self, lanes: &[Lane]) {
        let mut tasks = self.tasks.lock();
        tasks.frozen = lanes.to_vec();
        tasks.wakers.values().for_each(Waker::wake_by_ref);
    }

    /// No task is polled again. Each is dropped on its next turn and not here, since the
    /// caller may be one of them, holding a lock that another's destructor takes.
    pub fn end(&self) {
        self.life.end();
        self.freeze(&[]);
    }
}

struct Scheduled {
    process: Arc<Process>,
    id: u64,
    lane: Lane,
    future: Option<BoxFuture<'static, ()>>,
    stall: Option<Pin<Box<Sleep>>>,
}

impl Future for Scheduled {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let task = self.get_mut();
        let (life, supervisor) = (&task.process.life, &task.process.supervisor);
        let Some(future) = task.future.as_mut().filter(|_| !life.is_over()) else {
            return Poll::Ready(());
        };
        {
            let mut tasks = task.process.tasks.lock();
            let waker = tasks.wakers.entry(task.id);
            waker.or_insert_with(|| context.waker().clone());
            if tasks.frozen.contains(&task.lane) {
                return Poll::Pending;
            }
        }
        if let Some(stall) = &mut task.stall {
            ready!(stall.as_mut().poll(context));
            task.stall = None;
        }

        supervisor.count_step(&life.machine);
        match supervisor.draw_turn() {
            Turn::Run => {
                let polled = supervisor.step(life, || future.as_mut().poll(context));
                supervisor.observe(life);
                return polled.unwrap_or(Poll::Ready(()));
            }
            Turn::Yield => {}
            Turn::Stall(duration) => task.stall = Some(Box::pin(sleep(duration))),
        }
        context.waker().wake_by_ref();
        Poll::Pending
    }
}

impl Drop for Scheduled {
    fn drop(&mut self) {
        let (process, future) = (&self.process, self.future.take());
        process.tasks.lock().wakers.remove(&self.id);
        process.supervisor.step(&process.life, || drop(future));
    }
}
