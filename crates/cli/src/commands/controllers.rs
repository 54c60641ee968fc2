//! `highwater controllers`: lists the controllers, and adds and removes them.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use highwater_metadata::control::QuorumMember;
use highwater_metadata::controllers::{ControllerChange, Controllers, ListControllers};
use highwater_protocol::messages::add_raft_voter_request::Listener;
use highwater_protocol::messages::{AddRaftVoterRequest, RemoveRaftVoterRequest};
use highwater_protocol::{Endpoint, ErrorCode, NodeId, text};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::arguments::parse_address;
use crate::client::{ANSWER_TIMEOUT, BACKOFF, Client, ListOr, Rejection};
use crate::terminal::{AnsweredNo, Consent, ProgressBar, or_dash, print, print_json, table, warn};

/// The longest that a broker holds a change before it answers.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);

const HELP: &str = "\
To add a controller, first start it with an empty directory, an id of its own, and the cluster's
controllers in controller.quorum.bootstrap.servers. It copies the metadata, and then votes.
The quorum finishes a change by itself, even if this command is stopped.

The exit code is 0 once a change is complete. For the list, it is 0 if every controller votes
and is up to date.

Examples:
  highwater controllers
  highwater controllers add 102 host2:9093
  highwater controllers remove 101 --yes";

pub type Arguments = ListOr<Action>;

#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub enum Action {
    /// Show each controller, and whether it votes and is up to date
    List,
    /// Make a running controller a voter
    Add {
        #[command(flatten)]
        target: Target,
        /// Where all nodes reach its controller listener
        #[arg(value_name = "HOST:PORT", value_parser = parse_address)]
        address: Endpoint,
    },
    /// Take a controller out of the quorum, whether it runs or not
    Remove {
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The controller's node.id
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    id: i32,
    /// How long to wait for the change to be complete
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    timeout: u32,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(Arguments { action, query }: Arguments) -> Result<()> {
    let mut client = Client::connect(query.bootstrap.clone()).await?;
    let before = list(&mut client).await?;
    let directory = None;
    let (change, target) = match action.unwrap_or(Action::List) {
        Action::List => {
            show(&before, query.json)?;
            let mut members = before.quorum.members.iter();
            ensure!(
                members.all(|it| before.quorum.is_in_step(it.id)),
                AnsweredNo
            );
            return Ok(());
        }
        Action::Add { target, address } => {
            let (id, endpoint) = (NodeId(target.id), address);
            (
                ControllerChange::Add {
                    id,
                    directory,
                    endpoint,
                },
                target,
            )
        }
        Action::Remove { target } => {
            let id = NodeId(target.id);
            (ControllerChange::Remove { id, directory }, target)
        }
    };

    let question = question(&before, &change)?;
    (target.consent).ask(query.json, &question, "the controllers were not changed")?;
    let deadline = Instant::now() + Duration::from_secs(target.timeout.into());
    let after = carry_out(&mut client, &change, deadline).await?;
    show(&after, query.json)?;
    if !query.json {
        print(format_args!("\n{}", advice(&after, &change)))?;
    }
    Ok(())
}

async fn list(client: &mut Client) -> Result<Controllers> {
    match client.call(&ListControllers, ANSWER_TIMEOUT).await? {
        Err(refusal) if refusal.is(ErrorCode::RequestTimedOut) => {
            bail!("no controller is active; `highwater health` says which of them answer")
        }
        listed => Ok(listed?),
    }
}

fn question(before: &Controllers, change: &ControllerChange) -> Result<String> {
    let mut voters = Vec::from_iter(before.voters());
    let action = match change {
        ControllerChange::Add { id, endpoint, .. } => {
            ensure!(!voters.contains(id), "controller {id} is already a voter");
            voters.push(*id);
            format!("Add controller {id} at {endpoint}?")
        }
        ControllerChange::Remove { id, .. } => {
            ensure!(before.has(*id), "the cluster has no controller {id}");
            voters.retain(|voter| voter != id);
            ensure!(
                !voters.is_empty(),
                "controller {id} is the only voter; add another first"
            );
            format!("Remove controller {id}?")
        }
    };
    voters.sort();
    let majority = voters.len() / 2 + 1;
    Ok(format!(
        "{action} The voters will be {voters:?}, of which {majority} must run."
    ))
}

/// Asks again until the quorum has the change, since a failover can lose a request or its answer.
async fn carry_out(
    client: &mut Client,
    change: &ControllerChange,
    deadline: Instant,
) -> Result<Controllers> {
    let (mut bar, mut is_under_way) = (ProgressBar::default(), false);
    loop {
        let outcome = match is_under_way {
            true => Ok(Ok(())),
            false => send(client, change).await,
        };
        let is_final = |rejection: &Rejection| rejection.code != ErrorCode::RequestTimedOut;
        match (list(client).await, outcome) {
            (Ok(now), _) if now.shows(change) => return Ok(now),
            (_, Ok(Err(rejection))) if is_final(&rejection) => return Err(rejection.into()),
            (Ok(now), _) => {
                let (ControllerChange::Add { id, .. } | ControllerChange::Remove { id, .. }) =
                    change;
                let member = now.quorum.members.iter().find(|member| member.id == *id);
                is_under_way = match change {
                    ControllerChange::Add { .. } => member.is_some(),
                    ControllerChange::Remove { .. } => member.is_none() || now.leaving == Some(*id),
                };
                let copied = member.map_or(0, |member| member.log_end);
                bar.show(
                    copied,
                    now.quorum.committed,
                    format_args!("waiting for controller {id}"),
                );
            }
            (Err(error), _) => warn(format_args!("{error:#}")),
        }
        ensure!(
            Instant::now() < deadline,
            "the change is not complete yet; if `highwater controllers list` shows it, the quorum goes on with it"
        );
        sleep(BACKOFF).await;
    }
}

async fn send(client: &mut Client, change: &ControllerChange) -> Result<Result<(), Rejection>> {
    let limit = CHANGE_TIMEOUT + ANSWER_TIMEOUT;
    let (code, message) = match change {
        ControllerChange::Add { id, endpoint, .. } => {
            let listener = Listener::default()
                .with_name(text("CONTROLLER"))
                .with_host(text(&endpoint.host))
                .with_port(endpoint.port);
            let request = AddRaftVoterRequest::default()
                .with_cluster_id(None)
                .with_timeout_ms(CHANGE_TIMEOUT.as_millis() as i32)
                .with_voter_id(id.0)
                .with_listeners(vec![listener]);
            let response = client.ask_once(&request, limit).await?;
            (response.error_code, response.error_message)
        }
        ControllerChange::Remove { id, .. } => {
            let request = RemoveRaftVoterRequest::default().with_cluster_id(None);
            let response = client.ask_once(&request.with_voter_id(id.0), limit).await?;
            (response.error_code, response.error_message)
        }
    };
    Ok(Rejection::check(code, message.as_ref()))
}

fn advice(after: &Controllers, change: &ControllerChange) -> String {
    let members = after.quorum.members.iter();
    let servers = Vec::from_iter(members.map(|member| member.endpoint.to_string())).join(",");
    let mut lines = vec![match change {
        ControllerChange::Add { id, .. } => format!("Controller {id} is a voter."),
        ControllerChange::Remove { id, .. } => {
            format!("Controller {id} has left the quorum, and can be stopped.")
        }
    }];
    if after.voters().count().is_multiple_of(2) {
        lines.push(
            "An even number of voters survives no more failures than one voter fewer.".into(),
        );
    }
    lines.push(format!(
        "When you are done, put this in every node's settings, in place of controller.quorum.voters. \
         No restart is needed.\n  controller.quorum.bootstrap.servers={servers}"
    ));
    lines.join("\n")
}

fn role(controllers: &Controllers, member: &QuorumMember) -> &'static str {
    match member.id {
        id if controllers.leaving == Some(id) => "leaving",
        id if controllers.quorum.leader == id => "active",
        _ if member.is_voter => "voter",
        _ => "joining",
    }
}

