//! How this process protects its connections: as the file of `--command-config` says.
//!
//! It is settled once, before a command runs, so no part of a command can dial without it.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Error, Result, ensure};
use clap::ArgMatches;
use clap::parser::ValueSource;
use highwater_host::Host;
use highwater_metadata::Configs;
use highwater_metadata::settings::{read_client_file, unknown_client_settings};
use highwater_protocol::Endpoint;
use highwater_rpc::{ClientSecurity, Connector};
use highwater_security::ChannelSettings;

use crate::arguments::parse_address;
use crate::terminal;

const FILE_BYTES_MAX: usize = 1 << 20;

/// Settings that librdkafka has and Java has not. To ignore one would be to trust other servers.
const OF_LIBRDKAFKA: [&str; 6] = [
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.key.location",
];

static ASKED: OnceLock<Asked> = OnceLock::new();
static CHANNEL: OnceLock<Channel> = OnceLock::new();

/// The option itself. Its value is read from the parsed line by [`note_command_config`].
#[derive(Clone, Default, clap::Args)]
pub struct CommandConfig {
    /// A Kafka client's properties file, with its security.protocol, ssl.* and sasl.* settings
    #[arg(long, value_name = "FILE", global = true)]
    command_config: Option<PathBuf>,
}

struct Asked {
    file: PathBuf,
    has_no_servers: bool,
}

struct Channel {
    connector: Connector,
    has_login: bool,
    servers: Option<Vec<Endpoint>>,
}

/// Finds `--command-config` in whichever command it was given to.
pub fn note_command_config(mut matches: &ArgMatches) {
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    if let Ok(Some(file)) = matches.try_get_one::<PathBuf>("command_config") {
        let has_no_servers = matches.try_contains_id("addresses").unwrap_or(false)
            && matches.value_source("addresses") == Some(ValueSource::DefaultValue);
        let file = file.clone();
        let _ = ASKED.set(Asked {
            file,
            has_no_servers,
        });
    }
}

/// Takes up the file that the command line names, if it names one.
pub fn load_command_config() -> Result<()> {
    (ASKED.get()).map_or(Ok(()), |asked| use_file(&asked.file, asked.has_no_servers))
}

/// Protects every later connection as a Java client's properties say.
pub fn use_file(path: &Path, takes_servers: bool) -> Result<()> {
    let (host, name) = (Host::on_current_runtime(), path.display().to_string());
    let values = read_client_settings(path)?;
    // These are refused with a better message.
    if !OF_LIBRDKAFKA.iter().any(|it| values.contains_key(*it)) {
        for warning in unknown_client_settings(&values) {
            terminal::warn(format_args!("{name}: {warning}"));
        }
    }
    let channel = Channel::new(host, values, takes_servers).context(name)?;
    ensure!(
        CHANNEL.set(channel).is_ok(),
        "only one client file can be used"
    );
    Ok(())
}

/// Reads a Java client's properties.
pub fn read_client_settings(path: &Path) -> Result<Configs> {
    let (host, name) = (Host::on_current_runtime(), &path.display().to_string());
    let files = |path: &Path, bytes_max| host.disk().read_up_to(path, bytes_max);
    let bytes = files(path, FILE_BYTES_MAX + 1).with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() <= FILE_BYTES_MAX,
        "{name} is over 1 MiB, so it is not a settings file"
    );
    let text = |it: std::ffi::OsString| it.to_string_lossy().into_owned();
    let environment = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    let environment = Vec::from_iter(environment);
    let values = read_client_file(name, &bytes, &environment, &files)?;
    for setting in OF_LIBRDKAFKA {
        ensure!(
            !values.contains_key(setting),
            "{name}: {setting} is a setting of librdkafka, and this file takes those of Kafka's Java client"
        );
    }
    Ok(values)
}

impl Channel {
    fn new(host: Host, values: Configs, takes_servers: bool) -> Result<Self> {
        let servers = values.get("bootstrap.servers").filter(|_| takes_servers);
        let servers = servers.map(|all| all.split(',').map(parse_address).collect());
        let servers: Result<_, String> = servers.transpose();
        let servers = (servers.map_err(Error::msg)).context("bootstrap.servers is wrong")?;

        let settings = ChannelSettings::of_client(values).map_err(Error::msg)?;
        let security = ClientSecurity::build(&host, &settings)?;
        Ok(Self {
            connector: Connector::secured(host, security),
            has_login: settings.protocol().has_sasl(),
            servers,
        })
    }
}

pub fn has_command_config() -> bool {
    CHANNEL.get().is_some()
}

pub fn connector() -> Connector {
    match CHANNEL.get() {
        Some(channel) => channel.connector.clone(),
        None => Connector::new(Host::on_current_runtime()),
    }
}

pub(super) fn has_login() -> bool {
    CHANNEL.get().is_some_and(|channel| channel.has_login)
}

/// The file's `bootstrap.servers`, if they are to be used.
pub(super) fn servers() -> Option<&'static [Endpoint]> {
    CHANNEL.get()?.servers.as_deref()
}

/// Whether the command has `--command-config` and no `--bootstrap-server`.
pub(super) fn has_only_file() -> bool {
    ASKED.get().is_some_and(|asked| asked.has_no_servers)
}

/// The value of `--command-config`.
pub(super) fn file() -> Option<&'static Path> {
    Some(&ASKED.get()?.file)
}
