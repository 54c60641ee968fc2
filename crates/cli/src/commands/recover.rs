//! `highwater recover`: rebuilds the quorum after most controllers have lost their disks.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use highwater_broker::StoppedBroker;
use highwater_controller::{Findings, Leads, Rebuild};
use highwater_host::Host;
use highwater_metadata::history::name_partitions;
use highwater_metadata::recovery::Backup;
use highwater_metadata::settings::Settings;
use highwater_protocol::sealed::{UnsealError, unseal};
use highwater_protocol::{Endpoint, NodeId};
use serde_json::{Value, json};

use crate::arguments::parse_address;
use crate::client::{CommandConfig, connector, has_command_config};
use crate::server;
use crate::terminal::{Consent, ProgressBar, count, plain, print, print_json, table};

const BACKUP_BYTES_MAX: usize = 1 << 30;

const HELP: &str = "\
Run it once, on one controller's machine, while that controller is stopped. Leave the brokers
running. It takes the latest metadata from that controller's log, the other controllers, the
brokers and the backup, says what it found and what may be lost, and asks before it writes.

Then start the controller. The brokers move to it by themselves, and the other controllers
rejoin when they run. The exit code is 0 if the quorum was rebuilt, or with --dry-run if it can be.

Examples:
  highwater recover controller.properties --dry-run
  highwater recover controller.properties --bootstrap-server host1:9092
  highwater recover controller.properties --backup metadata.backup --without-brokers 3";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Arguments {
    /// The controller's settings, as for `highwater server`
    file: Option<PathBuf>,
    /// A file from `highwater backup`, or a broker's highwater.metadata
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
    /// Inter-broker listeners to ask, beside those that the metadata names
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = parse_address)]
    bootstrap_server: Vec<Endpoint>,
    /// Go on although these brokers do not answer
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    without_brokers: Vec<i32>,
    /// Only say what would be done
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    _config: CommandConfig,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let host = Host::on_current_runtime();
    let settings = server::load(arguments.file.as_deref())?.settings;
    let directory = &settings.metadata_dir;
    ensure!(
        directory.is_absolute() || directory.is_dir(),
        "the controller's directory {directory:?} is a relative path, and is not here. Run this in the controller's working directory, and create that directory if it is lost"
    );
    let leads = leads(&host, &settings, &arguments)?;
    let mut bar = ProgressBar::default();
    let progress = |done, total| bar.show(done as u64, total as u64, "asking the brokers");
    let rebuild = Rebuild::plan(&host, &settings, leads, progress).await?;
    bar.clear();

    let findings = rebuild.findings().clone();
    if !arguments.json {
        print(describe(&findings))?;
    }
    let outcome = decide(&arguments, rebuild).await;
    let is_recovered = outcome.is_ok() && !arguments.dry_run;
    if arguments.json {
        let kept = outcome.as_ref().ok().and_then(Option::as_deref);
        print_json(&as_json(&findings, is_recovered, kept))?;
    }
    let kept = outcome?;
    if is_recovered && !arguments.json {
        let kept = kept.map(|path| format!(" Its old log is kept as {}.", path.display()));
        print(format_args!(
            "Controller {} has the new quorum.{}\nStart it, and then the other controllers. Do not run this on those.",
            settings.node_id,
            plain(&kept.unwrap_or_default())
        ))?;
    }
    Ok(())
}

fn leads(host: &Host, settings: &Settings, arguments: &Arguments) -> Result<Leads> {
    let mut leads = Leads::default();
    leads.brokers.clone_from(&arguments.bootstrap_server);
    leads.connector = has_command_config().then(connector);
    if let Some(path) = &arguments.backup {
        leads.backup = Some(read_backup(host, path)?);
    }
    if settings.is_broker && settings.is_controller {
        let disk = &**host.disk();
        let inventory = StoppedBroker::inspect(disk, settings).and_then(|it| it.inventory(disk));
        let node = settings.node_id;
        let fault =
            |error| anyhow!("node {node} must be stopped, with usable directories: {error}");
        leads.own_broker = Some(inventory.map_err(fault)?);
    }
    Ok(leads)
}

fn read_backup(host: &Host, path: &Path) -> Result<Backup> {
    let bytes = host.disk().read_up_to(path, BACKUP_BYTES_MAX);
    let bytes = bytes.with_context(|| format!("cannot read {path:?}"))?;
    unseal(&bytes).map_err(|error| match error {
        UnsealError::Damaged => anyhow!("{path:?} is damaged, or is not a backup"),
        error => anyhow!("cannot use {path:?}: {error}"),
    })
}