fn show(controllers: &Controllers, is_json: bool) -> Result<()> {
    let quorum = &controllers.quorum;
    let lag = |member: &QuorumMember| quorum.committed.saturating_sub(member.log_end);
    let directory = |id| controllers.directories.get(&id).map(ToString::to_string);
    if is_json {
        let members = quorum.members.iter().map(|member| {
            json!({
                "id": member.id,
                "address": member.endpoint.to_string(),
                "role": role(controllers, member),
                "is_in_step": quorum.is_in_step(member.id),
                "lag": lag(member),
                "silent_ms": member.silent_ms,
                "directory_id": directory(member.id),
            })
        });
        let members: Vec<Value> = members.collect();
        return print_json(
            &json!({ "active": quorum.leader, "term": quorum.term, "controllers": members }),
        );
    }
    let rows = quorum.members.iter().map(|member| {
        let state = match member.silent_ms {
            _ if quorum.is_in_step(member.id) => "up to date".to_owned(),
            None => "has not answered".to_owned(),
            Some(ms @ 2000..) => format!("silent for {} s", ms / 1000),
            Some(_) => "catching up".to_owned(),
        };
        [
            member.id.to_string(),
            member.endpoint.to_string(),
            role(controllers, member).to_owned(),
            state,
            lag(member).to_string(),
            or_dash(directory(member.id)),
        ]
    });
    print(table(
        ["ID", "ADDRESS", "ROLE", "STATE", "LAG", "DIRECTORY"],
        rows,
    ))
}
