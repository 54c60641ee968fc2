//! Highwater's broker: partitions, replication and the Kafka APIs.
//!
//! A module imports only from those above it.
//!
//! | Module | Job |
//! |---|---|
//! | `error` | why a broker cannot start or go on |
//! | `state` | what tasks share: the broker's context, the metadata cache, signals and replication throttles |
//! | `security` | principals, the authorizer, and the proof that it was asked |
//! | `quotas` | what clients have used of their quotas, and how long each connection must wait |
//! | `partition` | one replica under its lock, and the table of them all |
//! | `rollback_guard` | notices metadata that has gone back, and proves that a replica may be deleted |
//! | `peer` | the client for other brokers, and the calls between brokers |
//! | `health` | notices a hung disk and unreachable peers |
//! | `metadata_copy` | the copy of the metadata that a quorum can be rebuilt from |
//! | `controller_client` | everything said to the controller |
//! | `log_tasks` | syncs, compaction, scrub, repair, retention, checkpoints and disk probes |
//! | `fetch` | the leader's end of Fetch |
//! | `replication` | the follower's end of Fetch, truncation, and ISR checks |
//! | `coordinator` | runs state machines on the internal topics, for consumer groups and transactions |
//! | `link` | copies topics and groups' offsets from another cluster, and promotes them |
//! | `metadata_publisher` | applies metadata to replicas, fetchers, the coordinator and quotas |
//! | `observe` | what commands, the page and metrics read, and the search for hanging transactions |
//! | `api` | one file for each request |
//! | `lifecycle` | builds the parts, and starts and stops their tasks |
//! | `deprecated` | the earlier names of public items |

mod api;
mod controller_client;
mod coordinator;
mod deprecated;
mod error;
mod fetch;
mod health;
mod lifecycle;
mod link;
mod log_tasks;
mod metadata_copy;
mod metadata_publisher;
mod observe;
mod partition;
mod peer;
mod quotas;
mod replication;
mod rollback_guard;
mod security;
mod state;

pub use api::{AdminSession, ControllerAdmin, LocalController, served_apis};
#[allow(deprecated)]
pub use deprecated::Surveyor;
pub use error::Error;
pub use highwater_storage::SetAside;
pub use lifecycle::Broker;
pub use link::{check_source, is_source_setting};
pub use log_tasks::{FindLosses, GiveUp, Loss, Losses};
pub use metadata_copy::StoppedBroker;
pub use observe::StorageMetrics;
pub use observe::console;
pub use observe::set_aside::ListSetAside;
pub use observe::{GroupLag, Monitor, StatusCollector, TransactionMetrics};
pub use partition::TopicTraffic;
pub use quotas::QuotaMetrics;
