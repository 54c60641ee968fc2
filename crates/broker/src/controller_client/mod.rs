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
pub(crate) use auto_create::{auto_create_topics, queue_auto_create};
pub(crate) use changes::make_change;
pub(crate) use effects::Effects;
pub(crate) use heartbeat::{Membership, send_heartbeats};
pub(crate) use link::ControllerLink;
pub(crate) use metadata::receive_metadata;
pub(crate) use producer_ids::{ProducerIds, prefetch_producer_id_block};
