//! Everything that a broker says to the controller, each on a connection of its own so
//! that none waits behind another.

mod changes;
mod effects;
mod link;
mod membership;
mod metadata;
mod producer_ids;
mod proposals;
mod topics;

pub(crate) use changes::make_change;
pub(crate) use effects::Effects;
pub(crate) use link::ControllerLink;
pub(crate) use membership::{Membership, keep_membership};
pub(crate) use metadata::receive_metadata;
pub(crate) use producer_ids::{ProducerIds, stock_producer_ids};
pub(crate) use proposals::send_proposals;
pub(crate) use topics::{create_wanted_topics, want_topic};
