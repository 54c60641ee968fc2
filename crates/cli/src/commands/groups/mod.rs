//! `highwater groups`: show, reset and delete consumer groups.

mod delete;
mod listing;
mod rebalances;
mod reset;
mod show;

use anyhow::{Context, Result, bail};

use crate::client::{Client, Query};

const EXAMPLES: &str = "\
A group's lag is the number of records between its committed offsets and the high watermarks.
As in Kafka, that counts transactions' markers and aborted records, which consumers skip.

Examples:
  highwater groups
  highwater groups billing --json
  highwater groups reset billing --to earliest
  highwater groups reset billing --topic orders --to-time 2h --yes
  highwater groups reset billing --topic orders --partition 3 --shift-by 1
  highwater groups delete billing
  highwater groups delete billing --topic orders";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, disable_help_subcommand = true)]
pub struct Arguments {
    /// Show this group's members, why it has rebalanced, and its lag in each partition
    group: Option<String>,
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    query: Query,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Move the offsets of a group that has no members, after showing where to
    #[command(after_help = EXAMPLES)]
    Reset(reset::Arguments),
    /// Delete groups that have no members, or their offsets in a topic
    #[command(after_help = EXAMPLES)]
    Delete(delete::Arguments),
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let query = &arguments.query;
    let client = &mut Client::connect(query.bootstrap.clone()).await?;
    // A group may be called as one of the commands is.
    let as_group = |word| format!("name the group to {word}; see highwater groups {word} --help");
    match (arguments.group, arguments.command) {
        (group, None) => show::run(client, query, group.as_deref()).await,
        (Some(_), Some(_)) => bail!("name the group after the command, as in: groups delete GROUP"),
        (None, Some(Command::Reset(reset))) => match reset.group.clone() {
            Some(group) => reset::run(client, query, group, reset).await,
            None => (show::run(client, query, Some("reset")).await).context(as_group("reset")),
        },
        (None, Some(Command::Delete(delete))) if delete.groups.is_empty() => {
            (show::run(client, query, Some("delete")).await).context(as_group("delete"))
        }
        (None, Some(Command::Delete(delete))) => delete::run(client, query, delete).await,
    }
}
