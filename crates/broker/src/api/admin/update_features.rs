//! UpdateFeatures. Every feature follows from the one feature level, so a request comes down to
//! raising that. As in Kafka, its updates succeed or fail together.

use highwater_metadata::control::RaiseLevel;
use highwater_protocol::features::Feature;
use highwater_protocol::messages::update_features_request::FeatureUpdateKey;
use highwater_protocol::messages::update_features_response::UpdatableFeatureResult;
use highwater_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};
use highwater_protocol::{ErrorCode, FeatureLevel, Frame, Refusal, WireError};

use super::forward;
use crate::api::Context;

/// Kafka's upgrade types. Version 0 has a flag in their place, and decodes to the first.
const UPGRADE: i8 = 1;
const UNSAFE_DOWNGRADE: i8 = 3;

pub(in crate::api) async fn answer(
    context: Context,
    request: UpdateFeaturesRequest,
) -> UpdateFeaturesResponse {
    let outcome = update(&context, &request).await;
    let has_results = outcome.is_ok() && context.version() < 2;
    let results = request.feature_updates.into_iter().filter(|_| has_results);
    let results = results.map(|update| {
        UpdatableFeatureResult::default()
            .with_feature(update.feature)
            .with_error_message(None)
    });
    let (code, message) = forward::error_fields(outcome);
    UpdateFeaturesResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_results(results.collect())
}

pub(in crate::api) fn deny(
    context: &Context,
    _: UpdateFeaturesRequest,
) -> Result<Frame, WireError> {
    let error = ErrorCode::ClusterAuthorizationFailed.code();
    let response = UpdateFeaturesResponse::default()
        .with_error_code(error)
        .with_error_message(None);
    context.encode(&response)
}

async fn update(context: &Context, request: &UpdateFeaturesRequest) -> Result<(), Refusal> {
    let parts = &context.parts;
    let deadline = forward::deadline(request.timeout_ms);
    // Judged by metadata that lags, a downgrade could pass for no change.
    let image = parts.controller.confirmed_image(deadline).await?;

    if let Some(author) = context.permit.author() {
        let policy = parts.broker.settings.acl_policy();
        author.check(policy.as_deref(), image.acls())?;
    }

    let level = level_for(&request.feature_updates, image.feature_level())?;
    if level > image.feature_level() {
        let raise = RaiseLevel {
            level,
            validate_only: request.validate_only,
        };
        let (link, author) = (&parts.controller.link, context.permit.caller.author());
        let raised = link.ask_for(author, &raise, deadline).await?;
        parts.metadata.wait_for_applied(raised, deadline).await;
    }
    Ok(())
}

/// The level, from `current` up, at which each feature has the version that is asked for.
fn level_for(updates: &[FeatureUpdateKey], current: FeatureLevel) -> Result<FeatureLevel, Refusal> {
    // With `--release-version`, Kafka's tool adds `kraft.version`, which only says how Kafka's
    // own controllers store their voters. Refusing it would fail every such upgrade.
    let names_a_release = updates.iter().any(|it| &*it.feature == "metadata.version");
    let updates =
        (updates.iter()).filter(|it| !(names_a_release && &*it.feature == "kraft.version"));

    let wanted = updates.clone().map(|update| lowest_level(update, current));
    let level = wanted
        .into_iter()
        .try_fold(current, |level, wanted| wanted.map(|it| it.max(level)))?;
    for update in updates {
        let version = Feature::named(&update.feature).map_or(0, |it| it.version_at(level));
        if version == update.max_version_level {
            continue;
        }
        let cause = match level == current {
            true => format!("It is at {version}, and Highwater cannot downgrade a feature."),
            false => {
                format!("At feature level {level}, which another update needs, it is {version}.")
            }
        };
        return Err(invalid(update, &cause));
    }
    Ok(level)
}

