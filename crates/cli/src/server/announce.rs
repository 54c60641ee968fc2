//! Tells whoever runs the node when it is ready, and the commands beside it where it is.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use highwater_metadata::settings::{Listener, Settings};
use highwater_protocol::Endpoint;
use highwater_security::SecurityProtocol;
use tokio::time::sleep;
use tracing::{info, warn};

use super::http::Monitors;
use super::systemd;
use crate::address_file::{self, Addresses};

const WHILE_STARTING: Duration = Duration::from_millis(50);
const WHILE_RUNNING: Duration = Duration::from_secs(1);

/// Runs until it is dropped. `remark` ends the line of the log that says that the node is ready.
pub async fn run(node: &Monitors, remark: Option<&str>) -> Infallible {
    let mut file = address_file::path().map(|path| (path, None));
    let mut has_been_ready = false;
    let mut told = String::new();
    loop {
        if let Some((path, written)) = &mut file {
            renew_file(node, path, written).await;
        }

        let unreadiness = node.unreadiness();
        if unreadiness.is_none() && !has_been_ready {
            has_been_ready = true;
            let remark = remark.map(|it| format!(" ({it})")).unwrap_or_default();
            info!("node {} is ready{remark}", node.settings.node_id);
        }
        let state = match unreadiness {
            None => "READY=1\nSTATUS=Ready".to_owned(),
            Some(cause) => format!("STATUS=Not ready: {cause}"),
        };
        if state != told && systemd::notify(&state) {
            told = state;
        }

        sleep(match has_been_ready {
            true => WHILE_RUNNING,
            false => WHILE_STARTING,
        })
        .await;
    }
}

async fn renew_file(node: &Monitors, path: &Path, written: &mut Option<Addresses>) {
    let Some(addresses) = addresses(node).filter(|it| Some(it) != written.as_ref()) else {
        return;
    };
    *written = Some(addresses.clone());
    let file = path.to_owned();
    let writing = (node.host).blocking(move || address_file::write(&file, &addresses));
    if let Err(error) = writing.await {
        let path = path.display();
        warn!("cannot write {path}, so commands here need --bootstrap-server: {error}");
    }
}

fn addresses(node: &Monitors) -> Option<Addresses> {
    let settings = &node.settings;
    let (listener, brokers) = if settings.is_broker {
        let own = broker_address(settings)?;
        (own.clone(), vec![own.to_string()])
    } else {
        let image = node.controller.as_ref()?.image();
        let brokers = image.brokers().filter_map(|broker| {
            let registration = &broker.registration;
            let endpoint = registration.endpoint(&registration.inter_broker_listener)?;
            Some(endpoint.to_string())
        });
        let own = from_inside(settings.controller_listeners.first()?);
        (own, brokers.collect())
    };
    Some(Addresses {
        node: settings.node_id,
        listener,
        brokers: brokers.join(","),
    })
}

/// Prefers a listener that needs no login, and then the inter-broker one, since another may
/// advertise addresses that work only outside the containers.
fn broker_address(settings: &Settings) -> Option<Endpoint> {
    let protocol = |listener: &Listener| settings.listener_channel(&listener.name).protocol();
    let is_secured = |listener: &Listener| protocol(listener) != SecurityProtocol::Plaintext;
    let chosen = (settings.broker_listeners.iter())
        .min_by_key(|it| (is_secured(it), it.name != settings.inter_broker_listener))?;
    Some(match is_secured(chosen) {
        // This is the name in its certificate.
        true => chosen.advertised.clone(),
        false => from_inside(&chosen.bind),
    })
}

fn from_inside(bind: &Endpoint) -> Endpoint {
    let host = match bind.host.as_str() {
        "" | "0.0.0.0" => "127.0.0.1",
        "::" => "::1",
        host => host,
    };
    Endpoint {
        host: host.to_owned(),
        port: bind.port,
    }
}
