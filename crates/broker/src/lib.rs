//! Highwater's broker: partitions, replication and the Kafka APIs.
//!
//! | Module | Job |
//! |---|---|
//! | `lifecycle` | start and stop |
//! | `cluster` | everything said to the controller |
//! | `replicas` | turns metadata into local replicas and their roles |
//! | `seen` | notices metadata that has gone back, and proves that a replica may be deleted |
//! | `set_aside` | lists the replicas that could not be proved so |
//! | `partition` | one replica under its lock |
//! | `fetch`, `fetcher` | the leader's and the follower's end of Fetch |
//! | `client_reads` | keeps clients to half of the threads that read the disk |
//! | `truncate` | cuts or restarts a follower's log that does not fit its leader's |
//! | `throttle` | the rate at which replicas catch up |
//! | `cleaner` | compaction |
//! | `coordinator` | consumer groups, on top of the offsets topic |
//! | `syncer` | syncs for `flush.messages` |
//! | `health` | notices a hung disk and unreachable peers |
//! | `disk_latency` | gives followers more time while the disk is overloaded |
//! | `survey`, `monitor` | what commands, the page and metrics read |
//! | `repair` | finds damage, and mends it from peers |
//! | `upkeep` | periodic work: ISR reviews, retention and checkpoints |
//! | `api` | one file for each request |

mod api;
mod controller_client;
mod coordinator;
mod deprecated;
mod fetch;
mod health;
mod lifecycle;
mod log_tasks;
mod metadata_publisher;
mod node;
mod observe;
mod partition;
mod replication;
mod rollback_guard;
mod state;

use std::io;
use std::path::PathBuf;

use highwater_protocol::{Endpoint, Refusal};
use highwater_storage::StorageError;

#[allow(deprecated)]
pub use deprecated::Surveyor;
pub use highwater_storage::SetAside;
pub use lifecycle::Broker;
pub use log_tasks::give_up::{FindLosses, GiveUp, Loss, Losses};
pub use observe::cluster_status::StatusCollector;
pub use observe::monitor::{GroupLag, Monitor};
pub use observe::set_aside::ListSetAside;

/// Why a broker cannot start or go on. It prints as one line.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] FatalError);

#[derive(Debug, thiserror::Error)]
enum FatalError {
    #[error("cannot listen on {endpoint}: {cause}")]
    Listen {
        endpoint: Endpoint,
        cause: io::Error,
    },
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{0:?} belongs to another cluster than the controllers do")]
    ForeignDirectory(PathBuf),
    #[error("{0:?} and {1:?} belong to different clusters")]
    MixedDirectories(PathBuf, PathBuf),
    #[error("two log directories hold a replica of {0}; move one away")]
    DuplicateReplica(String),
    #[error("the controller refused this broker: {0}")]
    Refused(Refusal),
    #[error(
        "the controllers' metadata is older than what this broker has seen, as if they were restored from a copy; put their latest files back if you can, and start the broker again"
    )]
    MetadataWentBack,
    #[error("the broker stopped after a disk failure, so its next start will recover its logs")]
    NotFlushed,
}
