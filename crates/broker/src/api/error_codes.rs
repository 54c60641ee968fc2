//! Finds the error codes in a response, for the metrics.
//!
//! Produce and Fetch count theirs where they arise, so that their successes are not walked.

use std::any::Any;

use highwater_protocol::messages::*;

use crate::state::ErrorCounts;

/// Calls `$visit` with each value at the end of a path through lists.
macro_rules! walk {
    ($visit:ident, $item:ident, $code:ident) => {
        $visit($item.$code)
    };
    ($visit:ident, $item:ident, $list:ident . $($rest:ident).+) => {
        for item in &$item.$list {
            walk!($visit, item, $($rest).+);
        }
    };
}

macro_rules! error_codes {
    ($($api:ident $response:ident: $($($path:ident).+),+;)*) => {
        /// Returns false if the response is not listed here.
        fn visit_codes(api: ApiKey, response: &dyn Any, visit: impl Fn(i16)) -> bool {
            match api {
                $(ApiKey::$api => {
                    if let Some(response) = response.downcast_ref::<$response>() {
                        $(walk!(visit, response, $($path).+);)+
                    }
                })*
                _ => return false,
            }
            true
        }
    };
}

error_codes! {
    AddOffsetsToTxn AddOffsetsToTxnResponse: error_code;
    AddPartitionsToTxn AddPartitionsToTxnResponse:
        error_code,
        results_by_transaction.topic_results.results_by_partition.partition_error_code,
        results_by_topic_v3_and_below.results_by_partition.partition_error_code;
    AddRaftVoter AddRaftVoterResponse: error_code;
    AlterClientQuotas AlterClientQuotasResponse: entries.error_code;
    AlterConfigs AlterConfigsResponse: responses.error_code;
    AlterPartitionReassignments AlterPartitionReassignmentsResponse:
        error_code, responses.partitions.error_code;
    AlterReplicaLogDirs AlterReplicaLogDirsResponse: results.partitions.error_code;
    AlterUserScramCredentials AlterUserScramCredentialsResponse: results.error_code;
    ConsumerGroupDescribe ConsumerGroupDescribeResponse: groups.error_code;
    ConsumerGroupHeartbeat ConsumerGroupHeartbeatResponse: error_code;
    CreateAcls CreateAclsResponse: results.error_code;
    CreatePartitions CreatePartitionsResponse: results.error_code;
    CreateTopics CreateTopicsResponse: topics.error_code;
    DeleteAcls DeleteAclsResponse:
        filter_results.error_code, filter_results.matching_acls.error_code;
    DeleteGroups DeleteGroupsResponse: results.error_code;
    DeleteRecords DeleteRecordsResponse: topics.partitions.error_code;
    DeleteTopics DeleteTopicsResponse: responses.error_code;
    DescribeAcls DescribeAclsResponse: error_code;
    DescribeClientQuotas DescribeClientQuotasResponse: error_code;
    DescribeCluster DescribeClusterResponse: error_code;
    DescribeConfigs DescribeConfigsResponse: results.error_code;
    DescribeGroups DescribeGroupsResponse: groups.error_code;
    DescribeLogDirs DescribeLogDirsResponse: error_code, results.error_code;
    DescribeProducers DescribeProducersResponse: topics.partitions.error_code;
    DescribeQuorum DescribeQuorumResponse: error_code, topics.partitions.error_code;
    DescribeTopicPartitions DescribeTopicPartitionsResponse:
        topics.error_code, topics.partitions.error_code;
    DescribeTransactions DescribeTransactionsResponse: transaction_states.error_code;
    DescribeUserScramCredentials DescribeUserScramCredentialsResponse:
        error_code, results.error_code;
    ElectLeaders ElectLeadersResponse:
        error_code, replica_election_results.partition_result.error_code;
    EndTxn EndTxnResponse: error_code;
    FindCoordinator FindCoordinatorResponse: error_code, coordinators.error_code;
    Heartbeat HeartbeatResponse: error_code;
    IncrementalAlterConfigs IncrementalAlterConfigsResponse: responses.error_code;
    InitProducerId InitProducerIdResponse: error_code;
    JoinGroup JoinGroupResponse: error_code;
    LeaveGroup LeaveGroupResponse: error_code, members.error_code;
    ListConfigResources ListConfigResourcesResponse: error_code;
    ListGroups ListGroupsResponse: error_code;
    ListOffsets ListOffsetsResponse: topics.partitions.error_code;
    ListPartitionReassignments ListPartitionReassignmentsResponse: error_code;
    ListTransactions ListTransactionsResponse: error_code;
    Metadata MetadataResponse: error_code, topics.error_code, topics.partitions.error_code;
    OffsetCommit OffsetCommitResponse: topics.partitions.error_code;
    OffsetDelete OffsetDeleteResponse: error_code, topics.partitions.error_code;
    OffsetFetch OffsetFetchResponse:
        error_code,
        topics.partitions.error_code,
        groups.error_code,
        groups.topics.partitions.error_code;
    OffsetForLeaderEpoch OffsetForLeaderEpochResponse: topics.partitions.error_code;
    RemoveRaftVoter RemoveRaftVoterResponse: error_code;
    SyncGroup SyncGroupResponse: error_code;
    TxnOffsetCommit TxnOffsetCommitResponse: topics.partitions.error_code;
    UnregisterBroker UnregisterBrokerResponse: error_code;
    UpdateFeatures UpdateFeaturesResponse: error_code, results.error_code;
    WriteTxnMarkers WriteTxnMarkersResponse: markers.topics.partitions.error_code;
}

pub(super) fn count(errors: &ErrorCounts, key: i16, response: &dyn Any) {
    if let Ok(api) = ApiKey::try_from(key) {
        visit_codes(api, response, |code| errors.add(key, code));
    }
}

#[cfg(test)]
mod tests {
    use highwater_protocol::messages::offset_commit_response::{
        OffsetCommitResponsePartition, OffsetCommitResponseTopic,
    };

    use super::*;

    #[test]
    fn every_api_has_its_errors_counted() {
        use ApiKey::*;

        // Logins have a metric of their own, and a version that is refused is no fault.
        let elsewhere = [Produce, Fetch, SaslHandshake, SaslAuthenticate, ApiVersions];
        for api in crate::served_apis() {
            if let Ok(api) = ApiKey::try_from(api.key) {
                assert_ne!(
                    visit_codes(api, &(), drop),
                    elsewhere.contains(&api),
                    "{api:?}"
                );
            }
        }
    }

    #[test]
    fn each_partition_with_an_error_counts() {
        let partition = |code| OffsetCommitResponsePartition::default().with_error_code(code);
        let partitions = [3, 0, 3, 29].map(partition).to_vec();
        let topic = OffsetCommitResponseTopic::default().with_partitions(partitions);
        let response = OffsetCommitResponse::default().with_topics(vec![topic]);
        let (errors, key) = (ErrorCounts::default(), ApiKey::OffsetCommit as i16);
        count(&errors, key, &response);
        assert_eq!(errors.totals(), [((key, 3), 2), ((key, 29), 1)].into());
    }
}
