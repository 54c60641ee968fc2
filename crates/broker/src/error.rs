//! What ends a broker.

use std::io;
use std::path::PathBuf;

use highwater_protocol::{Endpoint, Refusal, TooOld};
use highwater_storage::StorageError;

/// Why a broker cannot start or go on. It prints as one line.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] FatalError);

impl Error {
    /// Whether the broker, once it is shut down, only needs to be started again.
    pub fn calls_for_restart(&self) -> bool {
        matches!(self.0, FatalError::Recovered)
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FatalError {
    #[error("cannot listen on {endpoint}: {cause}")]
    Listen {
        endpoint: Endpoint,
        cause: io::Error,
    },
    #[error(transparent)]
    Security(#[from] highwater_rpc::SecurityError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(
        "{0:?} belongs to another cluster than the controllers do; if they have lost their disks, stop them and run `highwater recover`"
    )]
    ForeignDirectory(PathBuf),
    #[error("{0:?} and {1:?} belong to different clusters")]
    MixedDirectories(PathBuf, PathBuf),
    #[error("two log directories hold a replica of {0}; move one away")]
    DuplicateReplica(String),
    #[error("the controller refused this broker: {0}")]
    Refused(Refusal),
    #[error(transparent)]
    TooOld(#[from] TooOld),
    #[error(
        "the controllers' metadata is older than what this broker has seen, as if they were restored from a copy; put their latest files back if you can, and start the broker again"
    )]
    MetadataWentBack,
    #[error("the quorum has been recovered, and the broker must start again to join it")]
    Recovered,
    #[error("the broker stopped after a disk failure, so its next start will recover its logs")]
    NotFlushed,
}
