//! A change that reaches the controller after its broker has given up on it does nothing.

use highwater_metadata::control as calls;
use highwater_protocol::{Call, KafkaRequest, PartitionId};
use highwater_sim::cluster::{A, C, Cluster, requests};
use tokio::time::sleep;

use crate::lost_replies::{make_orders_again, with_orders};
use crate::seconds;

/// Sends `request` to broker C, whose first call the network keeps until C has answered
/// and `meanwhile` has run.
async fn with_late_call<K: Call, R: KafkaRequest>(
    cluster: &Cluster,
    request: R,
    meanwhile: impl Future<Output = ()>,
) -> R::Response {
    let (name, mut has_called) = (cluster.machine(C).name().to_owned(), false);
    let hold = cluster.network().hold(move |message| {
        let is_call = message.from == name && message.key() == Some(K::KEY);
        is_call && !std::mem::replace(&mut has_called, true)
    });
    let response = cluster.request(C, &request).await.unwrap();
    meanwhile.await;
    assert_eq!(hold.caught(), 1);
    hold.release();
    sleep(seconds(3.0)).await;
    response
}

#[test]
fn a_late_creation_does_not_bring_back_a_deleted_topic() {
    with_orders(async |cluster, _| {
        let request = requests::create_topic("new", &[vec![A]], &[]).with_timeout_ms(30_000);
        let delete = async {
            let topic = cluster.image().topic_named("new").unwrap().id;
            let partition = PartitionId { topic, index: 0 };
            cluster.delete_topic_of(partition).await;
        };
        let response = with_late_call::<calls::CreateTopics, _>(cluster, request, delete).await;
        assert_eq!(response.topics[0].error_code, 0);
        assert!(cluster.image().topic_named("new").is_none());
    });
}

#[test]
fn late_settings_do_not_reach_the_topic_that_is_made_again() {
    with_orders(async |cluster, orders| {
        let request = requests::set_topic_config("orders", "retention.ms", "1");
        let again = make_orders_again(cluster, orders);
        let response = with_late_call::<calls::AlterConfigs, _>(cluster, request, again).await;
        assert_eq!(response.responses[0].error_code, 0);
        let image = cluster.image();
        assert!(image.topic_named("orders").unwrap().configs.is_empty());
    });
}

#[test]
fn a_call_that_timed_out_and_was_never_repeated_expires() {
    with_orders(async |cluster, _| {
        let request = requests::create_topic("new", &[vec![A]], &[]).with_timeout_ms(1000);
        let wait = async { sleep(seconds(10.0)).await };
        let response = with_late_call::<calls::CreateTopics, _>(cluster, request, wait).await;
        assert_ne!(response.topics[0].error_code, 0);
        assert!(cluster.image().topic_named("new").is_none());
    });
}
