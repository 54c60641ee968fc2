//! A change whose reply the controller loses is made once, and reported as made.

use highwater_metadata::Image;
use highwater_metadata::control as calls;
use highwater_protocol::messages::elect_leaders_request::TopicPartitions;
use highwater_protocol::messages::*;
use highwater_protocol::{Call, KafkaRequest, PartitionId, text};
use highwater_sim::cluster::{A, B, C, Cluster, MinIsr, requests};

/// Sends `request` to broker C, which never gets the reply to its call. Once the metadata
/// `shows` the change, `meanwhile` runs, and only then may C try again.
async fn with_lost_reply<K: Call, R: KafkaRequest>(
    cluster: &Cluster,
    request: R,
    shows: impl Fn(&Image) -> bool,
    meanwhile: impl Future<Output = ()>,
) -> R::Response {
    let (controller, broker) = (cluster.controllers()[0], cluster.machine(C));
    let (name, mut has_called) = (broker.name().to_owned(), false);
    let hold = cluster.network().hold(move |message| {
        has_called |= message.from == name && message.key() == Some(K::KEY);
        has_called && message.to == name && !message.is_request
    });
    let interfere = async {
        let shown = |image: &Image| shows(image).then_some(());
        cluster.wait_for_image("the change", shown).await;
        meanwhile.await;
        let network = cluster.network();
        network.break_connections(broker, cluster.machine(controller));
        hold.release();
    };
    let (response, ()) = tokio::join!(biased; cluster.request(C, &request), interfere);
    response.unwrap()
}

pub fn with_orders(story: impl AsyncFnOnce(&Cluster, PartitionId)) {
    Cluster::with_seed(1).brokers(3).run(async |cluster| {
        let orders = cluster.create_topic("orders", &[vec![A, B]], &[]).await[0];
        cluster.wait_until_serving(C).await;
        story(&cluster, orders).await;
    });
}

pub async fn make_orders_again(cluster: &Cluster, orders: PartitionId) {
    cluster.delete_topic_of(orders).await;
    cluster.create_topic("orders", &[vec![A, B]], &[]).await;
}

#[test]
fn a_deletion_by_name_spares_the_topic_that_is_made_again() {
    with_orders(async |cluster, orders| {
        let request = requests::delete_topic_named("orders");
        let is_gone = |image: &Image| image.topic(orders.topic).is_none();
        let again = make_orders_again(cluster, orders);
        let response =
            with_lost_reply::<calls::DeleteTopics, _>(cluster, request, is_gone, again).await;
        assert!(cluster.image().topic_named("orders").is_some());
        assert_eq!(response.responses[0].error_code, 0);
        assert_eq!(response.responses[0].topic_id, orders.topic.0);
    });
}

#[test]
fn a_creation_does_not_bring_back_the_topic_that_was_deleted_since() {
    with_orders(async |cluster, _| {
        let request = requests::create_topic("new", &[vec![A]], &[]);
        let exists = |image: &Image| image.topic_named("new").is_some();
        let delete = async {
            let topic = cluster.image().topic_named("new").unwrap().id;
            cluster
                .delete_topic_of(PartitionId { topic, index: 0 })
                .await;
        };
        let response =
            with_lost_reply::<calls::CreateTopics, _>(cluster, request, exists, delete).await;
        assert!(!exists(&cluster.image()));
        assert_eq!(response.topics[0].error_code, 0);
    });
}

#[test]
fn settings_do_not_pass_to_the_topic_that_is_made_again() {
    with_orders(async |cluster, orders| {
        let request = requests::set_topic_config("orders", "retention.ms", " 1");
        let is_set = |image: &Image| !image.topic_named("orders").unwrap().configs.is_empty();
        let again = make_orders_again(cluster, orders);
        let response =
            with_lost_reply::<calls::AlterConfigs, _>(cluster, request, is_set, again).await;
        assert!(!is_set(&cluster.image()));
        assert_eq!(response.responses[0].error_code, 0);
    });
}

#[test]
fn an_item_that_was_taken_off_a_list_since_is_not_appended_again() {
    const APPEND: i8 = 2;
    with_orders(async |cluster, orders| {
        let mut request = requests::set_topic_config("orders", "cleanup.policy", "compact");
        request.resources[0].configs[0].config_operation = APPEND;
        let compacts = |image: &Image| {
            let configs = &image.topic(orders.topic).unwrap().configs;
            configs.values().any(|value| value.contains("compact"))
        };
        let undo = cluster.set_topic_config(orders, "cleanup.policy", "delete");
        let response =
            with_lost_reply::<calls::AlterConfigs, _>(cluster, request, compacts, undo).await;
        assert!(!compacts(&cluster.image()));
        assert_eq!(response.responses[0].error_code, 0);
    });
}

#[test]
fn added_partitions_are_reported_as_added() {
    with_orders(async |cluster, _| {
        let request = requests::create_partitions("orders", 2);
        let has_grown = |image: &Image| image.partition_count() == 2;
        let response =
            with_lost_reply::<calls::CreatePartitions, _>(cluster, request, has_grown, async {})
                .await;
        assert_eq!(response.results[0].error_code, 0);
    });
}

#[test]
fn a_move_does_not_undo_a_later_one() {
    with_orders(async |cluster, orders| {
        let request = cluster.reassignment(orders, Some(&[A]));
        let has_moved = |image: &Image| image.partition(orders).unwrap().replicas == [A];
        let back = cluster.reassign(orders, [A, B]);
        let response =
            with_lost_reply::<calls::Reassign, _>(cluster, request, has_moved, back).await;
        assert_eq!(cluster.state(orders).replicas, [A, B]);
        assert_eq!(response.responses[0].partitions[0].error_code, 0);
    });
}

#[test]
fn a_cancellation_spares_a_later_move() {
    with_orders(async |cluster, _| {
        let single = cluster.create_partition([A], MinIsr(1)).await;
        cluster.stop(B).await;
        cluster.begin_reassignment(single, [B]).await;
        let request = cluster.reassignment(single, None);
        let is_still = |image: &Image| !image.partition(single).unwrap().is_reassigning();
        let again = cluster.begin_reassignment(single, [A, B]);
        let response =
            with_lost_reply::<calls::Reassign, _>(cluster, request, is_still, again).await;
        assert!(!is_still(&cluster.image()));
        assert_eq!(response.responses[0].partitions[0].error_code, 0);
    });
}

#[test]
fn an_election_is_reported_as_held() {
    with_orders(async |cluster, orders| {
        cluster.reassign(orders, [B, A]).await;
        let partitions = TopicPartitions::default()
            .with_topic(text("orders").into())
            .with_partitions(vec![0]);
        let request = ElectLeadersRequest::default().with_topic_partitions(Some(vec![partitions]));
        let is_led = |image: &Image| image.partition(orders).unwrap().leader == Some(B);
        let response =
            with_lost_reply::<calls::ElectLeaders, _>(cluster, request, is_led, async {}).await;
        let result = &response.replica_election_results[0].partition_result[0];
        assert_eq!(result.error_code, 0);
    });
}

#[test]
fn an_unregistered_broker_is_reported_as_unregistered() {
    with_orders(async |cluster, _| {
        cluster.stop(B).await;
        let request = UnregisterBrokerRequest::default().with_broker_id(B.0.into());
        let is_gone = |image: &Image| image.broker(B).is_none();
        let response =
            with_lost_reply::<calls::UnregisterBrokers, _>(cluster, request, is_gone, async {})
                .await;
        assert_eq!(response.error_code, 0);
    });
}
