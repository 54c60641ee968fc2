//! Who a fetch is for.

use highwater_protocol::{BrokerEpoch, NodeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    /// Sees only what is committed.
    Consumer,
    Follower(NodeId, BrokerEpoch),
}
