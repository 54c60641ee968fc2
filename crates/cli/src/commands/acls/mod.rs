//! `highwater acls`: list, add and remove.

pub(super) mod terms;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use highwater_metadata::access::described_acls;
use highwater_protocol::messages::create_acls_request::AclCreation;
use highwater_protocol::messages::delete_acls_request::DeleteAclsFilter;
use highwater_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use highwater_protocol::text;
use highwater_security::acl::Acl;
use serde_json::{Value, json};

use crate::client::{Client, Query, Rejection};
use crate::terminal::{print, print_json, table};
use terms::{Grant, Resources, parse_principal};

/// A broker gives the controller 10 s.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(15);

/// In a filter: anything, and whatever applies to a name.
const ANY: i8 = 1;
const MATCH: i8 = 2;

const EXAMPLES: &str = "\
Examples:
  highwater acls add User:shop --producer --topic orders
  highwater acls add User:billing --consumer --topic orders --group billing
  highwater acls add User:team-a --operation all --topic team-a. --group team-a. --prefixed
  highwater acls add User:monitor --operation describe --cluster --host 10.0.0.0/8
  highwater acls add User:team-a --deny --operation delete --topic team-a.ledger
  highwater acls list --topic orders          Every ACL that applies, by prefix or * too
  highwater acls remove User:shop --producer --topic orders";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    query: Query,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the ACLs that apply to some resources, or all of them
    List {
        /// Only the ACLs of this user, and those for everyone
        #[arg(value_name = "User:NAME", value_parser = parse_principal)]
        principal: Option<String>,
        #[command(flatten)]
        resources: Resources,
    },
    /// Add ACLs
    #[command(after_help = EXAMPLES)]
    Add(Grant),
    /// Remove exactly the ACLs that `add` makes with the same options
    #[command(after_help = EXAMPLES)]
    Remove(Grant),
}

pub async fn run(Arguments { command, query }: Arguments) -> Result<()> {
    let connect = || Client::connect(query.bootstrap.clone());
    let (done, acls) = match command {
        Command::List {
            principal,
            resources,
        } => {
            let mut acls = list(&mut connect().await?, &resources).await?;
            if let Some(principal) = principal {
                acls.retain(|acl| [principal.as_str(), "User:*"].contains(&&*acl.principal));
            }
            return show(&acls, query.json);
        }
        Command::Add(grant) => {
            let acls = grant.acls()?;
            ("Added", add(&mut connect().await?, acls).await?)
        }
        Command::Remove(grant) => {
            let acls = grant.acls()?;
            ("Removed", remove(&mut connect().await?, acls).await?)
        }
    };
    match query.json {
        true => show(&acls, true),
        false => (acls.iter()).try_for_each(|acl| print(format_args!("{done}: {acl}"))),
    }
}

async fn list(client: &mut Client, resources: &Resources) -> Result<Vec<Acl>> {
    let named = resources.each().into_iter();
    let mut filters = Vec::from_iter(named.map(|(kind, name)| (kind.code(), Some(text(name)))));
    if filters.is_empty() {
        filters.push((ANY, None));
    }
    let mut acls = BTreeSet::new();
    for (kind, name) in filters {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(kind)
            .with_resource_name_filter(name)
            .with_pattern_type_filter(MATCH)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let response = client.ask(&request).await?;
        Rejection::check(response.error_code, response.error_message.as_ref())
            .context("cannot list the ACLs")?;
        for acl in described_acls(&response) {
            acls.insert(acl.context("the broker has an ACL of a newer kind")?);
        }
    }
    Ok(acls.into_iter().collect())
}

async fn add(client: &mut Client, acls: Vec<Acl>) -> Result<Vec<Acl>> {
    let creations = acls.iter().map(|acl| {
        AclCreation::default()
            .with_resource_type(acl.resource_type.code())
            .with_resource_name(text(&acl.name))
            .with_resource_pattern_type(acl.pattern_type.code())
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation.code())
            .with_permission_type(acl.permission.code())
    });
    let request = CreateAclsRequest::default().with_creations(creations.collect());
    let response = client.ask_once(&request, CHANGE_TIMEOUT).await?;
    for result in &response.results {
        Rejection::check(result.error_code, result.error_message.as_ref())
            .context("cannot add the ACLs")?;
    }
    Ok(acls)
}

/// Returns those that were there.
async fn remove(client: &mut Client, acls: Vec<Acl>) -> Result<Vec<Acl>> {
    let filters = acls.iter().map(|acl| {
        DeleteAclsFilter::default()
            .with_resource_type_filter(acl.resource_type.code())
            .with_resource_name_filter(Some(text(&acl.name)))
            .with_pattern_type_filter(acl.pattern_type.code())
            .with_principal_filter(Some(text(&acl.principal)))
            .with_host_filter(Some(text(&acl.host)))
            .with_operation(acl.operation.code())
            .with_permission_type(acl.permission.code())
    });
    let request = DeleteAclsRequest::default().with_filters(filters.collect());
    let response = client.ask_once(&request, CHANGE_TIMEOUT).await?;
    let mut removed = Vec::new();
    for (acl, result) in acls.into_iter().zip(response.filter_results) {
        Rejection::check(result.error_code, result.error_message.as_ref())
            .context("cannot remove the ACLs")?;
        removed.extend((!result.matching_acls.is_empty()).then_some(acl));
    }
    ensure!(
        !removed.is_empty(),
        "there is no such ACL; `highwater acls list` shows those that there are"
    );
    Ok(removed)
}

fn show(acls: &[Acl], is_json: bool) -> Result<()> {
    if is_json {
        return print_json(&json!({ "acls": Vec::from_iter(acls.iter().map(as_json)) }));
    }
    if acls.is_empty() {
        return print("There are no such ACLs.");
    }
    let header = [
        "PRINCIPAL",
        "PERMISSION",
        "OPERATION",
        "TYPE",
        "PATTERN",
        "NAME",
        "HOST",
    ];
    let rows = acls.iter().map(|acl| {
        let cells = [
            &*acl.principal,
            acl.permission.name(),
            acl.operation.name(),
            acl.resource_type.name(),
            acl.pattern_type.name(),
            &*acl.name,
            &*acl.host,
        ];
        cells.map(str::to_owned)
    });
    print(table(header, rows))
}

fn as_json(acl: &Acl) -> Value {
    json!({
        "principal": acl.principal,
        "permission": acl.permission.name(),
        "operation": acl.operation.name(),
        "resource_type": acl.resource_type.name(),
        "pattern_type": acl.pattern_type.name(),
        "name": acl.name,
        "host": acl.host,
    })
}
