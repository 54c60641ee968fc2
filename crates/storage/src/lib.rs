//! Highwater's partition logs on disk.
//!
//! Segments and indexes have Kafka's layout. Beside them each log keeps `log.state`,
//! which describes all that is known to be synced. Recovery starts from it: what lies
//! beyond it may be torn, and anything missing below it is damage.
//!
//! A [`Log`] does only buffered writes, so that it can live under a partition's lock.
//! For slower work it hands out a job, such as a [`ColdRead`] or a [`Flush`], to be run
//! on a thread that may block.

mod aside;
mod batch_length;
mod bulk_sync;
mod deprecated;
mod directory;
mod epochs;
mod error;
mod extent;
mod files;
mod index;
mod inspection;
mod log;
mod producers;
mod scanner;
mod segment;
mod settings;
mod skip_corrupt;
mod span;
mod tail;
mod transactions;

use std::sync::Arc;

use highwater_host::Disk;

pub use directory::{
    LogDirectory, ManifestEntry, Opened, OpenedReplica, Opening, ReplicaName, SetAside,
};
pub use error::StorageError;
pub use inspection::{
    inspect_log_directories, inspect_recovered_directories, list_replicas, refuse_kafkas_directory,
};
pub use log::{
    ColdRead, Compacted, Compaction, CompactionRules, CopyError, DamagedSegment, DataSync, Expired,
    Flush, Hole, Log, LogStartState, ProducerState, Read, RebuildStep, Replacement, Retention,
    Scrub, Scrubbed, SegmentRebuild, Start, StartTransactions, TimeSearch, Timestamped,
    TransactionRebuild,
};
pub use producers::{SequenceError, Written};
pub use settings::LogSettings;
pub use span::{Batches, Span};
pub use transactions::{AbortedTransaction, OpenTransaction, TransactionError};

#[allow(deprecated)]
pub use deprecated::{CleaningRules, Found, Listed, Mended, Mending, Origin};

/// What all the logs of one broker share.
#[derive(Clone)]
pub struct Storage {
    files: Arc<files::FilePool>,
    tails: Arc<tail::TailBudget>,
    bulk_sync: Arc<bulk_sync::BulkSync>,
}

impl Storage {
    /// At most `open_files_max` files stay open, and the latest batches of all logs stay
    /// in at most `tail_bytes_max` of memory.
    pub fn new(disk: Arc<dyn Disk>, open_files_max: usize, tail_bytes_max: usize) -> Self {
        Self {
            files: Arc::new(files::FilePool::new(disk, open_files_max)),
            tails: Arc::new(tail::TailBudget::new(tail_bytes_max)),
            bulk_sync: Arc::default(),
        }
    }

    fn disk(&self) -> &(dyn Disk + 'static) {
        self.files.disk()
    }
}
