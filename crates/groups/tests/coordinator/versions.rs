//! Every version of every API gets an answer in its own shape.

use highwater_groups::{offset_fetch_groups, offset_fetch_response, refuse};
use highwater_protocol::ErrorCode::*;
use highwater_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic,
};
use highwater_protocol::messages::{
    DescribeGroupsResponse, ListGroupsRequest, ListGroupsResponse, OffsetFetchRequest, TopicName,
};
use highwater_protocol::text;

use crate::harness::*;
use crate::requests::*;

fn fetch_orders() -> OffsetFetchRequestGroup {
    let topic = OffsetFetchRequestTopic::default()
        .with_name(TopicName(text("orders")))
        .with_partition_indexes(vec![0, 1]);
    let request = OffsetFetchRequest::default()
        .with_group_id(group("shop"))
        .with_topics(Some(vec![topic]));
    offset_fetch_groups(request, 1).remove(0)
}

#[test]
fn a_group_lives_its_whole_life_at_every_version() {
    for version in 0..=9 {
        let mut broker = Broker::new();
        broker.version = version;
        assert_eq!(
            error(broker.describe().error_code),
            (version >= 6).then_some(GroupIdNotFound)
        );
        let unknown = broker.leave(leave(&[("stranger", None)]));
        assert_eq!(
            error(unknown.error_code),
            (version < 3).then_some(UnknownMemberId)
        );

        let [leader, follower] = broker.stable_group([join_static("", "east"), join("")]);
        assert_eq!(broker.heartbeat(heartbeat(&leader, 1)), None);
        assert_eq!(broker.describe().members[0].member_metadata, "orders");
        if version >= 2 {
            assert_eq!(broker.commit(commit(&leader, 1, 5)), [None]);
        }
        assert_eq!(
            broker.join_at_once(join_static("", "east")).generation_id,
            1
        );

        let left = broker.leave(leave(&[(&follower, None)]).with_member_id(follower));
        assert_eq!(
            (left.error_code, left.members.len()),
            (0, usize::from(version >= 3))
        );
        assert_eq!(broker.state(), "PreparingRebalance");
    }
}

#[test]
fn offsets_come_back_as_committed_at_every_version() {
    let mut broker = Broker::new();
    let mut topic = offset("orders", 0, 5, "note");
    topic.partitions[0].committed_leader_epoch = 3;
    broker.commit(commit("", -1, 0).with_topics(vec![topic]));
    broker.move_coordinator();

    for version in 1..=9 {
        let (_, group) = broker.call(version, |shard, context, _, _| {
            shard.fetch_offsets(context, fetch_orders())
        });
        let response = offset_fetch_response(vec![group], version);
        assert_encodes(&response, version);

        let old = response.topics.iter().flat_map(|topic| &topic.partitions);
        let old = old.map(|it| {
            (
                it.committed_offset,
                it.committed_leader_epoch,
                it.metadata.as_deref(),
            )
        });
        let new = response
            .groups
            .iter()
            .flat_map(|group| &group.topics[0].partitions);
        let new = new.map(|it| {
            (
                it.committed_offset,
                it.committed_leader_epoch,
                it.metadata.as_deref(),
            )
        });
        assert_eq!(
            Vec::from_iter(old.chain(new)),
            [(5, 3, Some("note")), (-1, -1, Some(""))]
        );
    }
}

#[test]
fn a_refused_offset_fetch_puts_its_error_where_the_version_has_room() {
    for version in 1..=9 {
        let group = refuse::fetch_offsets(&fetch_orders(), version, NotCoordinator);
        let response = offset_fetch_response(vec![group], version);
        assert_encodes(&response, version);
        assert_eq!(response.topics.is_empty(), version > 1);
        let code = match version {
            1 => response.topics[0].partitions[1].error_code,
            2..8 => response.error_code,
            _ => response.groups[0].error_code,
        };
        assert_eq!(error(code), Some(NotCoordinator));
    }
}

#[test]
fn refusals_encode_at_every_version() {
    for version in 0..=9 {
        let response = refuse::join(&join("member"), version, NotCoordinator);
        assert_eq!(response.protocol_name, (version < 7).then(|| text("")));
        assert_encodes(&response, version);
        assert_encodes(&refuse::sync(NotCoordinator), version.min(5));
        assert_encodes(&refuse::heartbeat(NotCoordinator), version.min(4));
        assert_encodes(&refuse::leave(NotCoordinator), version.min(5));
        assert_encodes(
            &refuse::commit(&commit("", -1, 5), NotCoordinator),
            version.max(2),
        );
        let groups = vec![refuse::describe("shop", NotCoordinator)];
        assert_encodes(
            &DescribeGroupsResponse::default().with_groups(groups),
            version.min(6),
        );
    }
    assert_eq!(refuse::heartbeat(CoordinatorLoadInProgress).error_code, 0);
}

#[test]
fn listings_filter_by_state_and_type_whatever_their_case() {
    let mut broker = Broker::new();
    broker.stable_pair();
    broker.commit(commit("", -1, 5).with_group_id(group("audit")));
    let list = |states: &[&str], types: &[&str]| {
        let request = ListGroupsRequest::default()
            .with_states_filter(states.iter().copied().map(text).collect())
            .with_types_filter(types.iter().copied().map(text).collect());
        let response = ListGroupsResponse::default().with_groups(broker.shard.list(&request));
        (0..=5).for_each(|version| assert_encodes(&response, version));
        Vec::from_iter(
            response
                .groups
                .iter()
                .map(|group| group.group_id.to_string()),
        )
    };
    assert_eq!(list(&[], &[]), ["audit", "shop"]);
    assert_eq!(list(&[" STABLE "], &["Classic"]), ["shop"]);
    assert!(list(&[], &["consumer"]).is_empty());
}
