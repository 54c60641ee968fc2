//! Answers the calls that describe and change the controllers.

use std::sync::Arc;
use std::time::Duration;

use highwater_metadata::ImageVersion;
use highwater_metadata::control::ControlError;
use highwater_metadata::controllers::{
    ChangeControllers, ControllerChange, Controllers, DescribeControllers,
};
use highwater_protocol::{DirectoryId, Endpoint, ErrorCode, Hello, NodeId, Refusal};

use crate::active::ControllerState;
use crate::decide::controllers::{self, Standing};

const ANSWER_TIMEOUT: Duration = Duration::from_millis(1500);

pub(crate) async fn describe(
    controller: Arc<ControllerState>,
    _: DescribeControllers,
) -> Result<Controllers, ControlError> {
    controller.decide(|_, _| Ok(())).await?;
    controller.describe_controllers()
}

pub(crate) async fn change(
    controller: Arc<ControllerState>,
    request: ChangeControllers,
    author: Option<Arc<str>>,
) -> Result<ImageVersion, ControlError> {
    controller.with_sessions(|_| ())?;
    controllers::check_level(controller.image().feature_level())?;
    let answering = match &request.change {
        ControllerChange::Add {
            id,
            directory,
            endpoint,
        } => {
            check_newcomer(&controller, *id, *directory, endpoint).await?;
            Default::default()
        }
        ControllerChange::Remove { .. } => {
            let answers = controller.voter_levels().await.into_iter();
            answers
                .filter_map(|(id, level)| level.map(|_| id))
                .collect()
        }
    };
    let standing = Standing {
        controllers: controller.describe_controllers()?,
        ids: controller.quorum.controller_ids(),
        answering,
    };
    let decided = controller.decide(move |draft, _| {
        draft.acting_for(author, |draft| {
            controllers::change(draft, &request, &standing)
        })
    });
    Ok(decided.await?.1)
}

/// Catches a mistake while the operator is there to hear of it. Safety does not rest on this: a
/// controller votes only once it has copied the log.
async fn check_newcomer(
    controller: &ControllerState,
    id: NodeId,
    directory: Option<DirectoryId>,
    endpoint: &Endpoint,
) -> Result<(), Refusal> {
    let refuse = |cause: String| {
        let message = format!("Controller {id} cannot be added at {endpoint}: {cause}.");
        Refusal::new(ErrorCode::InvalidRequest, message)
    };
    let quorum = &controller.quorum;
    if let Some(configured) = quorum.configured_address(id).filter(|it| it != endpoint) {
        return Err(refuse(format!(
            "the settings of controller {} have it at {configured}",
            controller.id
        )));
    }

    let hello = Hello {
        node: Some(id),
        founding: quorum.founding(),
    };
    let greeted = quorum.connector().greet(endpoint, hello, ANSWER_TIMEOUT);
    let (mut connection, _) = greeted.await.map_err(|error| {
        refuse(format!(
            "{error}. Start it with an empty directory, and with this cluster's controllers in controller.quorum.bootstrap.servers"
        ))
    })?;
    let newest = connection.peer_levels().unwrap_or_default().newest;
    let supported = controller
        .image()
        .feature_level()
        .check_supported_by(newest);
    supported.map_err(|too_old| refuse(too_old.to_string()))?;

    let found = quorum
        .directory_behind(&mut connection, ANSWER_TIMEOUT)
        .await;
    let found = found.ok_or_else(|| refuse("that is not a controller's listener".to_owned()))?;
    match directory.filter(|&named| named != found) {
        Some(named) => Err(refuse(format!("its directory is {found}, not {named}"))),
        None => Ok(()),
    }
}
