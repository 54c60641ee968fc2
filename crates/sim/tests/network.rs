//! The simulated network behaves as TCP does.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use highwater_host::{Host, Listener, Stream};
use highwater_sim::world::{Machine, World};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);

struct Side {
    machine: Machine,
    host: Host,
    stream: Box<dyn Stream>,
}

impl Side {
    async fn hears_nothing(&mut self) -> bool {
        timeout(SECOND, self.stream.read_u8()).await.is_err()
    }

    async fn read_error(&mut self) -> ErrorKind {
        self.stream.read_u8().await.unwrap_err().kind()
    }

    async fn call(&self, to: &str, port: u16) -> Result<(), ErrorKind> {
        let called = timeout(SECOND, self.host.network().connect(to, port)).await;
        let connected = called.map_err(|_| ErrorKind::TimedOut)?;
        connected.map(drop).map_err(|error| error.kind())
    }
}

/// Gives the scenario a connection from `a` to port 1 of `b`.
fn connected(scenario: impl AsyncFn(World, Side, Side)) {
    for seed in 0..20 {
        World::run(seed, async |world| {
            let (a, b) = (world.machine("a"), world.machine("b"));
            let (client, server) = (a.boot(), b.boot());
            let mut listener: Box<dyn Listener> = server.network().bind("b", 1).await.unwrap();
            let calling = client.network().connect("b", 1).await.unwrap();
            let (called, _) = listener.accept().await.unwrap();
            let side = |machine, host, stream| Side {
                machine,
                host,
                stream,
            };
            scenario(world, side(a, client, calling), side(b, server, called)).await;
        });
    }
}

#[test]
fn bytes_arrive_in_order_and_a_writer_waits_for_its_reader() {
    connected(async |_, mut a, mut b| {
        let sent = (0..=250).collect::<Vec<u8>>().repeat(5000);
        let bytes = sent.clone();
        let writer = (a.host).spawn(async move { a.stream.write_all(&bytes).await.unwrap() });
        sleep(10 * SECOND).await;
        assert!(!writer.is_finished());
        let mut received = Vec::new();
        b.stream.read_to_end(&mut received).await.unwrap();
        assert!(received == sent);
    });
}

#[test]
fn bind_and_connect_fail_as_they_do_on_linux() {
    connected(async |_, a, b| {
        let taken = b.host.network().bind("", 1).await.err().unwrap();
        assert_eq!(taken.kind(), ErrorKind::AddrInUse);
        assert_eq!(a.call("b", 2).await, Err(ErrorKind::ConnectionRefused));
        assert_eq!(a.call("nowhere", 1).await, Err(ErrorKind::Other));
    });
}

#[test]
fn a_one_way_block_holds_bytes_until_it_heals() {
    connected(async |world, mut a, mut b| {
        world.network().block(&a.machine, &b.machine);
        a.stream.write_u8(1).await.unwrap();
        b.stream.write_u8(2).await.unwrap();
        assert_eq!(a.stream.read_u8().await.unwrap(), 2);
        assert!(b.hears_nothing().await);
        assert_eq!(a.call("b", 1).await, Err(ErrorKind::TimedOut));
        assert_eq!(b.call("a", 1).await, Err(ErrorKind::TimedOut));
        world.network().heal();
        assert_eq!(b.stream.read_u8().await.unwrap(), 1);
    });
}

#[test]
fn later_bytes_do_not_overtake_delayed_ones() {
    connected(async |world, mut a, mut b| {
        world.network().delay(&a.machine, &b.machine, 2 * SECOND);
        a.stream.write_u8(1).await.unwrap();
        world.network().heal();
        a.stream.write_u8(2).await.unwrap();
        assert!(b.hears_nothing().await);
        assert_eq!(b.stream.read_u16().await.unwrap(), 0x0102);
    });
}

#[test]
fn a_broken_connection_is_reset_at_both_ends() {
    connected(async |world, mut a, mut b| {
        a.stream.write_u8(1).await.unwrap();
        world.network().break_connections(&a.machine, &b.machine);
        assert_eq!(a.read_error().await, ErrorKind::ConnectionReset);
        assert_eq!(b.read_error().await, ErrorKind::ConnectionReset);
        assert_eq!(a.call("b", 1).await, Ok(()));
    });
}

#[test]
fn a_paused_machine_accepts_and_a_killed_one_resets_and_refuses() {
    connected(async |_, mut a, b| {
        b.machine.pause();
        a.stream.write_u8(1).await.unwrap();
        assert_eq!(a.call("b", 1).await, Ok(()));
        b.machine.kill();
        assert_eq!(a.read_error().await, ErrorKind::ConnectionReset);
        assert_eq!(a.call("b", 1).await, Err(ErrorKind::ConnectionRefused));
        assert!(b.machine.boot().network().bind("", 1).await.is_ok());
    });
}

#[test]
fn a_power_cut_is_silent_until_the_machine_is_back() {
    connected(async |_, mut a, b| {
        b.machine.cut_power();
        drop(b.stream);
        a.stream.write_u8(1).await.unwrap();
        assert!(a.hears_nothing().await);
        assert_eq!(a.call("b", 1).await, Err(ErrorKind::TimedOut));
        b.machine.boot();
        assert_eq!(a.read_error().await, ErrorKind::ConnectionReset);
    });
}

#[test]
fn nothing_leaves_a_process_after_a_fault_strikes_its_disk() {
    connected(async |_, mut a, mut b| {
        let mut strike = a.machine.kill_after(2);
        let _task = a.host.clone().spawn(async move {
            a.stream.write_u8(1).await.unwrap();
            assert!(a.host.disk().replace(Path::new("state"), b"x").is_err());
            assert!(a.stream.write_u8(2).await.is_err());
        });
        assert!(strike.wait().await.unwrap().is_empty());
        assert!(!a.machine.is_running());
        let mut received = Vec::new();
        b.stream.read_to_end(&mut received).await.unwrap();
        assert_eq!(received, [1]);
    });
}

#[test]
fn a_held_message_and_those_behind_it_outlive_their_sender() {
    for is_power_cut in [false, true] {
        connected(async |world, mut a, mut b| {
            let mut hold = world.network().hold(|message| {
                (message.from, message.to, message.port, message.key()) == ("a", "b", 1, Some(2))
            });
            let messages = [1, 2, 3].map(|key| [0, 0, 0, 2, 0, key]).concat();
            a.stream.write_all(&messages).await.unwrap();
            hold.wait().await;
            sleep(SECOND).await;
            if is_power_cut {
                a.machine.cut_power();
            }
            a.machine.kill();
            a.machine.boot();

            let mut received = Vec::new();
            let early = timeout(SECOND, b.stream.read_to_end(&mut received)).await;
            assert!(early.is_err());
            assert!(received.starts_with(&messages[..6]) && received.len() < 12);
            hold.release();
            let ending = b.stream.read_to_end(&mut received).await;
            assert_eq!(ending.is_err(), is_power_cut);
            assert_eq!(received, messages);
        });
    }
}
