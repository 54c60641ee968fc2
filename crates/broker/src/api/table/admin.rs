//! Topics, settings and replicas, as an admin client sees and changes them.

use highwater_protocol::messages::*;

use super::Rows;
use crate::api::admin::*;
use crate::api::bounds::proportional;
use crate::api::cost;
use crate::api::pipeline::Access::*;
use crate::api::pipeline::Senders::*;
use crate::api::pipeline::{Row, kafka, later, now};
use crate::security::Operation::*;
use crate::security::ResourceType::{Cluster, Group, Topic};

pub(super) fn rows() -> Rows {
    vec![
        Box::new(Row {
            request: kafka::<CreateTopicsRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnClusterOrEach(Create, &[(Create, Topic)]),
            handler: later(create_topics::answer),
        }),
        Box::new(Row {
            request: kafka::<DeleteTopicsRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnClusterOrEach(Delete, &[(Delete, Topic)]),
            handler: later(delete_topics::answer),
        }),
        Box::new(Row {
            request: kafka::<DescribeConfigsRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnEach(&[
                (DescribeConfigs, Topic),
                (DescribeConfigs, Cluster),
                (DescribeConfigs, Group),
            ]),
            handler: now(describe_configs::answer),
        }),
        Box::new(Row {
            request: kafka::<AlterConfigsRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnEach(&[
                (AlterConfigs, Topic),
                (AlterConfigs, Cluster),
                (AlterConfigs, Group),
            ]),
            handler: later(alter_configs::replace),
        }),
        Box::new(Row {
            request: kafka::<AlterReplicaLogDirsRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnCluster(Alter, alter_replica_log_dirs::deny),
            handler: now(alter_replica_log_dirs::answer),
        }),
        Box::new(Row {
            request: kafka::<DescribeLogDirsRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnCluster(Describe, describe_log_dirs::deny),
            handler: later(describe_log_dirs::answer),
        }),
        Box::new(Row {
            request: kafka::<CreatePartitionsRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnEach(&[(Alter, Topic)]),
            handler: later(create_partitions::answer),
        }),
        Box::new(Row {
            request: kafka::<ElectLeadersRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnCluster(Alter, elect_leaders::deny),
            handler: later(elect_leaders::answer),
        }),
        Box::new(Row {
            request: kafka::<IncrementalAlterConfigsRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnEach(&[
                (AlterConfigs, Topic),
                (AlterConfigs, Cluster),
                (AlterConfigs, Group),
            ]),
            handler: later(alter_configs::edit),
        }),
        Box::new(Row {
            request: kafka::<AlterPartitionReassignmentsRequest>(),
            senders: Clients(cost::unknown),
            bounds: reassignments::bounds,
            access: OnCluster(Alter, reassignments::deny_alter),
            handler: later(reassignments::alter),
        }),
        Box::new(Row {
            request: kafka::<ListPartitionReassignmentsRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnCluster(Describe, reassignments::deny_list),
            handler: later(reassignments::list),
        }),
        Box::new(Row {
            request: kafka::<DescribeClientQuotasRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnCluster(DescribeConfigs, client_quotas::deny_describe),
            handler: now(client_quotas::describe),
        }),
        Box::new(Row {
            request: kafka::<AlterClientQuotasRequest>(),
            senders: Clients(cost::unknown),
            bounds: client_quotas::bounds,
            access: OnCluster(AlterConfigs, client_quotas::deny_alter),
            handler: later(client_quotas::alter),
        }),
        Box::new(Row {
            request: kafka::<DescribeQuorumRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnCluster(Describe, describe_quorum::deny),
            handler: later(describe_quorum::answer),
        }),
        Box::new(Row {
            request: kafka::<UpdateFeaturesRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnCluster(Alter, update_features::deny),
            handler: later(update_features::answer),
        }),
        Box::new(Row {
            request: kafka::<UnregisterBrokerRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnCluster(Alter, unregister_broker::deny),
            handler: later(unregister_broker::answer),
        }),
        Box::new(Row {
            request: kafka::<ListConfigResourcesRequest>(),
            senders: Clients(cost::unknown),
            bounds: proportional,
            access: OnCluster(DescribeConfigs, list_config_resources::deny),
            handler: now(list_config_resources::answer),
        }),
    ]
}
