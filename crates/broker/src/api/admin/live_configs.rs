//! What only the broker can check or do when its settings, its loggers or a group's settings change.

use std::time::Duration;

use highwater_metadata::Configs;
use highwater_metadata::control::{ConfigEdit, ConfigResource};
use highwater_metadata::settings::loggers::Loggers;
use highwater_metadata::settings::{
    AlterSettings, SettingsEdit, check_broker_setting, group, is_of_listener, listener_of,
};
use highwater_protocol::{ErrorCode, FeatureLevel, NodeId, Refusal};
use tokio::time::Instant;
use tracing::{info, warn};

use super::forward;
use crate::api::Context;

/// A log level is often changed because the controllers cannot be reached.
const EVENT_WAIT_MAX: Duration = Duration::from_secs(2);

type Edits = [(String, ConfigEdit)];

/// Opens the stores that the edits would put in use, so that a bad one is never stored.
pub(super) async fn check_listeners(
    context: &Context,
    edits: &Edits,
    replaces_all: bool,
) -> Result<(), Refusal> {
    let broker = context.parts.broker.clone();
    let before = context.view.image.listener_configs(broker.id);
    let edits = Vec::from_iter(
        edits
            .iter()
            .filter(|(name, _)| is_of_listener(name))
            .cloned(),
    );
    if edits.is_empty() && (before.is_empty() || !replaces_all) {
        return Ok(());
    }
    let after = edited(before, &edits, replaces_all, check_broker_setting)?;
    for (name, _) in edits.iter().filter(|(name, _)| after.contains_key(name)) {
        let mut own = broker.settings.broker_listeners.iter().map(|it| &it.name);
        let own = own.find(|own| listener_of(name) == Some(own.to_ascii_lowercase().as_str()));
        let has_tls = |own: &str| broker.settings.listener_channel(own).protocol().has_tls();
        match own {
            None => {
                return Err(invalid(format!(
                    "{name} must name one of the broker's listeners for clients or other brokers, in lower case."
                )));
            }
            Some(own) if name.contains(".ssl.") && !has_tls(own) => {
                return Err(invalid(format!(
                    "{name} cannot apply: the listener {own} has no TLS."
                )));
            }
            Some(_) => {}
        }
    }
    let (host, certificates) = (broker.host.clone(), broker.certificates.clone());
    let checked = broker
        .host
        .blocking(move || certificates.check(&host, &after))
        .await;
    checked.map_err(|cause| {
        Refusal::new(
            ErrorCode::InvalidRequest,
            format!("{cause}; the old stores stay in use."),
        )
    })
}

/// A controller changes the settings of any broker, even a stopped one. It cannot open that broker's
/// stores to check them, so it leaves the listeners' settings alone.
pub(super) fn broker_named(
    context: &Context,
    name: &str,
    edits: &Edits,
    replaces_all: bool,
) -> Result<ConfigResource, Refusal> {
    let (image, id) = (&context.view.image, name.parse().ok().map(NodeId));
    let id = id.filter(|&id| image.broker(id).is_some()).ok_or_else(|| {
        let message = format!("No broker {name:?} is registered.");
        Refusal::new(ErrorCode::BrokerIdNotRegistered, message)
    })?;
    if edits.iter().any(|(name, _)| is_of_listener(name))
        || (replaces_all && !image.listener_configs(id).is_empty())
    {
        return Err(invalid(format!(
            "Only broker {id} can change its listeners' settings: use --bootstrap-server."
        )));
    }
    Ok(ConfigResource::Broker(id))
}

pub(super) fn check_group(
    context: &Context,
    id: &str,
    edits: &Edits,
    replaces_all: bool,
) -> Result<(), Refusal> {
    let before = context.view.image.group_configs(id);
    let after = edited(before, edits, replaces_all, group::check_setting)?;
    group::check_bounds(&after, &context.parts.broker.settings)?;
    // A controller of the first release hangs up on the call, and the client would see a timeout.
    if context.view.image.feature_level() == FeatureLevel::FIRST {
        let message = "A group's settings need feature level 1. Raise it with: highwater upgrade";
        return Err(Refusal::new(ErrorCode::UnsupportedVersion, message));
    }
    Ok(())
}

/// Whatever else is wrong with a list operation, the controller refuses.
fn edited(
    before: &Configs,
    edits: &Edits,
    replaces_all: bool,
    check: fn(&str, &str) -> Result<String, Refusal>,
) -> Result<Configs, Refusal> {
    let mut configs = if replaces_all {
        Configs::new()
    } else {
        before.clone()
    };
    for (name, edit) in edits {
        match edit {
            ConfigEdit::Set(value) => configs.insert(name.clone(), check(name, value)?),
            ConfigEdit::Delete => configs.remove(name),
            ConfigEdit::Append(_) | ConfigEdit::Subtract(_) => None,
        };
    }
    Ok(configs)
}

pub(super) fn loggers(context: &Context) -> Result<&'static dyn Loggers, Refusal> {
    let absent = || {
        Refusal::new(
            ErrorCode::InvalidRequest,
            "This broker's log has no levels to change.",
        )
    };
    context
        .parts
        .broker
        .loggers
        .get()
        .copied()
        .ok_or_else(absent)
}

pub(super) async fn change_loggers(
    context: &Context,
    edits: &Edits,
    validate_only: bool,
) -> Result<(), Refusal> {
    let mut levels = Vec::new();
    for (logger, edit) in edits {
        levels.push((
            logger.as_str(),
            match edit {
                ConfigEdit::Set(level) => Some(level.as_str()),
                ConfigEdit::Delete => None,
                ConfigEdit::Append(_) | ConfigEdit::Subtract(_) => {
                    return Err(Refusal::new(
                        ErrorCode::InvalidRequest,
                        "A log level is not a list.",
                    ));
                }
            },
        ));
    }
    let loggers = loggers(context)?;
    let mut trial = loggers.levels();
    (levels.iter()).try_for_each(|&(logger, level)| trial.set(logger, level))?;
    if validate_only || levels.is_empty() {
        return Ok(());
    }

    let shown = levels.iter().map(|(logger, level)| {
        (
            (*logger).to_owned(),
            level.unwrap_or("unset").trim().to_owned(),
        )
    });
    let (shown, principal) = (Configs::from_iter(shown), &context.permit.caller.principal);
    // Before the change, which may silence it.
    info!("{:?} sets the log levels {shown:?}", principal.to_string());
    loggers.change(&levels)?;

    let edit = SettingsEdit::LogLevels(context.parts.broker.id, shown);
    let call = |edits| AlterSettings {
        edits,
        replaces_all: false,
        validate_only: false,
    };
    let noted = forward::decide(
        context,
        vec![Ok(edit)],
        call,
        Instant::now() + EVENT_WAIT_MAX,
    );
    if let Some(Err(cause)) = noted.await.pop() {
        warn!("the new log levels apply, but may be missing from the cluster's events: {cause}");
    }
    Ok(())
}

fn invalid(message: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidConfig, message)
}
