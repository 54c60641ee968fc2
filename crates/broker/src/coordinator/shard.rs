//! One shard: its steps and its timers.
//!
//! A shard's state changes as soon as its records are in the leader's log. What keeps
//! that safe is that no answer leaves until the log, as it then stood, is committed.
//!
//! A brief step runs where it is asked for, under the lock. A long one goes to the host's compute
//! threads, and borrows the state only once it runs there. So no thread waits for the lock during
//! a long step, and a brief step never waits for other shards' work.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use highwater_host::{CpuPool, CpuShare, Host};
use highwater_metadata::Image;
use highwater_protocol::{ErrorCode, LeaderEpoch, PartitionId};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout_at};

use super::journal::{Appender, Moment, ShardLog, coordinator_error};
use super::loader;
use super::machine::StateMachine;
use crate::partition::Partition;
use crate::state::MetadataCache;

/// How long a new shard's requests wait for it to load, which spares their clients a back-off.
const LOAD_WAIT_MAX: Duration = Duration::from_millis(500);

/// One step of the state machine.
pub(crate) trait Step<M: StateMachine, T>:
    FnOnce(&mut M, Moment<'_>, &mut Appender<'_, M::Content>) -> T + Send + 'static
{
}

impl<M: StateMachine, T, F> Step<M, T> for F where
    F: FnOnce(&mut M, Moment<'_>, &mut Appender<'_, M::Content>) -> T + Send + 'static
{
}

/// What a step came to.
pub(crate) struct Stepped<T> {
    pub outcome: T,
    pub was_long: bool,
}

enum Slot<M> {
    Ready(Box<M>),
    /// A long step has the state.
    Lent,
    /// Before loading ends, and after leadership does, the error to answer with.
    Absent(ErrorCode),
}

/// One partition of an internal topic, for one leader epoch.
pub(crate) struct CoordinatorShard<M> {
    log: ShardLog,
    host: Host,
    metadata: Arc<MetadataCache>,
    commit_timeout: Duration,
    slot: Mutex<Slot<M>>,
    /// Until then, a step waits for the state to be loaded.
    load_deadline: Instant,
    /// Long steps queue here, so that none takes up a compute thread to wait for another.
    turn: Arc<tokio::sync::Mutex<()>>,
    share: CpuShare,
    /// Notified when the state is no longer lent.
    returned: Notify,
    /// Notified when the next deadline moves closer.
    rescheduled: Notify,
}

impl<M: StateMachine> CoordinatorShard<M> {
    pub(super) fn new(
        host: Host,
        metadata: Arc<MetadataCache>,
        commit_timeout: Duration,
        partition: Arc<Partition>,
        epoch: LeaderEpoch,
    ) -> Self {
        Self {
            log: ShardLog {
                partition,
                epoch,
                quiet_until: Mutex::default(),
            },
            host,
            metadata,
            commit_timeout,
            slot: Mutex::new(Slot::Absent(ErrorCode::CoordinatorLoadInProgress)),
            load_deadline: Instant::now() + LOAD_WAIT_MAX,
            turn: Arc::default(),
            share: CpuShare::default(),
            returned: Notify::new(),
            rescheduled: Notify::new(),
        }
    }

    pub fn id(&self) -> PartitionId {
        self.log.partition.id
    }

    /// The error that it answers with, unless it is loaded.
    pub fn absence(&self) -> Option<ErrorCode> {
        match *self.slot.lock() {
            Slot::Absent(error) => Some(error),
            Slot::Ready(_) | Slot::Lent => None,
        }
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.log.epoch
    }

    pub fn partition(&self) -> &Partition {
        &self.log.partition
    }

    /// Dropping the state answers those who wait with NOT_COORDINATOR.
    pub(super) fn resign(&self) {
        let resigned = Slot::Absent(ErrorCode::NotCoordinator);
        let state = mem::replace(&mut *self.slot.lock(), resigned);
        self.returned.notify_waiters();
        self.host.compute(&self.share, || drop(state)).detach();
    }

    /// Fills the slot, unless the shard has resigned.
    fn put(&self, next: Slot<M>) {
        let mut slot = self.slot.lock();
        if !matches!(*slot, Slot::Absent(ErrorCode::NotCoordinator)) {
            *slot = next;
        }
        drop(slot);
        self.returned.notify_waiters();
    }

