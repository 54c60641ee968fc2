//! A replica's lock, which tells the periodic work that the replica has been used.
//!
//! Whoever takes it may change anything, so no change has to remember to announce itself.
//! Retention takes it of every replica, so even a change that was made without it is seen by then.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use highwater_protocol::PartitionId;
use parking_lot::{Mutex, MutexGuard};

use crate::state::{Round, Signals};

pub(super) struct ReplicaLock<T> {
    id: PartitionId,
    signals: Arc<Signals>,
    /// Whether the next round of each kind will look at it already. A round clears its flag
    /// before it takes the lock, so it either sees a change or is told of it.
    is_listed: [AtomicBool; Round::ALL.len()],
    replica: Mutex<T>,
}

impl<T> ReplicaLock<T> {
    pub fn new(id: PartitionId, signals: Arc<Signals>, replica: T) -> Self {
        Self {
            id,
            signals,
            is_listed: Default::default(),
            replica: Mutex::new(replica),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        let replica = self.replica.lock();
        self.note_use();
        replica
    }

    /// For those who only look.
    pub fn peek(&self) -> impl Deref<Target = T> {
        self.replica.lock()
    }

    /// For periodic work, which would otherwise keep itself busy. It has to call
    /// [`Self::note_use`] if it leaves something for the next checkpoint.
    pub fn lock_unnoticed(&self) -> MutexGuard<'_, T> {
        self.replica.lock()
    }

    pub fn is_locked(&self) -> bool {
        self.replica.is_locked()
    }

    pub fn note_use(&self) {
        for (round, is_listed) in Round::ALL.into_iter().zip(&self.is_listed) {
            if !is_listed.load(Ordering::SeqCst) && !is_listed.swap(true, Ordering::SeqCst) {
                self.signals.used.add(round, self.id);
            }
        }
    }

    pub fn begin_round(&self, round: Round) {
        self.is_listed[round as usize].store(false, Ordering::SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use highwater_protocol::TopicId;

    use super::*;

    #[test]
    fn each_round_hears_of_a_use_once_and_never_of_a_look() {
        let (topic, signals) = (TopicId::from_random(1), Arc::<Signals>::default());
        let id = PartitionId { topic, index: 0 };
        let lock = ReplicaLock::new(id, signals.clone(), 0);
        let run = |round| {
            let used = signals.used.take(round);
            lock.begin_round(round);
            used
        };

        *lock.lock() += 1;
        *lock.lock() += 1;
        assert_eq!(run(Round::Checkpoint), [id]);
        assert_eq!(*lock.peek(), 2);
        assert!(run(Round::Checkpoint).is_empty());

        *lock.lock() += 1;
        assert_eq!(run(Round::Checkpoint), [id]);
        assert_eq!(run(Round::TransactionCheck), [id]);
    }
}
