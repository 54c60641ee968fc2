//! A seed decides everything.

mod echo;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use echo::{Echo, Manner, PORT, assert_echoes, limits, open, start};
use highwater_host::Host;
use highwater_protocol::Endpoint;
use highwater_rpc::{Connection, RpcError};
use highwater_sim::world::{Options, Trace, World};
use tokio::time::sleep;

async fn chatter(world: World) {
    start(&world, limits()).await;
    let clients = ["a", "b", "c"].map(|name| {
        let host = world.machine(name).boot();
        host.clone().spawn(async move {
            let mut connection = open(&host).await;
            for _ in 0..30 {
                let text = host.random().to_string();
                assert_echoes(&mut connection, &text).await;
                tracing::info!("echoed {text}");
                let disk = host.disk().clone();
                let save = move || disk.replace(Path::new("last"), text.as_bytes());
                host.blocking(save).await.unwrap();
            }
        })
    });
    sleep(Duration::from_millis(50)).await;
    (world.network()).partition(&world.machine("a"), &world.machine("server"));
    sleep(Duration::from_millis(500)).await;
    world.network().heal();
    for client in clients {
        client.await;
    }
}

fn play(seed: u64) -> (u64, Trace) {
    let outcome = World::try_run(Options::new(seed), chatter);
    outcome.result.unwrap();
    let lines = outcome.trace.lines.iter();
    assert_eq!(lines.filter(|line| line.level.is_some()).count(), 90);
    (outcome.digest, outcome.trace)
}

#[test]
fn a_seed_replays_exactly_even_beside_other_runs() {
    let alone: Vec<_> = (0..8).map(play).collect();
    let threads = [(); 4].map(|()| std::thread::spawn(|| (0..8).map(play).collect::<Vec<_>>()));
    for thread in threads {
        assert!(thread.join().unwrap() == alone);
    }
}

#[test]
fn different_seeds_give_different_runs() {
    let digests: BTreeSet<_> = (0..20).map(|seed| play(seed).0).collect();
    assert_eq!(digests.len(), 20);
}

/// Calls until something goes wrong, and checks every answer that does come.
async fn converse(host: &Host) -> Result<(), RpcError> {
    let limit = Duration::from_millis(200);
    let endpoint = Endpoint {
        host: "server".to_owned(),
        port: PORT,
    };
    let mut connection = Connection::open(host, &endpoint, limit).await?;
    loop {
        let echo = Echo(Manner::Now, host.random().to_string());
        assert_eq!(connection.call(&echo, limit).await?, echo.1);
    }
}

async fn storm(world: World) {
    let (client, server) = (world.machine("client"), world.machine("server"));
    let (network, mut chance) = (world.network(), world.chance());
    for _ in 0..60 {
        if !server.is_running() && chance.one_in(2) {
            start(&world, limits()).await;
        }
        if !client.is_running() {
            let host = client.boot();
            let calls = host.clone().spawn(async move {
                while converse(&host).await.is_err() {
                    sleep(Duration::from_millis(5)).await;
                }
            });
            calls.detach();
        }
        sleep(chance.millis(0..=50)).await;
        let (one, other) = chance.pick(&[(&client, &server), (&server, &client)]);
        match chance.within(0..=8) {
            0 => one.kill(),
            1 => drop(one.cut_power()),
            2 => one.pause(),
            3 => network.block(one, other),
            4 => network.break_connections(one, other),
            5 | 6 => one.resume(),
            _ => network.heal(),
        }
    }

    network.heal();
    server.resume();
    client.kill();
    if !server.is_running() {
        start(&world, limits()).await;
    }
    assert_echoes(&mut open(&client.boot()).await, "calm").await;
}

#[test]
fn a_storm_of_faults_garbles_nothing_and_replays() {
    let digest = |seed| {
        World::run(seed, async |world| {
            storm(world.clone()).await;
            world.digest()
        })
    };
    for seed in 0..100 {
        assert_eq!(digest(seed), digest(seed));
    }
}
