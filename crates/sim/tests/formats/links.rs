//! A link with a copied transaction and a group's offset, as the first release with links stored it.

use highwater_metadata::link::{CopyState, Progress, Promotion};
use highwater_protocol::Offset;
use highwater_sim::cluster::{A, Acks, Cluster, TransactionVersion};

use super::{partition_of, plan, save, start_from, stored};

pub const FIXTURE: &str = "level-1-links";

fn write() {
    plan(1).run(async |cluster| {
        let source = cluster.beside("source", plan(1));
        for broker in source.brokers() {
            source.wait_until_serving(broker).await;
        }
        source.create_transaction_log([A]).await;
        let orders = source
            .create_topic("orders", &[source.brokers()], &[])
            .await[0];
        let mut producer = source.transactional("shop", TransactionVersion::V2).await;
        producer.write(orders, &["committed"]).await.unwrap();
        producer
            .send_offset("billing", orders, Offset(1))
            .await
            .unwrap();
        producer.commit().await.unwrap();
        producer.write(orders, &["open"]).await.unwrap();

        cluster.link_from(&source, None).await;
        let copy = cluster.copy_of(&source, orders).await;
        cluster.wait_until_copied(copy, Offset(3)).await;
        tokio::time::sleep(std::time::Duration::from_secs(8)).await;
        save(&cluster, &stored().join(FIXTURE)).await;
    });
}

async fn check(cluster: Cluster) {
    start_from(&cluster, &stored().join(FIXTURE)).await;
    let copy = partition_of(&cluster, "orders").unwrap();
    let progress = cluster.image().links().progress(copy).cloned();
    assert!(matches!(progress, Some(Progress::Copying(it)) if it.source_epoch.is_some()));
    assert!(cluster.produce(copy, "refused", Acks::All).await.is_err());
    assert_ne!(
        cluster.copy_status(copy).await.unwrap().state,
        CopyState::Stopped
    );
    assert_eq!(
        cluster.stable_group_offset("billing", copy).await,
        Offset(1)
    );

    assert!(matches!(
        cluster.promote(&[], true).await,
        Ok(Promotion::Done(_))
    ));
    cluster
        .wait_for_isr(copy, cluster.state(copy).replicas.clone())
        .await;
    cluster.produce(copy, "ours", Acks::All).await.unwrap();
    cluster.wait_until_stable(copy).await;
    assert_eq!(cluster.read_committed(copy).await, ["committed", "ours"]);
}

#[test]
fn a_stored_link_still_guards_its_topic_and_can_be_promoted() {
    if !stored().join(FIXTURE).exists() && std::env::var_os("NEW_LINKS_FIXTURE").is_some() {
        write();
    }
    let outcome = plan(2).try_run_unstarted(check);
    assert_eq!(outcome.result, Ok(()), "{}", outcome.trace);
}
