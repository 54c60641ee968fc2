//! The one task that decides, proposes, awaits the commit and replies.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use highwater_host::now;
use highwater_metadata::history::Event;
use highwater_metadata::protection::{IGNORED_ACLS, ignores_acls};
use highwater_metadata::settings::keys;
use highwater_metadata::{Image, Record, overruled_minimum};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::probe;
use super::state::{ControllerState, JOBS_MAX, Job, Jobs};
use crate::decide::{Draft, Subject, cluster, controllers};
use crate::quorum::NotLeader;
use crate::sessions::Sessions;

/// How often sessions are checked.
const TICK: Duration = Duration::from_millis(100);

/// How often while every broker is well and idle.
const TICK_AT_REST: Duration = Duration::from_millis(500);

impl ControllerState {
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
        let mut leadership = self.quorum.leadership();
        let term = *leadership.borrow_and_update();
        self.take_over().await?;
        let _search = self.host.spawn(probe::find_the_silent(self.clone(), now()));
        let _mover = self.host.spawn(self.clone().make_moves());

        let (mut last_turn, mut tick) = (now(), TICK);
        let mut waiting = VecDeque::new();
        loop {
            if waiting.is_empty() {
                let mut batch = Vec::new();
                tokio::select! {
                    biased;
                    _ = jobs.recv_many(&mut batch, JOBS_MAX) => {}
                    _ = timeout(tick, self.wakeup.notified()) => {}
                    Ok(()) = leadership.changed() => {}
                }
                waiting.extend(batch);
            }
            if *self.quorum.leadership().borrow() != term || !self.quorum.has_lease() {
                return Err(NotLeader);
            }
            let version = self.image().version();
            self.take_turn(&mut waiting, &mut last_turn, tick).await?;
            let rest = self.with_sessions(|sessions| sessions.rest(now()));
            tick = match rest {
                Ok(rest) if version == self.image().version() => rest.clamp(TICK, TICK_AT_REST),
                _ => TICK,
            };
        }
    }

    async fn take_over(&self) -> Result<(), NotLeader> {
        self.quorum.confirm().await?;
        let level = match self.image().cluster() {
            None => self.founding_level().await,
            Some(_) => self.image().feature_level(),
        };
        let mut draft = Draft::new(&self.image(), self.file.clone());
        draft.note(
            Subject::Cluster,
            format!("controller {} is active", self.id),
        );
        cluster::take_over(
            &mut draft,
            self.quorum.founding().ok_or(NotLeader)?,
            self.cluster_id.as_deref(),
            level,
        );
        let image = self.commit(draft).await?;

        let minimums = keys::MIN_ISR
            .find(&self.file)
            .zip(keys::MIN_ISR.find(image.configs()));
        if let Some((file, cluster)) = minimums.filter(|(file, cluster)| file != cluster) {
            warn!("{}", overruled_minimum(file, cluster));
        }
        if ignores_acls(&self.file, &image) {
            warn!("{IGNORED_ACLS}");
        }
        self.has_been_active.store(true, Ordering::Release);
        *self.sessions.lock() = Some(Sessions::new(&image, self.file.clone(), now()));

        Ok(())
    }

    /// Makes one change. The jobs that follow an election are left waiting for the next.
    async fn take_turn(
        &self,
        waiting: &mut VecDeque<Job>,
        last_turn: &mut Instant,
        tick: Duration,
    ) -> Result<(), NotLeader> {
        let mut draft = Draft::new(&self.image(), self.file.clone());
        controllers::record_discovered(&mut draft, || self.quorum.discovered_controllers());
        let replies: Vec<_> = self
            .with_sessions(|sessions| {
                let (now, before) = (now(), std::mem::replace(last_turn, now()));
                if now - before > tick + TICK {
                    sessions.discount(now - before - tick, now);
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

    async fn commit(&self, mut draft: Draft) -> Result<Arc<Image>, NotLeader> {
        let untold = draft.take_untold();
        let change = draft.finish(self.host.wall_clock_ms());
        let events = match change.records.last() {
            None => return Ok(self.image()),
            Some(Record::History(events, _)) => events.clone(),
            Some(_) => Vec::new(),
        };
        self.quorum.propose(change).await?;
        events.iter().for_each(|event| log(event));
        untold.iter().for_each(|line| info!("{line}"));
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
