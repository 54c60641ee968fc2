//! Everything that a broker says to the controller, each on a connection of its own so
//! that none waits behind another.

mod alter_partition;
mod auto_create;
mod changes;
mod confirmation;
mod deletions;
mod effects;
mod heartbeat;
mod level_restorer;
mod link;
mod locator;
mod membership;
mod metadata;
mod producer_ids;
mod pulses;
mod upgrade_status;
mod usage_reports;

use std::net::IpAddr;
use std::sync::Arc;

use highwater_security::Principal;

use crate::state::{BrokerContext, MetadataCache, WorkSet};
use confirmation::Confirmation;
use deletions::Deletions;
use link::ControllerLink;
use membership::Membership;
use producer_ids::ProducerIds;

pub(crate) use effects::Effects;
pub(crate) use heartbeat::send_heartbeats;
pub(crate) use locator::Found;

pub(crate) struct ControllerClient {
    pub link: ControllerLink,
    pub membership: Membership,
    pub producer_ids: ProducerIds,
    pub deletions: Deletions,
    /// Topics that do not exist, each after the client that asked for it.
    auto_create_queue: WorkSet<(Option<(Principal, IpAddr)>, String)>,
    confirmation: tokio::sync::Mutex<Option<Confirmation>>,
    broker: Arc<BrokerContext>,
    metadata: Arc<MetadataCache>,
}

impl ControllerClient {
    pub fn new(broker: Arc<BrokerContext>, metadata: Arc<MetadataCache>) -> Self {
        Self {
            link: ControllerLink::new(broker.clone(), metadata.clone()),
            membership: Membership::default(),
            producer_ids: ProducerIds::default(),
            deletions: Deletions::default(),
            auto_create_queue: WorkSet::default(),
            confirmation: Default::default(),
            broker,
            metadata,
        }
    }
}
