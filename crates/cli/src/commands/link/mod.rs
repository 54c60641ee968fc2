//! `highwater link`: topics that follow those of another cluster, until they are promoted.

mod check;
mod promote;
mod source;
pub mod status;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use highwater_host::Host;
use highwater_metadata::link::{ChangeLink, CreateLink, LinkChange, LinkStatus, check_link_name};

use crate::arguments::parse_bytes;
use crate::client::{Client, Query};
use crate::terminal::{Consent, count, print, print_json};
use source::{SourceArguments, SourceChange};

/// The broker asks the source and the controller, and gives each some seconds.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

const EXAMPLES: &str = "\
A linked topic has every record at the offset that it has on the source, and takes no writes until
it is promoted. The source is any Kafka from 2.8 on, or Highwater. It is only read.

Examples:
  highwater link check --from kafka1:9092
  highwater link create old --from kafka1:9092 --topics 'orders|billing\\..*'
  highwater link status old
  highwater link promote old";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    query: Query,
}

#[derive(clap::Args)]
struct Name {
    /// The link's name
    #[arg(value_parser = parse_name)]
    name: String,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show what a link would not carry over. It changes nothing
    Check(SourceArguments),
    /// Start to copy a cluster's topics and its groups' offsets
    Create {
        #[command(flatten)]
        link: Name,
        #[command(flatten)]
        source: SourceArguments,
        /// Follow the source's ACLs too
        #[arg(long)]
        acls: bool,
        /// The most that each broker copies per second, such as 20M
        #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
        throttle: Option<u64>,
    },
    /// List the links
    List,
    /// Show how far each topic has been copied, and what holds it up
    Status(Name),
    /// Make topics writable, once they have all that the source has
    Promote {
        #[command(flatten)]
        link: Name,
        #[command(flatten)]
        options: promote::Options,
    },
    /// Change a link's throttle, or how it reaches its source
    Alter {
        #[command(flatten)]
        link: Name,
        #[command(flatten)]
        source: SourceChange,
        /// The most that each broker copies per second, such as 20M
        #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
        throttle: Option<u64>,
        /// Copy at full speed
        #[arg(long, conflicts_with = "throttle")]
        no_throttle: bool,
    },
    /// Stop copying for now
    Pause(Name),
    /// Go on copying
    Resume(Name),
    /// Delete a link and its credentials. Topics that still follow it are promoted by force
    Delete {
        #[command(flatten)]
        link: Name,
        #[command(flatten)]
        consent: Consent,
    },
}

fn parse_name(written: &str) -> Result<String, String> {
    let checked = check_link_name(written).map_err(|refusal| refusal.to_string());
    checked.map(|()| written.to_owned())
}

pub async fn run(Arguments { action, query }: Arguments) -> Result<()> {
    match action {
        Action::Check(source) => check::run(&query, source).await,
        Action::Create {
            link: Name { name },
            source,
            acls,
            throttle,
        } => {
            let call = CreateLink {
                id: Host::on_current_runtime().random(),
                name: name.clone(),
                source: source.access()?,
                pattern: source.topics,
                copies_acls: acls,
                throttle,
            };
            let mut client = Client::connect(query.bootstrap.clone()).await?;
            let created = client.call(&call, CALL_TIMEOUT).await?;
            created.with_context(|| format!("cannot create link {name}"))?;
            report(&query, &name, "Created").await
        }
        Action::List => status::list(&query).await,
        Action::Status(Name { name }) => status::show(&find(&query, &name).await?, query.json),
        Action::Promote { link, options } => {
            promote::run(&query, find(&query, &link.name).await?, options).await
        }
        Action::Alter {
            link: Name { name },
            source,
            throttle,
            no_throttle,
        } => {
            let access = source.access(&find(&query, &name).await?.source)?;
            let mut changes = Vec::from_iter(access.map(LinkChange::Source));
            if throttle.is_some() || no_throttle {
                changes.push(LinkChange::Throttle(throttle));
            }
            ensure!(
                !changes.is_empty(),
                "give --from, --source-config, --throttle or --no-throttle"
            );
            for wanted in changes {
                change(&query, &name, wanted).await?;
            }
            report(&query, &name, "Changed").await
        }
        Action::Pause(Name { name }) => {
            change(&query, &name, LinkChange::Pause).await?;
            report(&query, &name, "Paused").await
        }
        Action::Resume(Name { name }) => {
            change(&query, &name, LinkChange::Resume).await?;
            report(&query, &name, "Resumed").await
        }
        Action::Delete { link, consent } => delete(&query, &link.name, consent).await,
    }
}

async fn find(query: &Query, name: &str) -> Result<LinkStatus> {
    let found = query.bootstrap.links(Some(name)).await?.pop();
    found.with_context(|| format!("there is no link {name}; `highwater link list` shows them"))
}

async fn change(query: &Query, name: &str, change: LinkChange) -> Result<()> {
    let (mut client, name) = (Client::connect(query.bootstrap.clone()).await?, name.into());
    Ok(client
        .call(&ChangeLink { name, change }, CALL_TIMEOUT)
        .await??)
}

async fn report(query: &Query, name: &str, done: &str) -> Result<()> {
    let link = find(query, name).await?;
    if query.json {
        return status::show(&link, true);
    }
    let topics = count(link.topics.len() as u64, "topic");
    print(format_args!("{done} link {name}, which has {topics}."))?;
    status::notes(&link).into_iter().try_for_each(print)
}

async fn delete(query: &Query, name: &str, consent: Consent) -> Result<()> {
    let link = find(query, name).await?;
    let promoted = Vec::from_iter(link.topics.iter().map(|topic| &topic.name));
    let missing = promote::may_be_missing(&link.topics);
    if !promoted.is_empty() {
        if !query.json {
            (status::notes(&link).iter().chain(&missing)).try_for_each(print)?;
        }
        let topics = count(promoted.len() as u64, "topic");
        let question = format!("This promotes {topics} by force.");
        consent.ask(query.json, &question, "nothing was deleted")?;
    }
    change(query, name, LinkChange::Delete).await?;
    match query.json {
        true => print_json(
            &serde_json::json!({"deleted": name, "promoted": promoted, "may_be_missing": missing}),
        ),
        false => print(format_args!("Deleted link {name}.")),
    }
}
