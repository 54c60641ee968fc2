//! What commands, the page and metrics read.

mod cluster_status;
pub mod console;
mod console_state;
mod coordinated;
mod figures;
mod groups;
mod links;
mod local_status;
mod monitor;
pub(crate) mod set_aside;
mod transaction_metrics;
mod transaction_watch;
mod usage;

use std::time::Duration;

pub use cluster_status::StatusCollector;
pub use figures::StorageMetrics;
pub(crate) use local_status::LocalStatus;
pub(crate) use monitor::RequestObserver;
pub use monitor::{GroupLag, Monitor};
pub use transaction_metrics::TransactionMetrics;
pub(crate) use transaction_watch::TransactionWatch;

/// A node that takes longer counts as not answering.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
