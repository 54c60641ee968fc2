//! Writing and reading records.

use highwater_protocol::messages::*;
use highwater_protocol::produce::Produce;

use super::Rows;
use crate::api::bounds::proportional;
use crate::api::data::*;
use crate::api::pipeline::Access::*;
use crate::api::pipeline::Senders::*;
use crate::api::pipeline::{Row, direct, held, kafka, later};
use crate::api::{bounds, cost, holds};
use crate::security::Operation::*;
use crate::security::ResourceType::{Cluster, Topic, TransactionalId};

pub(super) fn rows() -> Rows {
    vec![
        Box::new(Row {
            request: kafka::<ProduceRequest>().decoded_by(Produce::decode),
            senders: Clients(cost::of_produce),
            bounds: proportional,
            access: OnEach(&[(Write, Topic), (Write, TransactionalId)]),
            handler: held(holds::produce, Box::new(produce::handle)),
        }),
        Box::new(Row {
            request: kafka::<FetchRequest>(),
            senders: Clients(cost::cheap_if_small),
            bounds: bounds::fetch,
            access: OnEach(&[(Read, Topic)]),
            handler: held(holds::fetch, direct(fetch::handle)),
        }),
        Box::new(Row {
            request: kafka::<ListOffsetsRequest>(),
            senders: Clients(cost::cheap_if_small),
            bounds: bounds::list_offsets,
            access: OnEach(&[(Describe, Topic)]),
            handler: held(holds::list_offsets, later(list_offsets::answer)),
        }),
        Box::new(Row {
            request: kafka::<DeleteRecordsRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnEach(&[(Delete, Topic)]),
            handler: later(delete_records::answer),
        }),
        Box::new(Row {
            request: kafka::<InitProducerIdRequest>(),
            senders: Clients(cost::cheap_if_small),
            bounds: proportional,
            access: OnEach(&[
                (IdempotentWrite, Cluster),
                (Write, Topic),
                (Write, TransactionalId),
            ]),
            handler: later(init_producer_id::answer),
        }),
        Box::new(Row {
            request: kafka::<OffsetForLeaderEpochRequest>(),
            senders: Clients(cost::cheap_if_small),
            bounds: proportional,
            access: OnClusterOrEach(ClusterAction, &[(Describe, Topic)]),
            handler: held(
                holds::end_of_epoch,
                direct(|context, _, request| Ok(offset_for_leader_epoch::serve(context, request))),
            ),
        }),
    ]
}