fn lowest_level(update: &FeatureUpdateKey, current: FeatureLevel) -> Result<FeatureLevel, Refusal> {
    let version = update.max_version_level;
    if !(UPGRADE..=UNSAFE_DOWNGRADE).contains(&update.upgrade_type) {
        return Err(invalid(update, "The upgrade type is unknown."));
    }
    let Some(feature) = Feature::named(&update.feature) else {
        return match version {
            0 => Ok(current),
            _ => Err(invalid(update, "Highwater does not have this feature.")),
        };
    };
    let Some(level) = feature.level_with(version) else {
        let cause = format!(
            "Highwater has it only at {}. To turn on all that this release can do, upgrade {} to {}.",
            versions_of(feature),
            FeatureLevel::NAME,
            FeatureLevel::NEWEST
        );
        return Err(invalid(update, &cause));
    };
    let asks_for_downgrade = update.allow_downgrade || update.upgrade_type != UPGRADE;
    if asks_for_downgrade && level > current {
        return Err(invalid(update, "A downgrade cannot go to a newer version."));
    }
    Ok(level)
}

/// Such as "0 or 2".
fn versions_of(feature: &Feature) -> String {
    let versions = feature
        .supported()
        .filter(|&it| feature.level_with(it).is_some());
    Vec::from_iter(versions.map(|version| version.to_string())).join(" or ")
}

fn invalid(update: &FeatureUpdateKey, cause: &str) -> Refusal {
    let (name, version) = (&*update.feature, update.max_version_level);
    let message = format!("Cannot set feature {name:?} to {version}. {cause}");
    Refusal::new(ErrorCode::InvalidUpdateVersion, message)
}

#[cfg(test)]
mod tests {
    use highwater_protocol::text;

    use super::*;

    const DOWNGRADE: i8 = 2;

    fn judge(current: u8, kind: i8, updates: &[(&str, i16)]) -> Result<u8, String> {
        let updates = updates.iter().map(|&(name, version)| {
            FeatureUpdateKey::default()
                .with_feature(text(name))
                .with_max_version_level(version)
                .with_upgrade_type(kind)
        });
        let level = level_for(&Vec::from_iter(updates), FeatureLevel(current));
        level
            .map(|level| level.0)
            .map_err(|refusal| refusal.to_string())
    }

    #[test]
    fn any_feature_of_a_level_raises_the_cluster_to_it() {
        assert_eq!(judge(0, UPGRADE, &[("highwater.version", 1)]), Ok(1));
        assert_eq!(judge(0, UPGRADE, &[("transaction.version", 2)]), Ok(1));
        let release = [
            ("metadata.version", 27),
            ("kraft.version", 1),
            ("transaction.version", 2),
        ];
        assert_eq!(judge(0, UPGRADE, &release), Ok(1));
    }

    #[test]
    fn asking_for_what_holds_changes_nothing() {
        for (current, kind) in [(0, UPGRADE), (1, UPGRADE), (1, DOWNGRADE)] {
            let same = [
                ("highwater.version", current.into()),
                ("group.version", 1),
                ("share.version", 0),
            ];
            assert_eq!(judge(current, kind, &same), Ok(current));
        }
    }

    #[test]
    fn each_refusal_names_its_cause() {
        let both = [("highwater.version", 1), ("transaction.version", 0)];
        for (current, kind, updates, cause) in [
            (
                1,
                UPGRADE,
                &[("highwater.version", 0)][..],
                "cannot downgrade",
            ),
            (
                1,
                UNSAFE_DOWNGRADE,
                &[("transaction.version", 0)],
                "cannot downgrade",
            ),
            (
                0,
                DOWNGRADE,
                &[("highwater.version", 1)],
                "to a newer version",
            ),
            (0, UPGRADE, &[("transaction.version", 1)], "only at 0 or 2"),
            (0, UPGRADE, &[("highwater.version", -1)], "only at 0 or 1"),
            (0, UPGRADE, &[("kraft.version", 1)], "does not have"),
            (0, 0, &[("highwater.version", 1)], "type is unknown"),
            (0, UPGRADE, &both, "another update needs"),
        ] {
            let refusal = judge(current, kind, updates).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
