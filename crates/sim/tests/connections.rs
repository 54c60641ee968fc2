//! The connection loop of `highwater-rpc`, on the simulated network.

mod echo;

use std::time::Duration;

use echo::{Echo, Manner, PATIENCE, PORT, assert_echoes, limits, open, start};
use highwater_host::{Host, Stream};
use highwater_protocol::Header;
use highwater_rpc::Limits;
use highwater_sim::world::World;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

fn for_seeds(scenario: impl AsyncFn(World, Host)) {
    for seed in 0..20 {
        World::run(seed, async |world| {
            let client = world.machine("client").boot();
            scenario(world, client).await;
        });
    }
}

fn frame(manner: Manner, text: &str) -> Vec<u8> {
    let frame = Header::of_call::<Echo>(0).encode_call(&Echo(manner, text.to_owned()));
    let mut buffers = Vec::new();
    frame.unwrap().drain_into(&mut buffers);
    buffers.concat()
}

async fn send(client: &Host, bytes: &[u8]) -> Box<dyn Stream> {
    let mut stream = client.network().connect("server", PORT).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    stream
}

async fn receive(stream: &mut Box<dyn Stream>) -> String {
    let mut message = vec![0; stream.read_u32().await.unwrap() as usize];
    stream.read_exact(&mut message).await.unwrap();
    let reply = Header::of_call::<Echo>(0).decode_reply::<Echo>(message.into());
    reply.unwrap()
}

async fn is_closed_within(limit: Duration, stream: &mut Box<dyn Stream>) -> bool {
    let mut rest = Vec::new();
    timeout(limit, stream.read_to_end(&mut rest)).await.is_ok()
}

#[test]
fn answers_leave_in_request_order_behind_a_parked_request() {
    for_seeds(async |world, client| {
        let handled = start(&world, limits()).await;
        let requests = [
            frame(Manner::Parked(2 * SECOND), "a"),
            frame(Manner::Now, "b"),
            frame(Manner::Now, "c"),
        ];
        let mut stream = send(&client, &requests.concat()).await;
        sleep(SECOND).await;
        assert_eq!(*handled.lock(), ["a"]);
        for text in ["a", "b", "c"] {
            assert_eq!(receive(&mut stream).await, text);
        }
    });
}

#[test]
fn overlapped_replies_wait_together_and_leave_in_order() {
    for_seeds(async |world, client| {
        start(&world, limits()).await;
        let requests = [3, 2, 1].map(|n| frame(Manner::Overlapped(n * SECOND), &n.to_string()));
        let mut stream = send(&client, &requests.concat()).await;
        for text in ["3", "2", "1"] {
            assert_eq!(receive(&mut stream).await, text);
        }
        assert_eq!(world.elapsed().as_secs(), 3);
    });
}

#[test]
fn requests_written_just_before_the_client_closes_are_handled() {
    for_seeds(async |world, client| {
        let handled = start(&world, limits()).await;
        drop(send(&client, &frame(Manner::Silent, "a").repeat(200)).await);
        sleep(SECOND).await;
        assert_eq!(handled.lock().len(), 200);
    });
}

#[test]
fn requests_that_arrived_are_handled_though_their_answers_cannot_be_written() {
    for_seeds(async |world, client| {
        let handled = start(&world, limits()).await;
        let server = world.machine("server");
        let mut stream = send(&client, &frame(Manner::Now, "never read")).await;
        sleep(SECOND).await;

        server.pause();
        let requests = [
            frame(Manner::Now, "a"),
            frame(Manner::Silent, "b").repeat(200),
        ];
        stream.write_all(&requests.concat()).await.unwrap();
        drop(stream);
        sleep(SECOND).await;
        server.resume();
        sleep(SECOND).await;
        assert_eq!(handled.lock().len(), 202);
    });
}

#[test]
fn a_bad_frame_closes_only_its_own_connection() {
    for_seeds(async |world, client| {
        let handled = start(&world, limits()).await;
        let mut bystander = open(&client).await;
        for length in [(1 << 20) + 1, i32::MAX, -1, i32::MIN, 0, 2] {
            let bytes = [&length.to_be_bytes()[..], &[0, 0]].concat();
            let mut stream = send(&client, &bytes).await;
            assert!(is_closed_within(SECOND, &mut stream).await, "{length}");
            assert_echoes(&mut bystander, "fine").await;
        }
        assert_eq!(*handled.lock(), ["fine"; 6]);
    });
}

#[test]
fn half_a_large_frame_cannot_starve_others_of_the_request_budget() {
    for_seeds(async |world, client| {
        start(&world, limits()).await;
        let large = "x".repeat(700_000);
        let mut stalled = send(&client, &frame(Manner::Now, &large)[..350_000]).await;
        assert!(!is_closed_within(10 * SECOND, &mut stalled).await);

        assert_echoes(&mut open(&client).await, &large).await;
        assert!(is_closed_within(SECOND, &mut stalled).await);
    });
}

#[test]
fn a_client_that_never_reads_cannot_starve_others_of_the_response_budget() {
    for_seeds(async |world, client| {
        let handled = start(&world, limits()).await;
        let greedy = Manner::Leased(1_200_000);
        let mut deaf = send(&client, &frame(greedy, "x").repeat(10)).await;
        sleep(SECOND).await;
        assert_eq!(handled.lock().len(), 1);

        let mut other = open(&client).await;
        let reply = other.call(&Echo(greedy, "y".to_owned()), PATIENCE).await;
        assert_eq!(reply.unwrap().len(), 1_200_000);
        assert!(is_closed_within(SECOND, &mut deaf).await);
    });
}

#[test]
fn connections_past_the_limit_are_closed_until_one_leaves() {
    for_seeds(async |world, client| {
        let limits = Limits {
            connections_max: 2,
            ..limits()
        };
        start(&world, limits).await;
        let (mut first, second) = (open(&client).await, open(&client).await);
        assert!(is_closed_within(SECOND, &mut send(&client, &[]).await).await);
        assert_echoes(&mut first, "still served").await;

        drop(second);
        sleep(SECOND).await;
        assert_echoes(&mut open(&client).await, "admitted").await;
    });
}

#[test]
fn only_a_connection_that_awaits_nothing_is_closed_as_idle() {
    for_seeds(async |world, client| {
        let limits = Limits {
            idle_max: 10 * SECOND,
            ..limits()
        };
        start(&world, limits).await;
        let mut stream = send(&client, &frame(Manner::Parked(25 * SECOND), "a")).await;
        assert_eq!(receive(&mut stream).await, "a");
        assert!(!is_closed_within(9 * SECOND, &mut stream).await);
        assert!(is_closed_within(2 * SECOND, &mut stream).await);
    });
}
