//! The tasks and blocking jobs of one role, which end together.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::{BoxFuture, Host};

/// Owns the tasks and blocking jobs that are started through its host, detached or not.
/// Dropping it cancels the tasks.
///
/// Compute jobs are left out, since clients decide how long those take.
#[derive(Debug, Default)]
pub struct TaskGroup(Tracking);

impl TaskGroup {
    /// The same machine and lane, with tasks and jobs going to this group and no other.
    pub fn host(&self, host: &Host) -> Host {
        Host {
            group: Some(self.0.clone()),
            ..host.clone()
        }
    }

    /// Cancels the tasks, and waits until they and the blocking jobs have ended. A job cannot be
    /// interrupted, so a disk that hangs holds this up.
    pub async fn stop(&self) {
        let Tracking { cancel, tracker } = &self.0;
        cancel.cancel();
        tracker.close();
        tracker.wait().await;
    }
}

impl Drop for TaskGroup {
    fn drop(&mut self) {
        self.0.cancel.cancel();
    }
}

/// What a host knows of its group.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tracking {
    cancel: CancellationToken,
    tracker: TaskTracker,
}

impl Tracking {
    pub fn task(&self, task: BoxFuture<'static, ()>) -> BoxFuture<'static, ()> {
        // Each poll locks the token, so tasks do not share one.
        let cancel = self.cancel.child_token();
        Box::pin(self.tracker.track_future(async move {
            tokio::select! {
                biased;
                () = cancel.cancelled() => {}
                () = task => {}
            }
        }))
    }
}

impl Host {
    /// Makes the group wait for `job`, from now until it has run or been dropped.
    pub(crate) fn tracked(&self, job: impl FnOnce() + Send + 'static) -> Box<dyn FnOnce() + Send> {
        let token = self.group.as_ref().map(|group| group.tracker.token());
        Box::new(move || {
            job();
            drop(token);
        })
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::{Arc, mpsc};

    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    fn group() -> (TaskGroup, Host) {
        let group = TaskGroup::default();
        let host = group.host(&Host::on_current_runtime());
        (group, host)
    }

    #[tokio::test]
    async fn a_stop_returns_once_even_a_detached_task_has_let_go_of_what_it_held() {
        let ((group, host), held) = (group(), Arc::new(()));
        let holding = held.clone();
        let task = host.spawn(async move {
            let _holding = holding;
            pending::<()>().await;
        });
        task.detach();
        tokio::task::yield_now().await;

        group.stop().await;
        assert_eq!(Arc::strong_count(&held), 1);
    }

    #[tokio::test]
    async fn a_stop_waits_for_a_blocking_job_whose_handle_is_gone() {
        let (group, host) = group();
        let (release, released) = mpsc::channel::<()>();
        drop(host.blocking(move || released.recv()));

        assert!(group.stop().now_or_never().is_none());
        drop(release);
        group.stop().await;
    }

    #[tokio::test]
    async fn a_task_that_is_started_after_the_group_is_dropped_never_runs() {
        let (group, host) = group();
        drop(group);
        let (tell, told) = oneshot::channel();
        host.spawn(async { tell.send(()) }).detach();
        assert!(told.await.is_err());
    }
}
