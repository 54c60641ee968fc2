//! Routes the requests that describe or change the cluster's metadata.

mod alter_configs;
mod create_partitions;
mod create_topics;
mod delete_topics;
mod describe_configs;
mod describe_log_dirs;
mod describe_quorum;
mod elect_leaders;
mod forward;
mod list_config_resources;
mod reassignments;
mod unregister_broker;

use highwater_protocol::messages::*;
use highwater_protocol::{Request, WireError, apis};
use highwater_rpc::Reply;

use super::bounds::{Bounded, check_repeats};
use super::{Context, later, now};

pub(super) fn handle(api: ApiKey, context: Context, request: Request) -> Result<Reply, WireError> {
    match api {
        ApiKey::CreateTopics => later(context, request, create_topics::answer),
        ApiKey::DeleteTopics => later(context, request, delete_topics::answer),
        ApiKey::ElectLeaders => later(context, request, elect_leaders::answer),
        ApiKey::DescribeConfigs => now(context, request, describe_configs::answer),
        ApiKey::IncrementalAlterConfigs => later(context, request, alter_configs::edit),
        ApiKey::AlterConfigs => later(context, request, alter_configs::replace),
        ApiKey::ListConfigResources => now(context, request, list_config_resources::answer),
        ApiKey::CreatePartitions => later(context, request, create_partitions::answer),
        ApiKey::AlterPartitionReassignments => later(context, request, reassignments::alter),
        ApiKey::ListPartitionReassignments => later(context, request, reassignments::list),
        ApiKey::UnregisterBroker => later(context, request, unregister_broker::answer),
        ApiKey::DescribeLogDirs => later(context, request, describe_log_dirs::answer),
        ApiKey::DescribeQuorum => later(context, request, describe_quorum::answer),
        _ => Err(apis::not_served(&context.header)),
    }
}

// The cost of these is in proportion to their size, or their handlers bound it.
impl Bounded for AlterConfigsRequest {}
impl Bounded for CreatePartitionsRequest {}
impl Bounded for CreateTopicsRequest {}
impl Bounded for DeleteTopicsRequest {}
impl Bounded for DescribeConfigsRequest {}
impl Bounded for DescribeLogDirsRequest {}
impl Bounded for DescribeQuorumRequest {}
impl Bounded for ElectLeadersRequest {}
impl Bounded for IncrementalAlterConfigsRequest {}
impl Bounded for ListConfigResourcesRequest {}
impl Bounded for ListPartitionReassignmentsRequest {}
impl Bounded for UnregisterBrokerRequest {}

impl Bounded for AlterPartitionReassignmentsRequest {
    fn check(&self) -> Result<(), WireError> {
        let partitions = self.topics.iter().flat_map(|topic| {
            let partitions = topic.partitions.iter();
            partitions.map(|partition| (partition.partition_index, &topic.name))
        });
        check_repeats("partitions", partitions)
    }
}
