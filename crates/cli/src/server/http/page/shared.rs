//! A value that is costly to take, and that all viewers share for a while.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// How long past its life a value may stand in for one that is being taken.
const GRACE: Duration = Duration::from_secs(5);

/// A value, and when it was taken.
type Taken<T> = (Instant, Arc<T>);

/// Nothing is taken unless someone asks, and never twice at once.
pub(super) struct Shared<T> {
    latest: Arc<Mutex<Option<Taken<T>>>>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self {
            latest: Arc::default(),
            turn: Arc::default(),
        }
    }
}

impl<T: Send + Sync + 'static> Shared<T> {
    /// A value that is no older than `life`. `take` is given the one before.
    pub async fn current<F>(&self, life: Duration, take: impl FnOnce(Option<Arc<T>>) -> F) -> Arc<T>
    where
        F: Future<Output = T> + Send + 'static,
    {
        if let Some(value) = self.younger_than(life) {
            return value;
        }
        let turn = self.turn.clone().lock_owned().await;
        if let Some(value) = self.younger_than(life) {
            return value;
        }
        let (latest, taking) = (self.latest.clone(), take(self.younger_than(Duration::MAX)));
        // In a task of its own, so that it is not in vain if this viewer leaves.
        let taken = tokio::spawn(async move {
            let value = Arc::new(taking.await);
            *latest.lock() = Some((Instant::now(), value.clone()));
            drop(turn);
            value
        });
        match taken.await {
            Ok(value) => value,
            // A panic ends the process, so the runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    }

    /// As [`Self::current`], but only one viewer waits for a new value. So a node that is slow to
    /// answer does not tie up a connection for each open tab.
    pub async fn recent<F>(&self, life: Duration, take: impl FnOnce(Option<Arc<T>>) -> F) -> Arc<T>
    where
        F: Future<Output = T> + Send + 'static,
    {
        let is_being_taken = self.turn.try_lock().is_err();
        let life = if is_being_taken { life + GRACE } else { life };
        self.current(life, take).await
    }

    fn younger_than(&self, age: Duration) -> Option<Arc<T>> {
        let (taken_at, value) = self.latest.lock().clone()?;
        (taken_at.elapsed() < age).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use tokio::sync::oneshot;

    use super::*;

    async fn next(before: Option<Arc<u32>>) -> u32 {
        tokio::task::yield_now().await;
        before.map_or(1, |it| *it + 1)
    }

    #[tokio::test]
    async fn a_crowd_shares_one_value() {
        let shared = Shared::default();
        let asked = (0..100).map(|_| shared.recent(Duration::from_hours(1), next));
        assert!(join_all(asked).await.iter().all(|value| **value == 1));
        assert_eq!(*shared.current(Duration::ZERO, next).await, 2);
    }

    #[tokio::test]
    async fn a_slow_value_holds_up_only_its_asker_and_outlives_it() {
        let shared = Shared::default();
        shared.current(Duration::ZERO, next).await;
        let (finish, finished) = oneshot::channel();
        let slow = shared.recent(Duration::ZERO, |_| async { finished.await.unwrap() });
        assert_eq!(slow.now_or_never(), None);

        let other = shared.recent(Duration::ZERO, next).now_or_never();
        assert_eq!(other.as_deref(), Some(&1));
        finish.send(7).unwrap();
        assert_eq!(*shared.current(Duration::ZERO, next).await, 8);
    }
}
