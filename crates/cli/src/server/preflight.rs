//! Finds what would refuse a server's start before either role has written anything.
//!
//! The roles check again as they start, under their locks.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use highwater_broker::StoppedBroker;
use highwater_controller::Controller;
use highwater_host::Host;
use highwater_metadata::settings::Settings;
use highwater_rpc::{Acceptor, SecurityError};
use highwater_security::Purpose;
use highwater_storage::refuse_kafkas_directory;
use rustix::fs::{Access, access};

/// Returns whether the node's broker belongs to a cluster already.
pub async fn check(host: &Host, settings: &Settings) -> Result<bool> {
    check_ports(host, settings).await?;
    let (machine, settings) = (host.clone(), settings.clone());
    let checked = host.blocking(move || {
        check_stores(&machine, &settings)?;
        check_directories(&machine, &settings)
    });
    checked.await
}

async fn check_ports(host: &Host, settings: &Settings) -> Result<()> {
    let of_broker = (settings.broker_listeners.iter()).map(|listener| &listener.bind);
    let of_controller = (settings.controller_listeners.iter()).filter(|_| settings.is_controller);
    let of_roles = of_controller.chain(of_broker);
    let of_http = (settings.http_listener.iter()).map(|endpoint| (endpoint, ", the http.listener"));

    // They are held together, since two of them may be the same.
    let mut sockets = Vec::new();
    for (endpoint, remark) in of_roles.map(|endpoint| (endpoint, "")).chain(of_http) {
        let bound = Acceptor::bind(host, endpoint).await;
        sockets.push(bound.with_context(|| format!("cannot listen on {endpoint}{remark}"))?);
    }
    Ok(())
}

fn check_stores(host: &Host, settings: &Settings) -> Result<(), SecurityError> {
    let of_broker = settings.broker_listeners.iter();
    let of_broker = of_broker.map(|listener| settings.listener_channel(&listener.name));
    let of_controller = settings.controller_listeners.iter();
    let of_controller = of_controller.map(|bind| settings.controller_channel(bind));
    let mut channels = (of_broker.chain(of_controller))
        .chain(
            settings
                .http_listener
                .as_ref()
                .map(|_| settings.http_channel()),
        )
        .chain(settings.is_broker.then(|| settings.channel_to_brokers()))
        .chain([settings.channel_to_controllers()]);
    let has_fellow_voters = settings.has_fellow_controllers();
    channels.try_for_each(|channel| {
        SecurityError::check_stores(host, &channel)?;
        let needs_no_metadata = has_fellow_voters && channel.purpose() == Purpose::ToControllers;
        SecurityError::check_logins(host, &channel, needs_no_metadata)
    })
}

fn check_directories(host: &Host, settings: &Settings) -> Result<bool> {
    let disk = &**host.disk();
    let mut broker = None;
    if settings.is_broker {
        (settings.log_dirs.iter()).try_for_each(|path| check_writable(path))?;
        broker = Some(StoppedBroker::inspect(disk, settings).map_err(|error| anyhow!("{error}"))?);
    }
    let of_broker = broker.as_ref().and_then(StoppedBroker::cluster);
    if !settings.is_controller {
        return Ok(of_broker.is_some());
    }

    check_writable(&settings.metadata_dir)?;
    refuse_kafkas_directory(disk, &settings.metadata_dir)?;
    let of_controller = Controller::inspect(host, settings).map_err(|error| anyhow!("{error}"))?;
    let Some((broker, (founding, path))) = broker.as_ref().zip(of_broker) else {
        return Ok(false);
    };
    // After a recovery, either role may be the first to have moved to the new quorum.
    let may_rejoin = settings.has_fellow_controllers() || broker.knows_other_controllers();
    let is_of_one_cluster = match of_controller {
        Some(own) if own == founding || broker.ancestors().contains(&own) => true,
        Some(_) => Controller::ancestors(host, settings)
            .is_ok_and(|known| known.map_or(may_rejoin, |it| it.contains(&founding))),
        None => may_rejoin,
    };
    ensure!(
        is_of_one_cluster,
        "{path:?} belongs to another cluster than the controllers do; if they have lost their disks, run `highwater recover`"
    );
    Ok(true)
}

/// Fails unless the directory can be written in, or else created.
fn check_writable(path: &Path) -> Result<()> {
    let nearest = (path.ancestors()).find(|above| above.symlink_metadata().is_ok());
    let nearest = nearest.unwrap_or(Path::new("."));
    ensure!(
        nearest.is_dir(),
        "cannot use {path:?}: {nearest:?} is not a directory"
    );
    access(nearest, Access::WRITE_OK | Access::EXEC_OK)
        .with_context(|| format!("cannot use {path:?}: cannot write in {nearest:?}"))
}
