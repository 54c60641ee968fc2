//! Which cluster the metadata belongs to.

use highwater_protocol::FoundingId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    /// What clients see. An operator may choose it, and use it twice.
    pub id: String,
    pub founding: FoundingId,
}
