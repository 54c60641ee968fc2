//! The one task that decides, proposes, awaits the commit and replies.

pub(crate) mod probe;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_host::{Host, now};
use highwater_metadata::control::ControlError;
use highwater_metadata::history::Event;
use highwater_metadata::settings::{Settings, keys};
use highwater_metadata::{Configs, Image, ImageVersion, Record, overruled_minimum};
use highwater_protocol::{Endpoint, Identity, IncarnationId, NodeId, Refusal};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::decide::{Draft, Subject, cluster};
use crate::quorum::{NotLeader, Quorum};
use crate::sessions::Sessions;

/// How often sessions are checked.
const TICK: Duration = Duration::from_millis(100);

/// How many requests may wait for a decision, and so how many share one commit at most.
const JOBS_MAX: usize = 256;

/// Decides a request, and returns what answers it once the outcome is committed.
type Job =
    Box<dyn FnOnce(&mut Draft, &mut Sessions) -> Box<dyn FnOnce(ImageVersion) + Send> + Send>;

/// What the deciding task shares with the connections.
pub(crate) struct Core {
    pub id: NodeId,
    pub incarnation: IncarnationId,
    pub host: Host,
    pub quorum: Quorum,
    pub voters: BTreeMap<NodeId, Endpoint>,
    cluster_id: Option<String>,
    file: Arc<Configs>,
    /// Present while this controller is active.
    sessions: Mutex<Option<Sessions>>,
    jobs: mpsc::Sender<Job>,
    /// Rung when a session calls for a change.
    pub bell: Notify,
}

pub(crate) struct Jobs(mpsc::Receiver<Job>);

impl Core {
    pub fn new(
        host: Host,
        settings: &Settings,
        incarnation: IncarnationId,
        quorum: Quorum,
    ) -> (Arc<Self>, Jobs) {
        let (jobs, queue) = mpsc::channel(JOBS_MAX);
        let core = Self {
            id: settings.node_id,
            incarnation,
            host,
            quorum,
            voters: settings.voters.clone(),
            cluster_id: settings.cluster_id.clone(),
            file: Arc::new(settings.explicit.clone()),
            sessions: Mutex::new(None),
            jobs,
            bell: Notify::new(),
        };
        (Arc::new(core), Jobs(queue))
    }

    pub fn image(&self) -> Arc<Image> {
        self.quorum.published().borrow().image.clone()
    }

    pub fn identity(&self) -> Identity {
        let ready = self.quorum.leadership().borrow().leader.is_some();
        Identity {
            node: self.id,
            incarnation: self.incarnation,
            founding: self.quorum.founding(),
            ready,
        }
    }

    pub fn not_controller(&self) -> ControlError {
        ControlError::NotController {
            leader: self.quorum.leadership().borrow().leader,
        }
    }

    /// Fails unless this controller is active and in touch with a majority.
    pub fn with_sessions<T>(
        &self,
        use_them: impl FnOnce(&mut Sessions) -> T,
    ) -> Result<T, ControlError> {
        let mut sessions = self.sessions.lock();
        let sessions = sessions.as_mut().filter(|_| self.quorum.has_lease());
        sessions.map(use_them).ok_or_else(|| self.not_controller())
    }