/// Returns where the controller's old log is kept.
async fn decide(arguments: &Arguments, rebuild: Rebuild) -> Result<Option<PathBuf>> {
    let missing = Vec::from_iter(rebuild.findings().missing.keys());
    let is_excused = |id: &&NodeId| arguments.without_brokers.contains(&id.0);
    let ids = Vec::from_iter(missing.iter().map(ToString::to_string)).join(",");
    ensure!(
        missing.iter().all(is_excused),
        "nothing was changed: brokers {missing:?} did not answer, and may have later metadata; start them, or add --without-brokers {ids}"
    );
    if arguments.dry_run {
        return Ok(None);
    }
    let question = "Rebuild the quorum? The old one can never be used again after that.";
    (arguments.consent).ask(arguments.json, question, "nothing was changed")?;
    Ok(rebuild.carry_out().await?)
}

fn describe(findings: &Findings) -> String {
    let copies = findings.copies.iter().map(|(source, version)| {
        let remark = if *source == findings.source {
            "used"
        } else {
            ""
        };
        [source.to_string(), version.to_string(), remark.to_owned()]
    });
    let controllers = Vec::from_iter(findings.controllers.keys());
    let mut lines = vec![
        format!(
            "Found these copies of the metadata of cluster {}:",
            plain(&findings.cluster_id)
        ),
        table(["SOURCE", "VERSION", ""], copies),
        String::new(),
        format!(
            "The cluster will have {}, {}, {} and {}, and the controllers {controllers:?}.",
            count(findings.topics as u64, "topic"),
            count(findings.partitions as u64, "partition"),
            count(findings.acls as u64, "ACL"),
            count(findings.users as u64, "user"),
        ),
        format!("Brokers {:?} answered.", findings.answered),
    ];
    let losses = losses(findings);
    lines.extend(findings.notes.iter().chain(&losses).map(|line| plain(line)));
    lines.join("\n")
}

/// What may be lost, in sentences.
fn losses(findings: &Findings) -> Vec<String> {
    let names = |partitions: &[(String, i32)]| {
        name_partitions(partitions.iter().map(|(topic, index)| (&**topic, *index)))
    };
    let mut lines = Vec::new();
    for (id, cause) in &findings.missing {
        lines.push(format!(
            "Broker {id} did not answer ({cause}). Changes that only it has seen are lost, and replicas that only it knows of will be set aside."
        ));
    }
    if !findings.blank.is_empty() {
        lines.push(format!("Brokers {:?} have new disks.", findings.blank));
    }
    if !findings.adopted_topics.is_empty() {
        lines.push(format!(
            "These topics are newer than the metadata, and are taken back in: {}. Their settings are lost, so they keep every record until you set their retention.",
            findings.adopted_topics.join(", ")
        ));
    }
    if !findings.adopted_partitions.is_empty() {
        lines.push(format!(
            "These partitions were added or moved later, and get every broker that may hold them as a replica, so reassign them afterwards: {}.",
            names(&findings.adopted_partitions)
        ));
    }
    if !findings.waiting.is_empty() {
        lines.push(format!(
            "These partitions stay offline until their brokers return, or you run `highwater elect`: {}.",
            names(&findings.waiting)
        ));
    }
    if !findings.at_risk.is_empty() {
        lines.push(format!(
            "These partitions may have lost acknowledged records with those disks: {}.",
            names(&findings.at_risk)
        ));
    }
    lines.push(format!(
        "Any change to topics, settings, ACLs or users that came after the copy of {} is lost.",
        findings.source
    ));
    lines
}

fn as_json(findings: &Findings, is_recovered: bool, kept: Option<&Path>) -> Value {
    let partitions = |partitions: &[(String, i32)]| -> Vec<Value> {
        let each = partitions.iter();
        (each.map(|(topic, index)| json!({ "topic": topic, "partition": index }))).collect()
    };
    let copies = findings.copies.iter();
    let copies = copies.map(|(source, it)| json!({ "source": source.to_string(), "version": it }));
    let missing = findings.missing.iter();
    let missing = missing.map(|(id, cause)| json!({ "id": id, "cause": cause }));
    json!({
        "recovered": is_recovered,
        "cluster_id": findings.cluster_id,
        "source": findings.source.to_string(),
        "copies": Vec::from_iter(copies),
        "last_event_ms": findings.last_event_ms,
        "controllers": Vec::from_iter(findings.controllers.keys()),
        "topics": findings.topics,
        "partitions": findings.partitions,
        "acls": findings.acls,
        "users": findings.users,
        "answered_brokers": findings.answered,
        "blank_brokers": findings.blank,
        "missing_brokers": Vec::from_iter(missing),
        "adopted_topics": findings.adopted_topics,
        "adopted_partitions": partitions(&findings.adopted_partitions),
        "waiting_partitions": partitions(&findings.waiting),
        "partitions_at_risk": partitions(&findings.at_risk),
        "notes": findings.notes,
        "old_log": kept.map(Path::to_string_lossy),
    })
}
