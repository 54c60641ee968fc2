//! The brokers that a command asks first, and how it reaches one of them.

use std::future::ready;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use highwater_controller::WhatIf;
use highwater_diagnosis::Report;
use highwater_metadata::link::{DescribeLinks, LinkStatus};
use highwater_metadata::survey::TakeSurvey;
use highwater_metadata::transactions::SurveyTransactions;
use highwater_metadata::upgrade::{DescribeUpgrade, UpgradeStatus};
use highwater_protocol::Endpoint;
use highwater_protocol::messages::MetadataRequest;
use highwater_rpc::{ConnectError, RpcError};
use tokio::time::sleep;

use super::channel::{self, CommandConfig};
use super::link::Link;
use crate::address_file;
use crate::arguments::parse_address;
use crate::terminal::shell_word;

/// How long one address is tried alone. A paused broker accepts and then says nothing.
const HEAD_START: Duration = Duration::from_millis(250);

/// A survey gives the controllers and then the brokers a few seconds each.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(8);

const DEFAULT_SERVERS: &str = "localhost:9092,localhost:9093,localhost:9094";

/// In a node's container, those that the node names.
fn default_servers() -> &'static str {
    let named = address_file::read().map(|it| it.brokers.as_str());
    named.filter(|it| !it.is_empty()).unwrap_or(DEFAULT_SERVERS)
}

/// The options of a command whose output a script may read.
#[derive(clap::Args)]
pub struct Query {
    #[command(flatten)]
    pub bootstrap: Bootstrap,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// The arguments of a command that lists something, unless it is given another action.
#[derive(clap::Args)]
pub struct ListOr<Action: clap::Subcommand> {
    #[command(subcommand)]
    pub action: Option<Action>,
    #[command(flatten)]
    pub query: Query,
}

#[derive(Clone, clap::Args)]
pub struct Bootstrap {
    /// The brokers to connect to first, separated by commas
    #[arg(
        long = "bootstrap-server",
        value_name = "HOST:PORT",
        value_delimiter = ',',
        value_parser = parse_address,
        default_value = default_servers(),
        global = true
    )]
    addresses: Vec<Endpoint>,
    #[command(flatten)]
    _config: CommandConfig,
}

impl Bootstrap {
    pub fn new(addresses: Vec<Endpoint>) -> Self {
        Self {
            addresses,
            _config: CommandConfig::default(),
        }
    }

    /// Those of `--bootstrap-server`, or else of the client's file, or else the default ones.
    pub fn addresses(&self) -> &[Endpoint] {
        static LOCAL: LazyLock<Vec<Endpoint>> =
            LazyLock::new(|| DEFAULT_SERVERS.split(',').flat_map(parse_address).collect());
        match channel::servers() {
            Some(servers) => servers,
            // The listener that a node names is seldom the one that a client's file is for.
            None if channel::has_only_file() => &LOCAL,
            None => &self.addresses,
        }
    }

    /// What a suggested command needs at its end to reach the same cluster.
    pub fn as_option(&self) -> String {
        let addresses: Vec<_> = self.addresses.iter().map(Endpoint::to_string).collect();
        let may_omit = channel::file().is_none() || channel::has_only_file();
        let servers = match addresses.join(",") {
            all if may_omit && all == default_servers() => String::new(),
            all => format!(" --bootstrap-server {}", shell_word(&all)),
        };
        match channel::file().map(|file| shell_word(&file.to_string_lossy())) {
            Some(file) => format!("{servers} --command-config {file}"),
            None => servers,
        }
    }

    /// How far an upgrade has come. `None` if no broker that answers has been upgraded.
    pub async fn upgrade_status(&self) -> Result<Option<UpgradeStatus>> {
        let call = &DescribeUpgrade::default();
        let mut link = open_any(self.addresses()).await?;
        if link.may_call::<DescribeUpgrade>().await? {
            return Ok(Some(link.call(call, SURVEY_TIMEOUT).await?));
        }
        let brokers = listed_brokers(&mut link).await?;
        let asked = brokers.into_iter().map(|broker| async move {
            let mut link = Link::open(&broker).await?;
            link.call(call, SURVEY_TIMEOUT).await
        });
        let mut answers =
            FuturesUnordered::from_iter(asked).filter_map(|answer| ready(answer.ok()));
        Ok(answers.next().await)
    }

