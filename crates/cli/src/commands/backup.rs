//! `highwater backup`: saves the metadata of a running cluster.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use highwater_controller::take_inventory;
use highwater_host::Host;
use highwater_metadata::recovery::{Backup, Inventory};
use highwater_metadata::{FeatureLevel, Image, Snapshot};
use highwater_protocol::sealed::{Sealed, seal};
use serde_json::json;

use crate::client::{Bootstrap, Query, connector};
use crate::terminal::{count, plain, print, print_json, warn};

const HELP: &str = "\
The file holds the topics, settings, ACLs, users, quotas and links, but no records and no group
offsets. It holds secrets too, so only you may read it. `highwater recover --backup` restores it.

It is given only on the brokers' inter-broker listener, and with ACLs only to a principal that
has ClusterAction on the cluster.

Examples:
  highwater backup metadata.backup
  highwater backup metadata.backup --json";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Arguments {
    /// Where to save it. An earlier backup there is replaced
    file: PathBuf,
    /// Without an active controller, save the latest metadata that a broker has
    #[arg(long)]
    allow_stale: bool,
    #[command(flatten)]
    query: Query,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let (host, file) = (Host::on_current_runtime(), &arguments.file);
    check_replaceable(&host, file)?;
    let (metadata, is_current) = fetch(&arguments.query.bootstrap).await?;
    ensure!(
        is_current || arguments.allow_stale,
        "no active controller confirms the brokers' metadata; --allow-stale saves it regardless"
    );
    let image = Image::restore(&metadata)?;
    ensure!(
        image.feature_level() > FeatureLevel::FIRST,
        "backups need feature level 1; run `highwater upgrade` first"
    );

    let time_ms = host.wall_clock_ms();
    let bytes = seal(&Backup { time_ms, metadata });
    let written = host.disk().replace_privately(file, &bytes);
    written.with_context(|| format!("cannot write {file:?}"))?;

    if !is_current {
        warn("no active controller has confirmed this metadata, so there may be later");
    }
    let cluster_id = image.cluster().map_or("", |cluster| &cluster.id);
    let (version, topics) = (image.version(), image.topics().count());
    if arguments.query.json {
        return print_json(&json!({
            "file": file.to_string_lossy(),
            "cluster_id": cluster_id,
            "version": version,
            "is_current": is_current,
            "topics": topics,
            "bytes": bytes.len(),
        }));
    }
    print(plain(&format!(
        "Saved metadata version {version} of cluster {cluster_id}, with {}, in {}. It holds secrets.",
        count(topics as u64, "topic"),
        file.display()
    )))
}

/// A slip of the hand must not destroy some other file.
fn check_replaceable(host: &Host, file: &Path) -> Result<()> {
    ensure!(file.file_name().is_some(), "{file:?} is not a file's name");
    let Ok(found) = file.symlink_metadata() else {
        return Ok(());
    };
    ensure!(found.is_file(), "{file:?} is not a regular file");
    let start = host.disk().read_up_to(file, Backup::MAGIC.len());
    let start = start.with_context(|| format!("cannot read {file:?}"))?;
    ensure!(
        start.is_empty() || start == Backup::MAGIC,
        "{file:?} exists and is not a backup, so it is not replaced"
    );
    Ok(())
}

/// The first metadata that is confirmed as current, or else the latest.
async fn fetch(bootstrap: &Bootstrap) -> Result<(Snapshot, bool)> {
    let (mut stale, mut failures) = (Vec::new(), Vec::new());
    for address in bootstrap.addresses() {
        match take_inventory(&connector(), address, None).await {
            Ok(Inventory {
                metadata: Some(metadata),
                is_current,
                ..
            }) => match is_current {
                true => return Ok((metadata, true)),
                false => stale.push(metadata),
            },
            Ok(_) => failures.push(format!("{address}: it has no metadata yet")),
            Err(cause) => failures.push(format!("{address}: {cause}")),
        }
    }
    match stale.into_iter().max_by_key(|metadata| metadata.version) {
        Some(metadata) => Ok((metadata, false)),
        None => bail!("no broker gave its metadata: {}", failures.join("; ")),
    }
}
