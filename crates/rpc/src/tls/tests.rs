//! Both ends of TLS on loopback, with the connection loop behind the handshake.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use highwater_host::{CpuShare, Host, Runtimes, Task};
use highwater_protocol::{Endpoint, Hello, Identity, IncarnationId, NodeId, Request, WireError};
use highwater_security::{ChannelSettings, Principal, Purpose, SecurityProtocol};
use highwater_tls::{Authority, KeyKind};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::sync::RwLock;
use tokio::time::Instant;

use super::{HANDSHAKE_MAX, TlsChannel};
use crate::*;

const PATIENCE: Duration = Duration::from_secs(60);
const ALWAYS: std::ops::Range<i64> = 0..1 << 45;
const INCARNATION: u128 = 1 << 8;

/// Greets with the length of the caller's name as its id.
struct Greeter;

impl Service for Greeter {
    type Session = usize;

    fn connect(&self, _: SocketAddr) -> usize {
        0
    }

    fn authenticated(&self, length: &mut usize, principal: Principal) {
        *length = principal.name().len();
    }

    fn handle(&self, length: &mut usize, request: Request) -> Result<Reply, WireError> {
        let identity = Identity {
            node: NodeId(*length as i32),
            incarnation: IncarnationId::from_random(INCARNATION),
            founding: None,
            ready: true,
        };
        Ok(Reply::now(request.header.encode_reply::<Hello>(&identity)))
    }
}

fn authority() -> Authority {
    Authority::new("authority", KeyKind::P256, ALWAYS).unwrap()
}

fn settings(purpose: Purpose, issuer: &Authority, trusted: &Authority) -> ChannelSettings {
    let issued = issuer.issue("ann", &["127.0.0.1"], ALWAYS).unwrap();
    let values = [
        ("ssl.keystore.key", issued.key.expose().as_str()),
        ("ssl.keystore.certificate.chain", &issued.certificate),
        ("ssl.truststore.certificates", trusted.certificate()),
        ("ssl.client.auth", "required"),
    ];
    let values = values.map(|(name, value)| (name.to_owned(), value.to_owned()));
    ChannelSettings::new(purpose, SecurityProtocol::Ssl, "A", values.into())
}

fn listener(authority: &Authority) -> ListenerSecurity {
    let settings = settings(Purpose::Listener, authority, authority);
    ListenerSecurity::build(&Host::on_current_runtime(), &settings).unwrap()
}

fn connector(issuer: &Authority, trusted: &Authority) -> Connector {
    let host = Host::on_current_runtime();
    let security = ClientSecurity::build(&host, &settings(Purpose::Command, issuer, trusted));
    Connector::secured(host, security.unwrap())
}

async fn listen(security: ListenerSecurity) -> (Endpoint, Task<()>) {
    listen_on(Host::on_current_runtime(), security).await
}

async fn listen_on(host: Host, security: ListenerSecurity) -> (Endpoint, Task<()>) {
    let mut endpoint = Endpoint {
        host: "127.0.0.1".into(),
        port: 0,
    };
    let acceptor = Acceptor::bind(&host, &endpoint).await.unwrap();
    endpoint.port = acceptor.port();
    let limits = Limits {
        connections_max: 100,
        request_bytes_max: 1 << 20,
        idle_max: PATIENCE,
        requests: Intake::new(8 << 20),
        responses: Budget::new(8 << 20),
    };
    let serving = acceptor
        .with_security(security)
        .serve(host.clone(), limits, Greeter);
    (endpoint, host.spawn(serving))
}

async fn rejection(connector: &Connector, endpoint: &Endpoint) -> String {
    let greeted = connector.greet(endpoint, Hello::default(), PATIENCE).await;
    let error = greeted.err().expect("it must fail");
    assert!(error.is_rejection() && !error.proves_absence(), "{error:?}");
    error.to_string()
}

#[tokio::test]
async fn a_client_that_says_nothing_holds_up_no_other_and_a_certificate_names_the_user() {
    let (ours, host) = (authority(), Host::on_current_runtime());
    let (endpoint, _serving) = listen(listener(&ours)).await;
    let mut halting = Vec::new();
    for start in [&b""[..], b"\x16\x03\x01\x01\0\x01\0\0\xfc\x03\x03\0\0"] {
        let mut socket = host
            .network()
            .connect(&endpoint.host, endpoint.port)
            .await
            .unwrap();
        socket.write_all(start).await.unwrap();
        halting.push(socket);
    }
    let connector = connector(&ours, &ours);
    let greeted = connector.greet(&endpoint, Hello::default(), HANDSHAKE_MAX / 2);
    assert_eq!(greeted.await.unwrap().1.node, NodeId("CN=ann".len() as i32));
}