    /// Takes the step for `event`, here if it is brief and on a compute thread if not.
    pub async fn step<T: Send + 'static>(
        self: &Arc<Self>,
        event: M::Event<'_>,
        step: impl Step<M, T>,
    ) -> Result<Stepped<T>, ErrorCode> {
        self.await_load().await;
        let step = match self.step_if_brief(event, step).await? {
            Ok(stepped) => return Ok(stepped),
            Err(step) => step,
        };
        // A step ahead of this one may do what makes it long, such as an assignment.
        let turn = self.turn.clone().lock_owned().await;
        match self.step_if_brief(event, step).await? {
            Ok(stepped) => Ok(stepped),
            Err(step) => self.step_in_turn(turn, &self.share, event, step).await,
        }
    }

    /// Takes a step on a compute thread. The caller's thread takes no lock that a disk can hold.
    pub async fn long_step<T: Send + 'static>(
        self: &Arc<Self>,
        event: M::Event<'_>,
        step: impl Step<M, T>,
    ) -> Result<Stepped<T>, ErrorCode> {
        self.await_load().await;
        let turn = self.turn.clone().lock_owned().await;
        self.step_in_turn(turn, &self.share, event, step).await
    }

    /// A long step for a survey, which has no time to wait behind clients' work in each shard.
    pub async fn survey_step<T: Send + 'static>(
        self: &Arc<Self>,
        event: M::Event<'_>,
        step: impl Step<M, T>,
    ) -> Result<Stepped<T>, ErrorCode> {
        self.await_load().await;
        let turn = self.turn.clone().lock_owned().await;
        let share = CpuShare::on(CpuPool::Surveys);
        self.step_in_turn(turn, &share, event, step).await
    }

    async fn await_load(&self) {
        while Instant::now() < self.load_deadline {
            let changed = self.returned.notified();
            if self.absence() != Some(ErrorCode::CoordinatorLoadInProgress) {
                return;
            }
            let _ = timeout_at(self.load_deadline, changed).await;
        }
    }

    /// Gives a long step back.
    async fn step_if_brief<T, S: Step<M, T>>(
        &self,
        event: M::Event<'_>,
        step: S,
    ) -> Result<Result<Stepped<T>, S>, ErrorCode> {
        // One request may ask for a great many steps.
        consume_budget().await;
        loop {
            let returned = self.returned.notified();
            match &mut *self.slot.lock() {
                Slot::Absent(error) => return Err(*error),
                Slot::Lent => {}
                Slot::Ready(state) => {
                    let image = self.metadata.image();
                    let moment = self.moment(&image);
                    if !state.is_brief(event, moment) {
                        return Ok(Err(step));
                    }
                    let outcome = self.take_step(state, moment, M::content(event), step);
                    let was_long = false;
                    return Ok(Ok(Stepped { outcome, was_long }));
                }
            }
            returned.await;
        }
    }

    async fn step_in_turn<T: Send + 'static>(
        self: &Arc<Self>,
        turn: OwnedMutexGuard<()>,
        share: &CpuShare,
        event: M::Event<'_>,
        step: impl Step<M, T>,
    ) -> Result<Stepped<T>, ErrorCode> {
        let (shard, content) = (self.clone(), M::content(event));
        let job = move || {
            let mut state = shard.lend(&turn)?;
            let outcome = shard.take_step(
                &mut state,
                shard.moment(&shard.metadata.image()),
                content,
                step,
            );
            shard.put(Slot::Ready(state));
            let was_long = true;
            Ok(Stepped { outcome, was_long })
        };
        self.host.compute(share, job).await
    }

    fn lend(&self, _turn: &OwnedMutexGuard<()>) -> Result<Box<M>, ErrorCode> {
        let mut slot = self.slot.lock();
        match mem::replace(&mut *slot, Slot::Lent) {
            Slot::Ready(state) => Ok(state),
            Slot::Lent => unreachable!("the state is lent only to the step whose turn it is"),
            Slot::Absent(error) => {
                *slot = Slot::Absent(error);
                Err(error)
            }
        }
    }

    /// The image must be taken with the state in hand, so that a shard never sees it go back.
    fn moment<'a>(&self, image: &'a Image) -> Moment<'a> {
        Moment {
            now: highwater_host::now(),
            wall_clock_ms: self.host.wall_clock_ms(),
            image,
        }
    }

    /// Also passes on the answers that the step makes due.
    fn take_step<T>(
        &self,
        state: &mut M,
        moment: Moment<'_>,
        content: M::Content,
        step: impl Step<M, T>,
    ) -> T {
        let deadline = state.next_deadline();
        let mut journal = Appender {
            log: &self.log,
            moment,
            content,
        };
        let outcome = step(state, moment, &mut journal);
        state.wake_waiters();
        if state
            .next_deadline()
            .is_some_and(|next| deadline.is_none_or(|deadline| next < deadline))
        {
            self.rescheduled.notify_one();
        }
        outcome
    }

    /// Waits until all that the shard has written so far is committed.
    pub fn committed(&self) -> impl Future<Output = Result<(), ErrorCode>> + use<M> {
        let commit = self.log.partition.commit_of_log(self.log.epoch);
        let deadline = Instant::now() + self.commit_timeout;
        async move {
            commit
                .map_err(coordinator_error)?
                .wait(deadline)
                .await
                .map_err(coordinator_error)
        }
    }

    /// Goes on until the shard resigns and this task is ended.
    pub(super) async fn run(self: Arc<Self>, empty: M) {
        let set_blocked = |is_blocked| {
            self.put(Slot::Absent(match is_blocked {
                true => ErrorCode::CoordinatorNotAvailable,
                false => ErrorCode::CoordinatorLoadInProgress,
            }));
        };
        let state = loader::load(&self.host, empty, &self.log, &self.share, set_blocked).await;
        self.put(Slot::Ready(Box::new(state)));
        tokio::join!(biased; self.expire(), self.forget_deleted_topics());
    }

    async fn expire(self: &Arc<Self>) {
        let expire = |state: &mut M, moment: Moment<'_>, journal: &mut Appender<'_, M::Content>| {
            state.expire(moment, journal);
            state.next_deadline()
        };
        while let Ok(stepped) = self.step(M::TIMEOUTS, expire).await {
            match stepped.outcome {
                Some(deadline) => {
                    drop(timeout_at(deadline.into(), self.rescheduled.notified()).await)
                }
                None => self.rescheduled.notified().await,
            }
        }
    }

    async fn forget_deleted_topics(self: &Arc<Self>) {
        let mut deletions = self.metadata.topic_deletions.subscribe();
        loop {
            let forget = M::forget_deleted_topics;
            let _ = self.step(M::TOPICS_DELETED, forget).await;
            let _ = deletions.changed().await;
        }
    }
}
