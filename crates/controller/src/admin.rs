//! Answers the calls that brokers make on behalf of an operator.

use std::sync::Arc;

use highwater_host::now;
use highwater_metadata::control::*;
use highwater_metadata::settings::keys;
use highwater_metadata::survey::ActiveController;
use highwater_metadata::{Snapshot, Version};
use highwater_protocol::{Refusal, TopicId};

use crate::active::Core;
use crate::decide::{Draft, brokers, configs, elections, reassignment, topics};

pub(crate) async fn create_topics(
    core: Arc<Core>,
    request: CreateTopics,
) -> Result<Decided<CreatedTopic>, ControlError> {
    decide_each(&core, request.topics, move |draft, topic| {
        topics::create(draft, topic, request.validate_only)
    })
    .await
}

pub(crate) async fn delete_topics(
    core: Arc<Core>,
    request: DeleteTopics,
) -> Result<Decided<(TopicId, String)>, ControlError> {
    decide_each(&core, request.topics, topics::delete).await
}

pub(crate) async fn alter_configs(
    core: Arc<Core>,
    request: AlterConfigs,
) -> Result<Decided<()>, ControlError> {
    decide_each(&core, request.resources, move |draft, (resource, edits)| {
        configs::alter(
            draft,
            resource,
            edits,
            request.replaces_all,
            request.validate_only,
        )
    })
    .await
}

pub(crate) async fn elect_leaders(
    core: Arc<Core>,
    request: ElectLeaders,
) -> Result<Decided<()>, ControlError> {
    let decided = core.decide(move |draft, sessions| {
        let elect = |&id| match request.is_unclean {
            true => elections::elect_unclean(draft, id, &sessions.logs(draft.image(), id)),
            false => elections::elect_preferred(draft, id),
        };
        Ok(request.partitions.iter().map(elect).collect())
    });
    let (results, version) = decided.await?;
    Ok(Decided { version, results })
}

pub(crate) async fn create_partitions(
    core: Arc<Core>,
    request: CreatePartitions,
) -> Result<Decided<()>, ControlError> {
    decide_each(&core, request.topics, move |draft, more| {
        topics::add_partitions(draft, more, request.validate_only)
    })
    .await
}

pub(crate) async fn reassign(
    core: Arc<Core>,
    request: Reassign,
) -> Result<Decided<()>, ControlError> {
    let decided = core.decide(move |draft, sessions| {
        sessions.review_damage();
        let results = request.partitions.iter().map(|(id, target)| match target {
            Some(target) => reassignment::start(draft, *id, target, request.may_change_factor),
            None => reassignment::cancel(draft, *id),
        });
        Ok(results.collect())
    });
    let (results, version) = decided.await?;
    Ok(Decided { version, results })
}

pub(crate) async fn unregister_brokers(
    core: Arc<Core>,
    UnregisterBrokers(ids): UnregisterBrokers,
) -> Result<Decided<()>, ControlError> {
    let decided = core.decide(move |draft, sessions| {
        let unregister = |id| brokers::unregister(draft, id).map(|()| sessions.close(id));
        Ok(ids.into_iter().map(unregister).collect())
    });
    let (results, version) = decided.await?;
    Ok(Decided { version, results })
}

pub(crate) async fn confirm_version(
    core: Arc<Core>,
    _: ConfirmVersion,
) -> Result<Version, ControlError> {
    Ok(core.decide(|_, _| Ok(())).await?.1)
}

pub(crate) async fn describe_quorum(
    core: Arc<Core>,
    _: DescribeQuorum,
) -> Result<QuorumStatus, ControlError> {
    let latest = core.image().version();
    let mut observers = core.with_sessions(|sessions| sessions.observers(latest, now()))?;
    observers.retain(|observer| !core.voters.contains_key(&observer.id));
    let status = core.quorum.status().ok_or_else(|| core.not_controller())?;
    Ok(QuorumStatus {
        observers,
        ..status
    })
}

pub(crate) async fn survey_quorum(
    core: Arc<Core>,
    request: SurveyQuorum,
) -> Result<(ActiveController, Option<Snapshot>), ControlError> {
    let (mut settings, _) = core.decide(|draft, _| Ok(draft.file().clone())).await?;
    settings.retain(|name, _| name == keys::UNCLEAN_ELECTION.name());
    let quorum = core.quorum.status().ok_or_else(|| core.not_controller())?;
    let image = core.image();
    let later = (image.version() > request.known).then(|| image.snapshot());
    Ok((ActiveController { quorum, settings }, later))
}

async fn decide_each<I: Send + 'static, T: Send + 'static>(
    core: &Core,
    items: Vec<I>,
    decide: impl Fn(&mut Draft, &I) -> Result<T, Refusal> + Send + 'static,
) -> Result<Decided<T>, ControlError> {
    let (results, version) = core
        .decide(move |draft, _| Ok(items.iter().map(|item| decide(draft, item)).collect()))
        .await?;
    Ok(Decided { version, results })
}
