//! Raft's log, vote and snapshot: read from memory, and written through the journal.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::path::Path;
use std::sync::Arc;

use highwater_host::{Host, Task};
use highwater_protocol::{DirectoryId, NodeId};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::contents::Contents;
use super::journal::{Journal, JournalRecord};
use super::writer::{Done, QUEUED_WRITES_MAX, Write, Writer};
use crate::quorum::error::Failure;
use crate::quorum::format::{Entry, LogId, Membership, Payload};
use crate::quorum::types::{
    BootstrapRecord, MESSAGE_WEIGHT_MAX, RaftEntry, RaftLogId, RaftSnapshot, RaftVote, ReplicaKey,
    Types, weight,
};
use crate::quorum::{QuorumConfig, QuorumError};

#[derive(Clone)]
pub(crate) struct Store {
    contents: Arc<Mutex<Contents>>,
    queue: mpsc::Sender<Write>,
}

/// Keeps a store writable and its directory locked.
pub(crate) struct OpenDirectory {
    stop: CancellationToken,
    writer: Task<()>,
}

impl OpenDirectory {
    /// Finishes the queued writes, unless the disk is full, and unlocks.
    pub async fn close(self) {
        self.stop.cancel();
        self.writer.await;
    }
}

/// Fails unless the records, which were read in `directory`, are those of `node`.
pub(super) fn recover_own(
    records: Vec<JournalRecord>,
    directory: &Path,
    node: NodeId,
) -> Result<Contents, QuorumError> {
    let directory = directory.to_owned();
    let contents = match Contents::recover(records) {
        Ok(contents) => contents,
        Err(cause) => return Err(QuorumError::Damaged { directory, cause }),
    };
    let owner = contents.owner.node;
    if owner != node {
        return Err(QuorumError::OtherNode {
            directory,
            owner,
            node,
        });
    }
    Ok(contents)
}

/// Also fails if the settings leave out a voter.
pub(crate) fn recover(
    records: Vec<JournalRecord>,
    config: &QuorumConfig,
) -> Result<Contents, QuorumError> {
    let contents = recover_own(records, &config.directory, config.node)?;
    // Only a founder is sure to have any roster that there is.
    if let Some(bootstrap_record) = &contents.bootstrap_record
        && bootstrap_record.initial_voters.contains(&contents.owner)
        && contents.addresses.is_empty()
    {
        config.check_voters(bootstrap_record)?;
    }
    Ok(contents)
}

impl Store {
    pub async fn open(
        host: &Host,
        config: &QuorumConfig,
        failure: Failure,
    ) -> Result<(Self, OpenDirectory), QuorumError> {
        let (disk, owned) = (host.disk().clone(), config.clone());
        let newcomer = ReplicaKey {
            node: config.node,
            directory: DirectoryId::from_random(host.random()),
        };
        let recovery = host.blocking(move || {
            let (journal, records) = Journal::open(disk, &owned.directory, newcomer)?;
            Ok::<_, QuorumError>((journal, recover(records, &owned)?))
        });
        let (mut journal, contents) = recovery.await?;
        journal.keep_spare(config.spare_bytes());

        let (queue, queued) = mpsc::channel(QUEUED_WRITES_MAX);
        let stop = CancellationToken::new();
        let writer = Writer {
            host: host.clone(),
            queue: queued,
            stop: stop.clone(),
            failure,
        };
        let writer = host.spawn(writer.run(journal));
        let contents = Arc::new(Mutex::new(contents));
        Ok((Self { contents, queue }, OpenDirectory { stop, writer }))
    }

