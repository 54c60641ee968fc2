//! The connection loop of `highwater-rpc`, on the simulated network.

mod echo;

use std::time::Duration;

use echo::{Echo, Manner, PATIENCE, PORT, assert_echoes, limits, open, start};
use highwater_host::{Host, Stream};
use highwater_protocol::Header;
use highwater_rpc::{Budget, Intake, Limits};
use highwater_sim::world::World;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep, timeout};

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

#[test]
fn a_client_that_leaves_behind_a_parked_request_frees_its_connection() {
    for_seeds(async |world, client| {
        let limits = Limits {
            connections_max: 1,
            ..limits()
        };
        let handled = start(&world, limits).await;
        let requests = [
            frame(Manner::Parked(1000 * SECOND), "a"),
            frame(Manner::Silent, "b"),
        ];
        drop(send(&client, &requests.concat()).await);
        sleep(2 * SECOND).await;
        assert_echoes(&mut open(&client).await, "c").await;
        assert_eq!(*handled.lock(), ["a", "b", "c"]);
    });
}

#[test]
fn a_connection_whose_end_cannot_be_seen_is_closed_as_idle() {
    for_seeds(async |world, client| {
        let limits = Limits {
            idle_max: 10 * SECOND,
            ..limits()
        };
        start(&world, limits).await;
        let requests = [
            frame(Manner::Parked(1000 * SECOND), "a"),
            frame(Manner::Now, "b").repeat(2000),
        ];
        let mut stream = send(&client, &requests.concat()).await;
        assert!(!is_closed_within(9 * SECOND, &mut stream).await);
        assert!(is_closed_within(2 * SECOND, &mut stream).await);
    });
}

#[test]
fn many_stalled_frames_delay_no_request_by_more_than_moments() {
    const LARGE: usize = 20 << 20;
    World::run(1, async |world| {
        let client = world.machine("client").boot();
        let limits = Limits {
            request_bytes_max: 2 * LARGE,
            requests: Intake::new(64 << 20),
            ..limits()
        };
        start(&world, limits).await;
        let large = "x".repeat(LARGE);
        let beginning = &frame(Manner::Silent, &large)[..20_000];
        let mut stalled = Vec::new();
        for _ in 0..40 {
            stalled.push(send(&client, beginning).await);
        }

        let started = Instant::now();
        assert_echoes(&mut open(&client).await, &large[..1 << 20]).await;
        assert!(started.elapsed() < SECOND / 2);
        assert_echoes(&mut open(&client).await, &large).await;
        assert!(started.elapsed() < 5 * SECOND);
    });
}

#[test]
fn requests_that_each_hold_part_of_the_memory_all_finish() {
    World::run(1, async |world| {
        let client = world.machine("client").boot();
        let limits = Limits {
            request_bytes_max: 8 << 20,
            requests: Intake::new(12 << 20),
            ..limits()
        };
        start(&world, limits).await;
        let echo = |_| {
            let host = client.clone();
            client.spawn(async move {
                assert_echoes(&mut open(&host).await, &"x".repeat(5 << 20)).await
            })
        };
        for task in [1, 2, 3, 4].map(echo) {
            task.await;
        }
    });
}

#[test]
fn a_slow_sender_is_kept_while_others_wait_and_a_trickling_one_is_not() {
    for (piece_bytes, is_kept) in [(50_000, true), (100, false)] {
        World::run(1, async |world| {
            let client = world.machine("client").boot();
            let handled = start(&world, limits()).await;
            let request = frame(Manner::Silent, &"x".repeat(500_000));
            let (beginning, rest) = request.split_at(20_000);
            let mut slow = send(&client, beginning).await;
            sleep(SECOND / 10).await;
            let (host, waiting) = (client.clone(), frame(Manner::Silent, &"y".repeat(500_000)));
            let _waiting = client.spawn(async move { send(&host, &waiting).await });

            for piece in rest.chunks(piece_bytes).take(10) {
                sleep(SECOND / 2).await;
                let _ = slow.write_all(piece).await;
            }
            assert_eq!(is_closed_within(SECOND, &mut slow).await, !is_kept);
            let first = handled.lock()[0].clone();
            assert_eq!(first.starts_with('x'), is_kept);
        });
    }
}

#[test]
fn any_large_response_that_goes_unread_counts_against_the_budget() {
    for (clients, is_any_dropped) in [(1, false), (2, true)] {
        World::run(1, async |world| {
            let client = world.machine("client").boot();
            let limits = Limits {
                request_bytes_max: 8 << 20,
                responses: Budget::new(6 << 20),
                ..limits()
            };
            start(&world, limits).await;
            let request = frame(Manner::Now, &"x".repeat(4 << 20));
            let mut deaf = Vec::new();
            for _ in 0..clients {
                deaf.push(send(&client, &request).await);
            }
            sleep(3 * SECOND).await;
            let mut dropped = 0;
            for stream in &mut deaf {
                dropped += usize::from(is_closed_within(SECOND, stream).await);
            }
            assert_eq!(dropped > 0, is_any_dropped);
        });
    }
}
