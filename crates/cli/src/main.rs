//! The `highwater` command: a server, a local cluster and a small client.

mod address_file;
mod arguments;
mod client;
mod commands;
mod local_cluster;
mod places;
mod problems;
mod record_json;
mod server;
mod signals;
mod terminal;
mod untrusted;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser};
use clap_complete::Shell;

use commands::moving::{balance, brokers};
use commands::{
    acls, backup, can_i, can_stop, cluster, consume, controllers, demo, elect, events, explain,
    give_up, groups, health, link, produce, quotas, ready, recover, set_aside, topics,
    transactions, upgrade, users,
};

/// The system's allocator gives each large message fresh pages, which the kernel must zero.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COMPLETION_EXAMPLES: &str = "\
Examples:
  highwater completions bash > ~/.local/share/bash-completion/completions/highwater
  highwater completions fish > ~/.config/fish/completions/highwater.fish";

const EXAMPLES: &str = "\
Examples:
  highwater demo                              Watch brokers fail, on a throwaway cluster
  highwater cluster up                        Run three brokers and three controllers here
  highwater topics create orders              Then, from another terminal
  echo hello | highwater produce orders
  highwater consume orders --from-beginning
  highwater explain                           See which failures each partition can survive
  highwater server config/server.properties   Run one node of a real cluster";

/// A replicated log broker that Kafka's tools and clients use unchanged
#[derive(Parser)]
#[command(name = "highwater", version, after_help = EXAMPLES)]
enum Command {
    /// Run one node: a broker, a controller or both
    Server(server::Arguments),
    /// Run a cluster on this machine, and stop, kill or pause its nodes
    Cluster(cluster::Arguments),
    /// Create, list, describe, alter and delete topics
    Topics(topics::Arguments),
    /// Write each line of standard input to a topic
    Produce(produce::Arguments),
    /// Print a topic's records, one per line
    Consume(consume::Arguments),
    /// Show each partition's state, the failures it can survive, and which settings are risky
    Explain(explain::Arguments),
    /// Print the changes of leaders, ISRs and ELRs, and their causes
    Events(events::Arguments),
    /// Check whether the partitions, controllers and disks are healthy
    Health(health::Arguments),
    /// Check whether nodes can be stopped without blocking writes or losing the quorum
    CanStop(can_stop::Arguments),
    /// List the brokers, or move everything off one and unregister it
    Brokers(brokers::Arguments),
    /// Even out replicas, leaders and bytes across brokers and racks
    Balance(balance::Arguments),
    /// Show consumer groups, their lag and their rebalances, reset their offsets, and delete them
    Groups(groups::Arguments),
    /// List, describe and abort transactions
    Transactions(transactions::Arguments),
    /// List, add and remove ACLs
    Acls(acls::Arguments),
    /// Check whether a user may do something, and show the rule that decides it
    CanI(can_i::Arguments),
    /// List, create and delete SCRAM users, and change their passwords
    Users(users::Arguments),
    /// Copy the topics of a Kafka or of another cluster, with every offset kept, and take them over
    Link(link::Arguments),
    /// List, set and explain the quotas of users, client ids and addresses
    Quotas(quotas::Arguments),
    /// List the replicas that brokers have set aside, and why
    SetAside(set_aside::Arguments),
    /// Give an offline partition a leader without waiting for its missing replicas
    Elect(elect::Arguments),
    /// Give up damaged records that no replica has intact, after showing what is lost
    GiveUp(give_up::Arguments),
    /// List the controllers, and add and remove them
    Controllers(controllers::Arguments),
    /// Save the cluster's metadata in a file
    Backup(backup::Arguments),
    /// Rebuild the quorum after most controllers have lost their disks
    Recover(recover::Arguments),
    /// Show which feature levels the nodes support, and raise the cluster's after an upgrade
    Upgrade(upgrade::Arguments),
    /// Check whether one node is ready, and exit with 0 if it is
    Ready(ready::Arguments),
    /// Show what acks and min.insync.replicas do when brokers stop
    Demo(demo::Arguments),
    /// Print a script that completes these commands in a shell
    #[command(after_help = COMPLETION_EXAMPLES)]
    Completions {
        /// The shell that will read the script
        shell: Shell,
    },
}

fn main() -> ExitCode {
    let matches = Command::command().get_matches();
    client::note_command_config(&matches);
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let outcome = match command {
        Command::Server(arguments) => server::run(arguments),
        Command::Cluster(arguments) => block_on(cluster::run(arguments)),
        Command::Topics(arguments) => block_on(topics::run(arguments)),
        Command::Produce(arguments) => block_on(produce::run(arguments)),
        Command::Consume(arguments) => block_on(consume::run(arguments)),
        Command::Brokers(arguments) => block_on(brokers::run(arguments)),
        Command::Balance(arguments) => block_on(balance::run(arguments)),
        Command::Explain(arguments) => block_on(explain::run(arguments)),
        Command::Events(arguments) => block_on(events::run(arguments)),
        Command::Health(arguments) => block_on(health::run(arguments)),
        Command::CanStop(arguments) => block_on(can_stop::run(arguments)),
        Command::Groups(arguments) => block_on(groups::run(arguments)),
        Command::Transactions(arguments) => block_on(transactions::run(arguments)),
        Command::Acls(arguments) => block_on(acls::run(arguments)),
        Command::CanI(arguments) => block_on(can_i::run(arguments)),
        Command::Users(arguments) => block_on(users::run(arguments)),
        Command::Link(arguments) => block_on(link::run(arguments)),
        Command::Quotas(arguments) => block_on(quotas::run(arguments)),
        Command::SetAside(arguments) => block_on(set_aside::run(arguments)),
        Command::Demo(arguments) => block_on(demo::run(arguments)),
        Command::Completions { shell } => print_completions(shell),
        Command::Elect(arguments) => block_on(elect::run(arguments)),
        Command::GiveUp(arguments) => block_on(give_up::run(arguments)),
        Command::Controllers(arguments) => block_on(controllers::run(arguments)),
        Command::Backup(arguments) => block_on(backup::run(arguments)),
        Command::Recover(arguments) => block_on(recover::run(arguments)),
        Command::Upgrade(arguments) => block_on(upgrade::run(arguments)),
        Command::Ready(arguments) => block_on(ready::run(arguments)),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<terminal::AnsweredNo>() => ExitCode::FAILURE,
        Err(error) => {
            terminal::error(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.context("cannot start the runtime")?;
    let outcome = runtime.block_on(async {
        client::load_command_config()?;
        command.await
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}

fn print_completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "highwater", &mut script);
    terminal::print(String::from_utf8_lossy(&script).trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_in_the_help_is_a_valid_command() {
        let mut commands = vec![Command::command()];
        let mut checked = 0;
        while let Some(command) = commands.pop() {
            let help = command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            for (_, example) in help
                .lines()
                .filter_map(|line| line.split_once(" highwater "))
            {
                let example = ["  ", " < ", " > "]
                    .iter()
                    .fold(example, |text, end| text.split(end).next().unwrap());
                let words = ["highwater"].into_iter().chain(example.split(' '));
                assert!(Command::try_parse_from(words).is_ok(), "{example}");
                checked += 1;
            }
            commands.extend(command.get_subcommands().cloned());
        }
        assert!(checked > 15);
    }
}
