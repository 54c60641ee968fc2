//! The task that takes writes to the journal, in order, with one sync for all that wait.

use std::time::Duration;

use highwater_host::Host;
use openraft::storage::IOFlushed;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::journal::{Journal, JournalRecord, WriteError};
use crate::quorum::QuorumError;
use crate::quorum::error::Failure;
use crate::quorum::types::Types;

/// Raft stalls when this many writes wait, so a leader with a stuck disk is replaced.
pub(crate) const QUEUED_WRITES_MAX: usize = 256;
const FULL_DISK_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Write {
    /// Records that stand in for all earlier ones.
    pub replacement: Option<Vec<JournalRecord>>,
    /// Records to append. Beside a replacement, they serve if the disk has no room for that.
    pub addition: Option<Vec<JournalRecord>>,
    pub done: Done,
}

/// Two ways to make the same writes durable. At least one is there.
struct Batch {
    replacement: Option<Vec<JournalRecord>>,
    addition: Option<Vec<JournalRecord>>,
}

impl Batch {
    fn add(
        &mut self,
        replacement: Option<Vec<JournalRecord>>,
        addition: Option<Vec<JournalRecord>>,
    ) {
        if replacement.is_some() {
            self.replacement = replacement;
        } else if let Some(records) = &mut self.replacement {
            records.extend(addition.iter().flatten().cloned());
        }
        self.addition = (self.addition.take().zip(addition)).map(|(mut records, more)| {
            records.extend(more);
            records
        });
    }

    fn write_to(&self, journal: &mut Journal) -> Result<(), WriteError> {
        let replaced = (self.replacement.as_ref()).map(|records| journal.replace(records));
        match (replaced, &self.addition) {
            (None | Some(Err(WriteError::Full(_))), Some(records)) => journal.append(records),
            (replaced, _) => replaced.unwrap_or(Ok(())),
        }
    }
}

/// Who is told that a write is durable. If it fails, it is dropped untold.
pub(crate) enum Done {
    Nobody,
    Caller(oneshot::Sender<()>),
    Raft(IOFlushed<Types>),
}

pub(crate) struct Writer {
    pub host: Host,
    pub queue: mpsc::Receiver<Write>,
    pub stop: CancellationToken,
    pub failure: Failure,
}

impl Writer {
    /// Ends, releasing the directory, at the first failure or when told to stop.
    pub async fn run(mut self, mut journal: Journal) {
        loop {
            let mut writes = Vec::new();
            tokio::select! {
                biased;
                1.. = self.queue.recv_many(&mut writes, QUEUED_WRITES_MAX) => {}
                () = self.stop.cancelled() => return,
            }

            let mut batch = Batch {
                replacement: None,
                addition: Some(Vec::new()),
            };
            let mut waiters = Vec::new();
            for write in writes {
                batch.add(write.replacement, write.addition);
                waiters.push(write.done);
            }
            journal = match self.write(journal, batch).await {
                Ok(Some(journal)) => journal,
                Ok(None) => return,
                Err(error) => return self.failure.report(error),
            };

            for waiter in waiters {
                match waiter {
                    Done::Nobody => {}
                    Done::Caller(caller) => drop(caller.send(())),
                    Done::Raft(callback) => callback.io_completed(Ok(())),
                }
            }
        }
    }

    /// Waits for space if the disk is full, and gives nothing back if stopped meanwhile.
    async fn write(
        &mut self,
        mut journal: Journal,
        mut batch: Batch,
    ) -> Result<Option<Journal>, QuorumError> {
        let mut was_full = false;
        loop {
            let attempt = self.host.blocking(move || {
                let result = batch.write_to(&mut journal);
                (journal, batch, result)
            });
            let result;
            (journal, batch, result) = attempt.await;
            match result {
                Ok(()) => break,
                Err(WriteError::Fatal(error)) => return Err(error),
                Err(WriteError::Full(_)) if was_full => {}
                Err(WriteError::Full(error)) => warn!("{error}; waiting for space"),
            }
            was_full = true;
            tokio::select! {
                biased;
                () = self.stop.cancelled() => return Ok(None),
                () = tokio::time::sleep(FULL_DISK_PAUSE) => {}
            }
        }
        if was_full {
            info!("the metadata log can be written again");
        }
        Ok(Some(journal))
    }
}
