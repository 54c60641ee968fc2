//! Keeps clients to half of the threads that may block, so that followers' reads, syncs and
//! changes of metadata never queue behind a crowd of them.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const FETCHES_AT_ONCE_MAX: usize = 6;

/// A search by time may decompress a batch, so it takes CPU time as well.
const SEARCHES_AT_ONCE_MAX: usize = 2;

pub(crate) struct ClientReads {
    fetches: Arc<Semaphore>,
    searches: Arc<Semaphore>,
}

/// Goes with the read to its thread, since the read outlives a client that leaves.
pub(crate) type Turn = Option<OwnedSemaphorePermit>;

impl Default for ClientReads {
    fn default() -> Self {
        Self {
            fetches: Arc::new(Semaphore::new(FETCHES_AT_ONCE_MAX)),
            searches: Arc::new(Semaphore::new(SEARCHES_AT_ONCE_MAX)),
        }
    }
}

impl ClientReads {
    pub async fn turn_to_fetch(&self) -> Turn {
        self.fetches.clone().acquire_owned().await.ok()
    }

    pub async fn turn_to_search(&self) -> Turn {
        self.searches.clone().acquire_owned().await.ok()
    }
}
