//! The HTTP listener: the console, metrics and health checks. Nothing here changes the cluster.
//!
//! It has a thread of its own, so it answers while the disks hang and delays no heartbeat.

mod access;
mod metrics;
mod origin;
mod page;
mod requests;
mod routes;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use highwater_host::{Host, Task};
use highwater_metadata::Image;
use highwater_metadata::settings::Settings;
use highwater_protocol::Endpoint;
use highwater_rpc::{Acceptor, Certificates, ListenerSecurity};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tracing::info;

use routes::Routes;

/// The oldest connection makes room for one more, so idle ones cannot shut out a health check.
const CONNECTIONS_MAX: RangeInclusive<usize> = 32..=256;
/// Within that range, HTTP takes one in this many of the files that the process may open.
const DESCRIPTORS_PER_CONNECTION: usize = 32;

const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(20);
const REQUEST_BYTES_MAX: usize = 16 << 10;

/// One process, with at least one of the two roles.
#[derive(Clone)]
pub struct Monitors {
    /// The node's own, whose compute threads keep costly work off the HTTP thread.
    pub host: Host,
    pub settings: Settings,
    pub broker: Option<highwater_broker::Monitor>,
    pub controller: Option<highwater_controller::Monitor>,
}

impl Monitors {
    /// A broker goes on serving without a quorum, so clients should still be sent to it.
    pub fn unreadiness(&self) -> Option<&'static str> {
        match (&self.broker, &self.controller) {
            (Some(broker), _) if !broker.is_ready() => {
                Some("the broker is starting, stopping or fenced")
            }
            (None, Some(controller)) if !controller.is_in_touch() => {
                Some("no controller is active")
            }
            _ => None,
        }
    }

    /// Those of each role.
    fn certificates(&self) -> impl Iterator<Item = &Certificates> {
        let of_broker = self.broker.iter().map(|it| it.certificates());
        of_broker.chain(self.controller.iter().map(|it| it.certificates()))
    }

    fn image(&self) -> Arc<Image> {
        let of_broker = self.broker.as_ref().map(|broker| broker.image());
        let of_controller = self
            .controller
            .as_ref()
            .map(|controller| controller.image());
        let images = of_broker.into_iter().chain(of_controller);
        images
            .max_by_key(|image| image.version())
            .unwrap_or_default()
    }
}

/// Serves until it is dropped.
pub struct Server(Option<Runtime>);

impl Server {
    pub async fn start(endpoint: Endpoint, monitors: Monitors) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("http")
            .enable_all()
            .build();
        let runtime = runtime.context("cannot start the HTTP thread")?;
        let bound = runtime.spawn(async move {
            let host = Host::on_current_runtime();
            let channel = monitors.settings.http_channel();
            let security = ListenerSecurity::build(&host, &channel)?;
            (monitors.certificates()).for_each(|role| role.add_listener(&security));
            let acceptor = Acceptor::bind(&host, &endpoint)
                .await
                .with_context(|| format!("cannot listen on {endpoint}, the http.listener"))?
                .with_security(security);
            let scheme = if channel.protocol().has_tls() {
                "https"
            } else {
                "http"
            };
            info!("the page, metrics and health checks are at {scheme}://{endpoint}/");
            host.spawn(serve(
                host.clone(),
                acceptor,
                Arc::new(Routes::new(monitors)?),
            ))
            .detach();
            anyhow::Ok(())
        });
        let server = Self(Some(runtime));
        bound.await??;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

async fn serve(host: Host, mut acceptor: Acceptor, routes: Arc<Routes>) {
    let mut connections = VecDeque::<Task<()>>::new();
    let affordable = host.disk().descriptor_limit() / DESCRIPTORS_PER_CONNECTION;
    let connections_max = affordable.clamp(*CONNECTIONS_MAX.start(), *CONNECTIONS_MAX.end());
    loop {
        let (stream, address) = acceptor.accept().await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() == connections_max {
            connections.pop_front();
        }
        let (routes, security) = (routes.clone(), acceptor.security().clone());
        let machine = host.clone();
        let exchange = async move {
            let (stream, certificate) = security.shake_hands(&machine, stream, address).await?;
            let answer = service_fn(move |request: hyper::Request<_>| {
                let (routes, (head, _)) = (routes.clone(), request.into_parts());
                let certificate = certificate.clone();
                async move { Ok::<_, Infallible>(routes.answer(&head, address, certificate).await) }
            });
            let mut http = http1::Builder::new();
            http.keep_alive(false).max_buf_size(REQUEST_BYTES_MAX);
            http.serve_connection(TokioIo::new(stream), answer)
                .await
                .ok()
        };
        connections.push_back(host.spawn(async { _ = timeout(EXCHANGE_TIMEOUT, exchange).await }));
    }
}