    /// Includes what is still on its way to the disk.
    pub fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock()
    }

    /// Durably joins a cluster. Every founder starts with the same first entry, which is
    /// stored in one step with the bootstrap record, so that any majority of them can elect.
    pub async fn save_bootstrap_record(&self, bootstrap_record: BootstrapRecord) -> io::Result<()> {
        self.replace(|contents| {
            if bootstrap_record.initial_voters.contains(&contents.owner) {
                let id = LogId { term: 0, index: 0 };
                let payload = Payload::Membership(Membership {
                    voters: vec![bootstrap_record.initial_voters.clone()],
                    learners: Vec::new(),
                });
                contents.entries.insert(id.index, Entry { id, payload });
            }
            contents.bootstrap_record = Some(bootstrap_record);
            None
        })
        .await
    }

    /// Keeps a snapshot of this node's own log, unless a later one arrived while it was
    /// being built. On a full disk the journal keeps the entries in its place.
    pub async fn save_snapshot(&self, snapshot: RaftSnapshot) -> io::Result<()> {
        self.replace(|contents| {
            contents.keep_if_latest(snapshot);
            Some(Vec::new())
        })
        .await
    }

    /// Durably keeps a snapshot from the leader.
    pub async fn install_snapshot(&self, snapshot: RaftSnapshot) -> io::Result<()> {
        self.replace(|contents| {
            contents.keep_if_latest(snapshot);
            let checkpoint = contents.snapshot.as_ref()?.into();
            Some(vec![JournalRecord::Checkpoint(checkpoint)])
        })
        .await
    }

    /// `edit` returns the records that would do in place of a new file, if any would.
    async fn replace(
        &self,
        edit: impl FnOnce(&mut Contents) -> Option<Vec<JournalRecord>>,
    ) -> io::Result<()> {
        let (caller, done) = oneshot::channel();
        let place = self.queue.reserve().await.map_err(closed)?;
        {
            let mut contents = self.contents();
            let addition = edit(&mut contents);
            place.send(Write {
                replacement: Some(contents.records()),
                addition,
                done: Done::Caller(caller),
            });
        }
        done.await.map_err(closed)
    }

    async fn submit(&self, records: Vec<JournalRecord>, done: Done) -> io::Result<()> {
        let place = self.queue.reserve().await.map_err(closed)?;
        // Queueing under the lock gives memory and the journal one order of events.
        let mut contents = self.contents();
        for record in &records {
            contents.replay(record.clone()).map_err(io::Error::other)?;
        }
        place.send(Write {
            replacement: None,
            addition: Some(records),
            done,
        });
        Ok(())
    }
}

fn closed<E>(_: E) -> io::Error {
    io::Error::other("the metadata log is closed")
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<RaftEntry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let contents = self.contents();
        // A map panics on a range that ends before it starts.
        let onward = (range.start_bound(), std::ops::Bound::Unbounded);
        let entries = contents.entries.range::<u64, _>(onward);
        let entries = entries.take_while(|(index, _)| range.contains(index));
        Ok(entries.map(|(_, entry)| entry.clone().into()).collect())
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<RaftEntry>> {
        let (mut taken, mut taken_weight) = (Vec::new(), 0);
        for (_, entry) in self.contents().entries.range(start..end.max(start)) {
            if taken_weight >= MESSAGE_WEIGHT_MAX {
                break;
            }
            if let Payload::Change(change) = &entry.payload {
                taken_weight += weight(change);
            }
            taken.push(entry.clone().into());
        }
        Ok(taken)
    }

    async fn read_vote(&mut self) -> io::Result<Option<RaftVote>> {
        Ok(self.contents().vote.map(Into::into))
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents();
        Ok(LogState {
            last_purged_log_id: contents.purged.map(Into::into),
            last_log_id: contents.last().map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &RaftVote) -> io::Result<()> {
        let (caller, done) = oneshot::channel();
        let record = JournalRecord::Vote((*vote).into());
        self.submit(vec![record], Done::Caller(caller)).await?;
        done.await.map_err(closed)
    }

    async fn save_committed(&mut self, committed: Option<RaftLogId>) -> io::Result<()> {
        let record = JournalRecord::Committed(committed.map(Into::into));
        self.submit(vec![record], Done::Nobody).await
    }

    async fn read_committed(&mut self) -> io::Result<Option<RaftLogId>> {
        Ok(self.contents().committed.map(Into::into))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = RaftEntry> + Send,
        I::IntoIter: Send,
    {
        let records = entries
            .into_iter()
            .map(|entry| JournalRecord::Entry(entry.into()));
        self.submit(records.collect(), Done::Raft(callback)).await
    }

    /// Does not wait: whatever relies on the truncation is behind it in the journal.
    async fn truncate_after(&mut self, last: Option<RaftLogId>) -> io::Result<()> {
        let record = JournalRecord::Truncate(LogId::index_after(last.map(Into::into)));
        self.submit(vec![record], Done::Nobody).await
    }

    /// The journal drops these entries when it takes a snapshot that covers them.
    async fn purge(&mut self, last: RaftLogId) -> io::Result<()> {
        self.contents().purge(Some(last.into()));
        Ok(())
    }
}
