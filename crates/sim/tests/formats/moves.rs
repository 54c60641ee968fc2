//! A decommission in mid-move, as the first release that had them stored it.

use highwater_metadata::Image;
use highwater_metadata::moves::{MoveRate, Order};
use highwater_sim::cluster::{A, Acks, B};

use super::{partition_of, plan, save, start_from, stored};

pub const FIXTURE: &str = "level-1-moves";

const RATE: u64 = 100;

fn values() -> Vec<String> {
    Vec::from_iter((0..5).map(|number| format!("{number:0200}")))
}

fn write() {
    plan(1).run(async |cluster| {
        let orders = cluster.create_topic("orders", &[vec![B]], &[]).await[0];
        for value in values() {
            cluster.produce(orders, &value, Acks::All).await.unwrap();
        }
        let ordered = cluster.order(Order::Decommission(B), Some(RATE));
        ordered.await.unwrap();
        (cluster.wait_for_state(orders, "a move", |it| it.is_reassigning())).await;
        save(&cluster, &stored().join(FIXTURE)).await;
    });
}

#[test]
fn a_stored_decommission_goes_on() {
    let fixture = stored().join(FIXTURE);
    if !fixture.exists() && std::env::var_os("NEW_MOVES_FIXTURE").is_some() {
        write();
    }
    let outcome = plan(2).try_run_unstarted(async |cluster| {
        start_from(&cluster, &fixture).await;
        assert_eq!(cluster.image().moves().rate(), Some(MoveRate::Fixed(RATE)));
        let is_gone = |image: &Image| image.broker(B).is_none().then_some(());
        cluster.wait_for_image("broker 2 to go", is_gone).await;
        let orders = partition_of(&cluster, "orders").unwrap();
        assert_eq!(cluster.values_on_disk(A, orders), values());
    });
    assert_eq!(outcome.result, Ok(()), "{}", outcome.trace);
}
