//! Reads how to reach a source, into settings that every broker can use.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use highwater_broker::is_source_setting;
use highwater_host::Host;
use highwater_metadata::Configs;
use highwater_metadata::link::SourceAccess;
use highwater_protocol::Endpoint;
use highwater_rpc::SecurityError;
use highwater_security::{ChannelSettings, Secret};

use crate::arguments::parse_address;
use crate::client::read_client_settings;

#[derive(clap::Args)]
pub struct SourceArguments {
    /// Brokers of the source, separated by commas
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = parse_address, required = true)]
    from: Vec<Endpoint>,
    /// Only the topics whose whole name matches
    #[arg(long, value_name = "REGEX", default_value = ".*")]
    pub topics: String,
    /// A Kafka client's properties file for the source. The stores that it names are read here
    #[arg(long, value_name = "FILE")]
    source_config: Option<PathBuf>,
}

impl SourceArguments {
    pub fn access(&self) -> Result<SourceAccess> {
        access(self.from.clone(), self.source_config.as_deref())
    }
}

#[derive(clap::Args)]
pub struct SourceChange {
    /// Other brokers of the same source. Give --source-config again if it needs one
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = parse_address)]
    from: Vec<Endpoint>,
    /// A Kafka client's properties file, which replaces the stored credentials
    #[arg(long, value_name = "FILE")]
    source_config: Option<PathBuf>,
}

impl SourceChange {
    /// `present` lists the bootstrap servers that the link has now.
    pub fn access(&self, present: &str) -> Result<Option<SourceAccess>> {
        let bootstrap = match (&self.from[..], &self.source_config) {
            ([], None) => return Ok(None),
            ([], Some(_)) => present.split(',').map(parse_address).collect(),
            (given, _) => Ok(given.to_vec()),
        };
        access(
            bootstrap.map_err(Error::msg)?,
            self.source_config.as_deref(),
        )
        .map(Some)
    }
}

fn access(bootstrap: Vec<Endpoint>, file: Option<&Path>) -> Result<SourceAccess> {
    let read = |path: &Path| {
        let values = read_client_settings(path)?;
        without_files(values).with_context(|| path.display().to_string())
    };
    let client = Secret::new(file.map(read).transpose()?.unwrap_or_default());
    Ok(SourceAccess { bootstrap, client })
}

fn without_files(mut values: Configs) -> Result<Configs> {
    let host = Host::on_current_runtime();
    let channel = ChannelSettings::of_client(values.clone()).map_err(Error::msg)?;
    SecurityError::check_logins(&host, &channel, false)?;
    ensure!(
        !channel.protocol().has_sasl()
            || values.contains_key("sasl.jaas.config")
            || !values.contains_key("java.security.auth.login.config"),
        "the brokers cannot read a JAAS file; put the login in sasl.jaas.config"
    );

    values.retain(|name, _| is_source_setting(name));
    if channel.protocol().has_tls() {
        let files = |path: &Path, bytes_max| host.disk().read_up_to(path, bytes_max);
        for (name, pem) in highwater_tls::inline_stores(&channel, &files)? {
            values.insert(name.to_owned(), pem.expose().clone());
        }
    }
    Ok(values)
}