    /// Runs a decision in its turn. Its result, even a refusal, is given only once a
    /// majority has confirmed that it was made on the latest image.
    pub async fn decide<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Draft, &mut Sessions) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<(T, ImageVersion), ControlError> {
        self.with_sessions(|_| ())?;
        let (reply, decided) = oneshot::channel();
        let job: Job = Box::new(move |draft, sessions| {
            let result = decide(draft, sessions);
            Box::new(move |version| drop(reply.send(result.map(|output| (output, version)))))
        });
        self.jobs
            .send(job)
            .await
            .map_err(|_| self.not_controller())?;
        Ok(decided.await.map_err(|_| self.not_controller())??)
    }

    /// Sends the brokers elsewhere. Call once the deciding task is dropped.
    pub fn retire(&self) {
        *self.sessions.lock() = None;
    }

    /// Is the active controller whenever the quorum makes this node its leader.
    pub async fn run(self: Arc<Self>, Jobs(mut jobs): Jobs) {
        let mut leadership = self.quorum.leadership();
        loop {
            tokio::select! {
                biased;
                Some(refused) = jobs.recv() => {
                    drop(refused);
                    continue;
                }
                _ = leadership.wait_for(|leadership| leadership.leader == Some(self.id)) => {}
            }
            let Err(NotLeader) = self.lead(&mut jobs).await;
            if self.sessions.lock().take().is_some() {
                info!("controller {} is no longer active", self.id);
            }
            sleep(TICK).await;
        }
    }

    async fn lead(
        self: &Arc<Self>,
        jobs: &mut mpsc::Receiver<Job>,
    ) -> Result<std::convert::Infallible, NotLeader> {
        let term = *self.quorum.leadership().borrow();
        self.take_over().await?;
        let _search = self.host.spawn(probe::find_the_silent(self.clone(), now()));

        let mut last_turn = now();
        let mut waiting = VecDeque::new();
        loop {
            if waiting.is_empty() {
                let mut batch = Vec::new();
                tokio::select! {
                    biased;
                    _ = jobs.recv_many(&mut batch, JOBS_MAX) => {}
                    _ = timeout(TICK, self.bell.notified()) => {}
                }
                waiting.extend(batch);
            }
            if *self.quorum.leadership().borrow() != term || !self.quorum.has_lease() {
                return Err(NotLeader);
            }
            self.take_turn(&mut waiting, &mut last_turn).await?;
        }
    }

    async fn take_over(&self) -> Result<(), NotLeader> {
        self.quorum.confirm().await?;
        let mut draft = Draft::new(&self.image(), self.file.clone());
        draft.note(
            Subject::Cluster,
            format!("controller {} is active", self.id),
        );
        cluster::take_over(
            &mut draft,
            self.quorum.founding().ok_or(NotLeader)?,
            self.cluster_id.as_deref(),
        );
        let image = self.commit(draft).await?;

        let minimums = keys::MIN_ISR
            .find(&self.file)
            .zip(keys::MIN_ISR.find(image.configs()));
        if let Some((file, cluster)) = minimums.filter(|(file, cluster)| file != cluster) {
            warn!("{}", overruled_minimum(file, cluster));
        }
        *self.sessions.lock() = Some(Sessions::new(&image, self.file.clone(), now()));

        Ok(())
    }

    /// Makes one change. The jobs that follow an election are left waiting for the next.
    async fn take_turn(
        &self,
        waiting: &mut VecDeque<Job>,
        last_turn: &mut Instant,
    ) -> Result<(), NotLeader> {
        let mut draft = Draft::new(&self.image(), self.file.clone());
        let replies: Vec<_> = self
            .with_sessions(|sessions| {
                let (now, before) = (now(), std::mem::replace(last_turn, now()));
                if now - before > 2 * TICK {
                    sessions.discount(now - before - TICK, now);
                }
                sessions.reconcile(&mut draft, now);
                let mut replies = Vec::new();
                while !draft.has_elected()
                    && let Some(job) = waiting.pop_front()
                {
                    replies.push(job(&mut draft, sessions));
                }
                sessions.review_leaders(&mut draft, now);
                replies
            })
            .map_err(|_| NotLeader)?;

        if draft.is_empty() && !replies.is_empty() {
            self.quorum.confirm().await?;
        }
        let version = self.commit(draft).await?.version();
        replies.into_iter().for_each(|reply| reply(version));
        Ok(())
    }

    async fn commit(&self, draft: Draft) -> Result<Arc<Image>, NotLeader> {
        let change = draft.finish(self.host.wall_clock_ms());
        let events = match change.records.last() {
            None => return Ok(self.image()),
            Some(Record::History(events, _)) => events.clone(),
            Some(_) => Vec::new(),
        };
        self.quorum.propose(change).await?;
        events.iter().for_each(|event| log(event));
        Ok(self.image())
    }
}

/// The log outlasts the history, so it names every partition that may have lost data.
fn log(event: &Event) {
    if event.may_have_lost_data {
        for (topic, index) in event.partitions() {
            warn!("{topic}-{index}: {}", event.text);
        }
    } else {
        info!("{event}");
    }
}