#[tokio::test]
async fn every_failed_handshake_is_a_rejection_that_names_its_cause() {
    let (ours, theirs) = (authority(), authority());
    let (secure, _serving) = listen(listener(&ours)).await;
    let (open, _serving) = listen(ListenerSecurity::default()).await;
    let plaintext = Connector::new(Host::on_current_runtime());
    for (connector, endpoint, cause) in [
        (
            connector(&ours, &theirs),
            &secure,
            "was not issued by an authority",
        ),
        (
            connector(&theirs, &ours),
            &secure,
            "does not trust the authority",
        ),
        (plaintext, &secure, "the port speaks TLS"),
        (connector(&ours, &ours), &open, "the port speaks plaintext"),
    ] {
        let said = rejection(&connector, endpoint).await;
        assert!(said.contains(cause), "{said}");
    }
}

#[tokio::test]
async fn a_listener_with_no_time_for_handshakes_is_still_found_alive_until_it_closes() {
    let ours = authority();
    let (security, connector) = (listener(&ours), connector(&ours, &ours));
    let tls = security.tls.clone().unwrap();
    tls.turns.forget_permits(usize::MAX);
    let (endpoint, serving) = listen(security).await;

    let (meant, limit) = (
        IncarnationId::from_random(INCARNATION),
        Duration::from_secs(2),
    );
    let probed = connector
        .probe(&endpoint, Hello::default(), meant, limit)
        .await;
    assert!(probed.unwrap_err().is_rejection());
    assert_eq!(tls.status().failed_handshakes, 0, "a knock is no failure");

    drop(serving);
    tokio::task::yield_now().await;
    assert!(!connector.finds_life(&endpoint, PATIENCE).await);
}

#[test]
fn a_node_shakes_hands_while_clients_hold_every_compute_thread() {
    let runtimes = Runtimes::start().unwrap();
    let (host, gate) = (runtimes.host(), Arc::new(RwLock::new(())));
    let closed = gate.blocking_write();
    let hold_thread = |_| {
        let gate = gate.clone();
        host.compute(&CpuShare::default(), move || drop(gate.blocking_read()))
    };
    let _crowd = Vec::from_iter((0..host.data_threads()).map(hold_thread));

    runtimes.run(async {
        // A failure opens the gate, or else the runtimes would wait for their threads for ever.
        let _closed = closed;
        let ours = authority();
        let settings = settings(Purpose::Listener, &ours, &ours).between_nodes();
        let security = ListenerSecurity::build(&host, &settings).unwrap();
        let (endpoint, _serving) = listen_on(host, security).await;
        let connector = connector(&ours, &ours);
        let greeted = connector.greet(&endpoint, Hello::default(), PATIENCE);
        assert_eq!(greeted.await.unwrap().1.node, NodeId("CN=ann".len() as i32));
    });
}

#[tokio::test(start_paused = true)]
async fn a_handshake_has_a_deadline() {
    let (host, (near, _far)) = (Host::on_current_runtime(), duplex(64));
    let (security, began) = (listener(&authority()), Instant::now());
    let shaken = security.shake_hands(&host, Box::new(near), ([127, 0, 0, 1], 1).into());
    assert!(shaken.await.is_none());
    assert_eq!(began.elapsed(), HANDSHAKE_MAX);
}

#[tokio::test]
async fn bytes_arrive_whole_through_a_narrow_or_a_wide_pipe_and_then_the_stream_ends() {
    let (ours, host) = (authority(), Host::on_current_runtime());
    let open = |purpose| {
        TlsChannel::open(&host, &settings(purpose, &ours, &ours))
            .unwrap()
            .unwrap()
    };
    let (server, client) = (open(Purpose::Listener), open(Purpose::Command));
    let sent = Vec::from_iter((0..300_000).map(|at| (at % 251) as u8));
    for width in [1000, 1 << 20] {
        let (near, far) = duplex(width);
        let writing = async {
            let mut stream = client.dial(Box::new(near), "127.0.0.1").await.unwrap();
            stream.write_all(&sent).await.unwrap();
            stream.flush().await.unwrap();
        };
        let reading = async {
            let accepting =
                server.accept(&host, Box::new(far), ([127, 0, 0, 1], 1).into(), PATIENCE);
            let ((mut stream, _), mut received) = (accepting.await.unwrap(), Vec::new());
            stream.read_to_end(&mut received).await.unwrap();
            received
        };
        assert!(tokio::join!(writing, reading).1 == sent);
    }
}
