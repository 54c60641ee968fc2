//! A handle that owns a running task.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

/// Await it for the task's result, or drop it to end the task.
///
/// If the task is lost, to a panic or because its host is going down, the wait never
/// ends. The server turns any panic into the end of the process.
#[must_use = "dropping the handle ends the task"]
#[derive(Debug)]
pub struct Task<T> {
    result: oneshot::Receiver<T>,
    /// Dropping this ends the task, and sending on it detaches the task.
    cancel: Option<oneshot::Sender<()>>,
}

impl<T: Send> Task<T> {
    pub(crate) fn wrap(future: impl Future<Output = T>) -> (Self, impl Future<Output = ()>) {
        let (sender, result) = oneshot::channel();
        let (cancel, cancelled) = oneshot::channel();
        let run = async move {
            tokio::select! {
                biased;
                Err(_) = cancelled => {}
                value = future => drop(sender.send(value)),
            }
        };
        let cancel = Some(cancel);
        (Self { result, cancel }, run)
    }

    pub(crate) fn wrap_blocking(work: impl FnOnce() -> T) -> (Self, impl FnOnce()) {
        let (sender, result) = oneshot::channel();
        let cancel = None;
        (Self { result, cancel }, move || drop(sender.send(work())))
    }

    /// As `wrap_blocking`, but the work is skipped if the handle is dropped first.
    pub(crate) fn wrap_queued(work: impl FnOnce() -> T) -> (Self, impl FnOnce()) {
        let (sender, result) = oneshot::channel();
        let (cancel, mut cancelled) = oneshot::channel();
        let run = move || {
            if cancelled.try_recv() != Err(oneshot::error::TryRecvError::Closed) {
                drop(sender.send(work()));
            }
        };
        let cancel = Some(cancel);
        (Self { result, cancel }, run)
    }

    /// Lets the task run on with no owner.
    pub fn detach(mut self) {
        if let Some(cancel) = self.cancel.take() {
            let _ = cancel.send(());
        }
    }

    pub fn is_finished(&self) -> bool {
        self.result.is_terminated() || !self.result.is_empty()
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        if self.result.is_terminated() {
            return Poll::Pending;
        }
        match Pin::new(&mut self.result).poll(context) {
            Poll::Ready(Ok(value)) => Poll::Ready(value),
            Poll::Ready(Err(_)) | Poll::Pending => Poll::Pending,
        }
    }
}
