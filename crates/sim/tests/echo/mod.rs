//! A service for `highwater-rpc` to serve, whose callers say how to answer them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use highwater_host::Host;
use highwater_protocol::{Call, Endpoint, Request, WireError};
use highwater_rpc::{Answer, Budget, Connection, Intake, Limits, Reply, Service, serve};
use highwater_sim::world::World;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

pub const PORT: u16 = 9092;
pub const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Manner {
    Now,
    Silent,
    Parked(Duration),
    Overlapped(Duration),
    /// Repeats the text this often, on lease from the response budget.
    Leased(usize),
}

#[derive(Serialize, Deserialize)]
pub struct Echo(pub Manner, pub String);

impl Call for Echo {
    const KEY: i16 = 10_099;
    type Reply = String;
}

/// The texts of the requests, in the order that they were handled.
pub type Handled = Arc<Mutex<Vec<String>>>;

struct Echoes {
    handled: Handled,
    responses: Budget,
}

impl Service for Echoes {
    type Session = ();

    fn connect(&self, _: SocketAddr) {}

    fn handle(&self, (): &mut (), request: Request) -> Result<Reply, WireError> {
        let header = request.header;
        let Echo(manner, text) = request.decode_call()?;
        self.handled.lock().push(text.clone());
        let answer = Answer::from(header.encode_reply::<Echo>(&text));
        let after = |delay, answer| {
            let deadline = Instant::now() + delay;
            Box::pin(async move {
                sleep_until(deadline).await;
                answer
            })
        };
        Ok(match manner {
            Manner::Now => Reply::Now(answer),
            Manner::Silent => Reply::Now(Answer::Nothing),
            Manner::Parked(delay) => Reply::Later(after(delay, answer)),
            Manner::Overlapped(delay) => Reply::Overlapped(after(delay, answer)),
            Manner::Leased(times) => {
                let frame = header.encode_reply::<Echo>(&text.repeat(times))?;
                let lease = self.responses.clone().lease(frame.size());
                Reply::later(async move { Answer::SendLeased(frame, lease.await) })
            }
        })
    }
}

pub fn limits() -> Limits {
    Limits {
        connections_max: 100,
        request_bytes_max: 1 << 20,
        idle_max: Duration::from_secs(600),
        requests: Intake::new(1 << 20),
        responses: Budget::new(1 << 20),
    }
}

/// Boots the machine `server` with the service on it.
pub async fn start(world: &World, limits: Limits) -> Handled {
    let host = world.machine("server").boot();
    let listener = host.network().bind("", PORT).await.unwrap();
    let handled = Handled::default();
    let service = Echoes {
        handled: handled.clone(),
        responses: limits.responses.clone(),
    };
    let serving = serve(host.clone(), listener, limits, service);
    host.spawn(serving).detach();
    handled
}

pub async fn open(client: &Host) -> Connection {
    let endpoint = Endpoint {
        host: "server".to_owned(),
        port: PORT,
    };
    Connection::open(client, &endpoint, PATIENCE).await.unwrap()
}

pub async fn assert_echoes(connection: &mut Connection, text: &str) {
    let echo = Echo(Manner::Now, text.to_owned());
    assert!(connection.call(&echo, PATIENCE).await.unwrap() == text);
}