    /// One link or all. A broker of the first release has none.
    pub async fn links(&self, name: Option<&str>) -> Result<Vec<LinkStatus>> {
        let name = name.map(str::to_owned);
        let mut link = open_any(self.addresses()).await?;
        match link.may_call::<DescribeLinks>().await? {
            true => link.call(&DescribeLinks { name }, SURVEY_TIMEOUT).await,
            false => Ok(Vec::new()),
        }
    }

    /// How the cluster stands, with the partitions of `topic` or else with all.
    pub async fn report(&self, topic: Option<&str>) -> Result<Report> {
        let mut link = open_any(self.addresses()).await?;
        let mut report = self.report_from(&mut link, topic).await;
        // A broker whose disk hangs closes its connections sooner than a survey ends.
        if report.as_ref().is_err_and(is_cut_short) {
            let listed = async { listed_brokers(&mut open_any(self.addresses()).await?).await };
            for address in listed.await.unwrap_or_default() {
                if let Ok(mut other) = Link::open(&address).await {
                    report = self.report_from(&mut other, topic).await;
                }
                if !report.as_ref().is_err_and(is_cut_short) {
                    break;
                }
            }
        }
        report
    }

    async fn report_from(&self, link: &mut Link, topic: Option<&str>) -> Result<Report> {
        let call = TakeSurvey {
            topic: topic.map(str::to_owned),
        };
        let (survey, conditions, transactions) = match link.may_call::<SurveyTransactions>().await?
        {
            true => link.call(&SurveyTransactions(call), SURVEY_TIMEOUT).await?,
            false => {
                let survey = link.call(&call, SURVEY_TIMEOUT).await?;
                (survey, Default::default(), Default::default())
            }
        };
        let server_option = self.as_option();
        Ok(Report::with_transactions(
            &survey,
            &conditions,
            &transactions,
            topic,
            &server_option,
            WhatIf::new,
        )?)
    }
}

fn is_cut_short(error: &Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(RpcError::Closed | RpcError::Io(_))
    )
}

async fn listed_brokers(link: &mut Link) -> Result<Vec<Endpoint>> {
    let no_topics = MetadataRequest::default().with_topics(Some(Vec::new()));
    let brokers = link.ask(&no_topics, SURVEY_TIMEOUT).await?.brokers;
    let addresses = brokers.into_iter().filter_map(|broker| {
        let (host, port) = (broker.host.to_string(), broker.port.try_into().ok()?);
        Some(Endpoint { host, port })
    });
    Ok(addresses.collect())
}

/// Prefers earlier addresses, and starts on the next when one fails or is slow.
pub(super) async fn open_any(addresses: &[Endpoint]) -> Result<Link> {
    let mut untried = addresses.iter();
    let mut attempts = FuturesUnordered::new();
    let mut failures = Vec::new();
    loop {
        attempts.extend(untried.next().map(Link::open));
        tokio::select! {
            biased;
            attempt = attempts.next() => match attempt {
                Some(Ok(link)) => return Ok(link),
                Some(Err(error)) => failures.push(error),
                None => return Err(summarise(&failures)),
            },
            () = sleep(HEAD_START) => {}
        }
    }
}

/// A broker that refuses a handshake or a login has answered, and the others would say the same.
fn summarise(failures: &[Error]) -> Error {
    let is_rejection = |error: &&Error| {
        (error.downcast_ref()).is_some_and(ConnectError::is_rejection)
            || (error.downcast_ref()).is_some_and(RpcError::is_rejection)
    };
    match (failures.iter().find(is_rejection), channel::file()) {
        (Some(rejection), Some(_)) => anyhow!("{rejection:#}"),
        (Some(rejection), None) => anyhow!("{rejection:#}, in a file for --command-config"),
        (None, _) => {
            let causes = Vec::from_iter(failures.iter().map(|error| format!("{error:#}")));
            anyhow!("no broker answers: {}", causes.join("; "))
        }
    }
}
