//! Everything that a broker says to the controller, each on a connection of its own so
//! that none waits behind another.

mod alter_partition;
mod auto_create;
mod changes;
mod effects;
mod heartbeat;
mod link;
mod metadata;
mod producer_ids;

pub(crate) use alter_partition::send_proposals;
pub(crate) use auto_create::{create_wanted_topics, want_topic};
pub(crate) use changes::make_change;
pub(crate) use effects::Effects;
pub(crate) use heartbeat::{Membership, keep_membership};
pub(crate) use link::ControllerLink;
pub(crate) use metadata::receive_metadata;
pub(crate) use producer_ids::{ProducerIds, stock_producer_ids};
