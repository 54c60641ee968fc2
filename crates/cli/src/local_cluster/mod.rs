//! `highwater cluster`: real processes on loopback, for trying things out.
//!
//! `up` is the parent of every node. The other commands ask it over a socket, so only a
//! parent ever signals a process, and never one whose id has passed to another.

mod control;
mod layout;
mod node;
mod supervisor;
mod throwaway;

use std::path::PathBuf;

use anyhow::Result;
use clap::value_parser;

use control::{Action, Order};
pub use throwaway::Throwaway;

const EXAMPLES: &str = "\
Examples:
  highwater cluster up
  highwater cluster up --brokers 1 --controllers 1 --dir /tmp/small --port 29092
  highwater cluster status
  highwater cluster kill 1
  highwater cluster start 1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The directory for the cluster's settings, logs and data, which are kept between runs
    #[arg(long, default_value = layout::DEFAULT_DIRECTORY, global = true)]
    dir: PathBuf,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the cluster until Ctrl-C
    #[command(after_help = EXAMPLES)]
    Up(Shape),
    /// Show each node's address and state
    Status,
    /// Shut a node down cleanly, with SIGTERM
    Stop(Target),
    /// Kill a node as a crash would, with SIGKILL
    Kill(Target),
    /// Start a node that was stopped or killed
    Start(Target),
    /// Freeze a node, with SIGSTOP
    Pause(Target),
    /// Resume a paused node
    Resume(Target),
}

#[derive(clap::Args)]
struct Target {
    /// The node's id. Brokers are numbered from 1, and controllers from 101
    node: u16,
}

#[derive(clap::Args)]
struct Shape {
    /// How many brokers to run
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..100))]
    brokers: u16,
    /// How many controllers to run, usually 1, 3 or 5. It cannot change after the first run
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..10))]
    controllers: u16,
    /// The first broker's port. The other brokers take the next ports, the controllers' ports start 100 higher, and the HTTP ports 200 higher
    #[arg(long, default_value_t = layout::DEFAULT_PORT, value_parser = value_parser!(u16).range(1..=65_200))]
    port: u16,
    /// A setting for every node; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = crate::parse_setting)]
    config: Vec<(String, String)>,
}

pub async fn run(Arguments { command, dir }: Arguments) -> Result<()> {
    let order = match command {
        Command::Up(shape) => return supervisor::run(&dir, &shape).await,
        Command::Status => Order::Status,
        Command::Stop(target) => Order::Act(Action::Stop, target.node),
        Command::Kill(target) => Order::Act(Action::Kill, target.node),
        Command::Start(target) => Order::Act(Action::Start, target.node),
        Command::Pause(target) => Order::Act(Action::Pause, target.node),
        Command::Resume(target) => Order::Act(Action::Resume, target.node),
    };
    crate::terminal::print(control::send(&dir, &order).await?)
}
