//! Starts a follower's log over where its leader's begins.

use highwater_protocol::Offset;
use serde::{Deserialize, Serialize};

use super::Log;
use super::state::{SavedTransactions, State};
use super::transactions::Transactional;
use crate::StorageError;
use crate::epochs::Epochs;
use crate::error::At;
use crate::producers::Producers;
use crate::segment::Segment;
use crate::transactions::Transactions;

/// Where a log's first segment starts, and what the log knows from before there. With it
/// a new replica recognises the retry of a batch that retention has already deleted.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LogStartState {
    base: Offset,
    epochs: Epochs,
    producers: Producers,
    #[serde(skip)]
    transactions: StartTransactions,
}

/// The transactions that are open where a log starts, and the epochs that earlier markers
/// set. They are no part of a [`LogStartState`]'s encoding, which older releases read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StartTransactions(Option<Transactions>);

impl LogStartState {
    pub fn base(&self) -> Offset {
        self.base
    }

    pub fn transactions(&self) -> &StartTransactions {
        &self.transactions
    }

    pub fn with_transactions(self, transactions: StartTransactions) -> Self {
        Self {
            transactions,
            ..self
        }
    }
}

impl Log {
    pub fn start_state(&self) -> LogStartState {
        let (base, mut epochs) = (self.base(), self.epochs.clone());
        epochs.truncate(base);
        LogStartState {
            base,
            epochs,
            producers: self.producers.before(base),
            transactions: StartTransactions(
                (self.transactional.as_ref())
                    .map(|state| (state.transactions).before_compacted(base, self.cleaned_until())),
            ),
        }
    }

    /// Durably empties the log, to go on at `start_state`. Blocks. If that lies beyond its
    /// end, the log is still sound after any error but a failed sync.
    pub fn restart(&mut self, start_state: LogStartState) -> Result<(), StorageError> {
        let shared = self.shared.clone();
        let _saving = shared.void_jobs();
        let (disk, path) = (shared.storage.disk(), &shared.path);

        // Recovery takes in whatever continues the segment that `log.state` names, so that
        // file must exist, and be empty before anything is added to it.
        let first = self.segment_at(start_state.base);
        if first.file.size()?.is_none() {
            first.file.create()?;
        }
        shared.partition_metadata().sync()?;
        disk.sync_directory(path).synced(path)?;
        shared.sync_own_name()?;
        let StartTransactions(transactions) = start_state.transactions;
        shared.write_state(&State {
            transactional: transactions.clone().map(SavedTransactions::new),
            epochs: start_state.epochs.clone(),
            producers: start_state.producers.clone(),
            ..State::empty(start_state.base)
        })?;

        self.tail.clear();
        shared.damaged.lock().clear();
        self.segments = vec![first];
        (self.start, self.durable_end, self.durable_base) =
            (start_state.base, start_state.base, None);
        (self.epochs, self.producers) = (start_state.epochs, start_state.producers);
        self.transactional = transactions.map(|all| Box::new(Transactional::new(all)));
        self.cleaning = Default::default();

        let entries = disk.list(path).at("list", path)?;
        let bases = entries
            .iter()
            .filter_map(|entry| Segment::base_of(&entry.name));
        for base in bases.rev().filter(|&base| base != start_state.base) {
            self.segment_at(base).remove_files()?;
        }
        self.active().abort_file().remove()?;
        disk.sync_directory(path).synced(path)?;
        self.active().shrink_indexes()?;
        self.active().cut_file()
    }
}
