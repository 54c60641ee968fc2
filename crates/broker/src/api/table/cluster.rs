//! What clients ask to find their way.

use highwater_protocol::messages::*;

use super::{Rows, api_versions};
use crate::api::bounds::proportional;
use crate::api::cluster::*;
use crate::api::pipeline::Access::*;
use crate::api::pipeline::Senders::*;
use crate::api::pipeline::{Row, direct, held, kafka, now};
use crate::api::{cost, holds};
use crate::security::Operation::*;
use crate::security::ResourceType::{Group, Topic, TransactionalId};

pub(super) fn rows() -> Rows {
    vec![
        Box::new(Row {
            request: kafka::<MetadataRequest>(),
            senders: Clients(cost::of_metadata),
            bounds: proportional,
            access: OnEach(&[(Describe, Topic)]),
            handler: held(holds::metadata, now(metadata::answer)),
        }),
        Box::new(Row {
            request: kafka::<FindCoordinatorRequest>(),
            senders: Clients(cost::cheap_if_small),
            bounds: proportional,
            access: OnEach(&[(Describe, Group), (Describe, TransactionalId)]),
            handler: held(holds::find_coordinator, now(find_coordinator::answer)),
        }),
        Box::new(Row {
            request: kafka::<ApiVersionsRequest>()
                .in_any_version()
                .decoded_by(Ok),
            senders: Clients(cost::cheap_if_small),
            bounds: proportional,
            access: Open,
            handler: direct(api_versions),
        }),
        Box::new(Row {
            request: kafka::<DescribeClusterRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: Open,
            handler: now(describe_cluster::answer),
        }),
        Box::new(Row {
            request: kafka::<DescribeTopicPartitionsRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnEach(&[(Describe, Topic)]),
            handler: now(describe_topic_partitions::answer),
        }),
    ]
}
