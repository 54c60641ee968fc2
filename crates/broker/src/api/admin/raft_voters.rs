//! AddRaftVoter and RemoveRaftVoter, which are answered once the quorum has carried them out.

use std::time::Duration;

use highwater_metadata::controllers::{
    ChangeControllers, ControllerChange, Controllers, DescribeControllers, ListControllers,
};
use highwater_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse,
};
use highwater_protocol::{
    DirectoryId, Endpoint, ErrorCode, Frame, NodeId, Refusal, StrBytes, WireError,
};
use tokio::time::{Instant, sleep};

use super::forward;
use crate::api::Context;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const LIST_TIMEOUT_MS: i32 = 3000;
const HOST_BYTES_MAX: usize = 255;

pub(in crate::api) async fn add(
    context: Context,
    request: AddRaftVoterRequest,
) -> AddRaftVoterResponse {
    let outcome = async {
        let change = ControllerChange::Add {
            id: voter_id(request.voter_id)?,
            directory: named(DirectoryId(request.voter_directory_id)),
            endpoint: endpoint(&context, &request)?,
        };
        let deadline = forward::deadline(request.timeout_ms);
        carry_out(&context, request.cluster_id.as_ref(), change, deadline).await
    };
    let (code, message) = forward::error_fields(outcome.await);
    AddRaftVoterResponse::default()
        .with_error_code(code)
        .with_error_message(message)
}

pub(in crate::api) async fn remove(
    context: Context,
    request: RemoveRaftVoterRequest,
) -> RemoveRaftVoterResponse {
    let outcome = async {
        let change = ControllerChange::Remove {
            id: voter_id(request.voter_id)?,
            directory: named(DirectoryId(request.voter_directory_id)),
        };
        let deadline = forward::deadline(0);
        carry_out(&context, request.cluster_id.as_ref(), change, deadline).await
    };
    let (code, message) = forward::error_fields(outcome.await);
    RemoveRaftVoterResponse::default()
        .with_error_code(code)
        .with_error_message(message)
}

pub(in crate::api) async fn list(
    context: Context,
    _: ListControllers,
) -> Result<Controllers, Refusal> {
    let link = &context.parts.controller.link;
    (link.ask(&DescribeControllers, forward::deadline(LIST_TIMEOUT_MS))).await
}

fn voter_id(raw: i32) -> Result<NodeId, Refusal> {
    let message = "A controller's id is a number from 0 up.";
    NodeId::from_wire(raw).ok_or_else(|| Refusal::new(ErrorCode::InvalidRequest, message))
}

/// The zero id stands for whichever directory the controller has.
fn named(directory: DirectoryId) -> Option<DirectoryId> {
    (!directory.0.is_nil()).then_some(directory)
}

/// That of the listener which the nodes use for controllers, or else the only one.
fn endpoint(context: &Context, request: &AddRaftVoterRequest) -> Result<Endpoint, Refusal> {
    let channel = context.parts.broker.settings.channel_to_controllers();
    let (name, listeners) = (channel.listener(), &request.listeners);
    let listener = (listeners
        .iter()
        .find(|it| it.name.eq_ignore_ascii_case(name)))
    .or(listeners.first().filter(|_| listeners.len() == 1));
    let is_host = |host: &str| {
        let is_usual = |letter: char| letter.is_ascii_alphanumeric() || ".-_:%".contains(letter);
        !matches!(host, "" | "0.0.0.0" | "::")
            && host.len() <= HOST_BYTES_MAX
            && host.chars().all(is_usual)
    };
    let Some(listener) = listener.filter(|it| is_host(&it.host) && it.port != 0) else {
        let message = format!("Give the host and the port of the controller's {name} listener.");
        return Err(Refusal::new(ErrorCode::InvalidRequest, message));
    };
    Ok(Endpoint {
        host: listener.host.to_string(),
        port: listener.port,
    })
}

async fn carry_out(
    context: &Context,
    cluster_id: Option<&StrBytes>,
    change: ControllerChange,
    deadline: Instant,
) -> Result<(), Refusal> {
    let ours = context.view.image.cluster().map(|cluster| &*cluster.id);
    if let Some((_, ours)) = cluster_id
        .zip(ours)
        .filter(|(it, ours)| it.as_str() != *ours)
    {
        let message = format!("This is cluster {ours:?}.");
        return Err(Refusal::new(ErrorCode::InconsistentClusterId, message));
    }
    let link = &context.parts.controller.link;
    let before = link.ask(&DescribeControllers, deadline).await?;
    check_is_news(&before, &change)?;
    let call = ChangeControllers {
        revision: before.revision,
        change,
    };
    (link.ask_for(context.permit.caller.author(), &call, deadline)).await?;

    loop {
        match link.ask(&DescribeControllers, deadline).await {
            Ok(now) if now.shows(&call.change) => return Ok(()),
            Ok(_) if Instant::now() + POLL_INTERVAL < deadline => sleep(POLL_INTERVAL).await,
            _ => {
                let message = "The change is accepted, and the quorum is still carrying it out. `highwater controllers list` shows how far it is.";
                return Err(Refusal::new(ErrorCode::RequestTimedOut, message));
            }
        }
    }
}

fn check_is_news(controllers: &Controllers, change: &ControllerChange) -> Result<(), Refusal> {
    match *change {
        ControllerChange::Add { id, .. } if controllers.voters().any(|voter| voter == id) => {
            Err(Refusal::new(
                ErrorCode::DuplicateVoter,
                format!("Controller {id} is already a voter."),
            ))
        }
        ControllerChange::Remove { id, .. } if !controllers.has(id) => Err(Refusal::new(
            ErrorCode::VoterNotFound,
            format!("The cluster has no controller {id}."),
        )),
        _ => Ok(()),
    }
}

pub(in crate::api) fn deny_add(
    context: &Context,
    _: AddRaftVoterRequest,
) -> Result<Frame, WireError> {
    let error = ErrorCode::ClusterAuthorizationFailed.code();
    let response = AddRaftVoterResponse::default().with_error_code(error);
    context.encode(&response.with_error_message(None))
}

pub(in crate::api) fn deny_remove(
    context: &Context,
    _: RemoveRaftVoterRequest,
) -> Result<Frame, WireError> {
    let error = ErrorCode::ClusterAuthorizationFailed.code();
    let response = RemoveRaftVoterResponse::default().with_error_code(error);
    context.encode(&response.with_error_message(None))
}
