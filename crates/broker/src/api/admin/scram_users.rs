//! DescribeUserScramCredentials and AlterUserScramCredentials.
//!
//! The users of this broker's `sasl.scram.users` are listed too. They outrank stored ones, so
//! a request to give one of them a password is refused, and does not seem to succeed.

use std::collections::{BTreeMap, BTreeSet};

use highwater_metadata::FeatureLevel;
use highwater_metadata::scram::{AlterScramUsers, ScramChange};
use highwater_metadata::settings::keys;
use highwater_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use highwater_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use highwater_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use highwater_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use highwater_protocol::{ErrorCode, Frame, Refusal, StrBytes, WireError, text};
use highwater_security::sasl::{FileUsers, ScramCredential, ScramMechanism, check_user_name};

use super::forward;
use crate::api::Context;

/// All of a request's changes are one change of the metadata.
const CHANGES_MAX: usize = 10_000;

/// The number of iterations of each mechanism that a user has.
type Iterations = BTreeMap<ScramMechanism, u32>;

pub(in crate::api) fn describe(
    context: &Context,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let (stored, in_file) = (context.view.image.scram_users(), users_in_file(context));
    let mut asked = Vec::from_iter(request.users.into_iter().flatten().map(|user| user.name));
    if asked.is_empty() {
        let mut all = BTreeSet::from_iter(stored.iter().map(|user| text(&user.name)));
        all.extend(in_file.keys().map(|name| text(name)));
        asked.extend(all);
    }

    let describe = |(user, is_repeated): (StrBytes, bool)| {
        let credentials = stored.get(&user).into_iter().flatten();
        let mut found = Iterations::from_iter(credentials.map(|(&it, of)| (it, of.iterations())));
        found.extend(in_file.get(user.as_str()).into_iter().flatten());
        let refuse = |code, message: &str| Err(Refusal::new(code, message));
        let outcome = match (is_repeated, found.is_empty()) {
            (true, _) => refuse(ErrorCode::DuplicateResource, "The user is named twice."),
            (_, true) => refuse(ErrorCode::ResourceNotFound, "There is no such SCRAM user."),
            _ => Ok(()),
        };
        let infos = found.into_iter().filter(|_| outcome.is_ok());
        let infos = Vec::from_iter(infos.map(|(mechanism, iterations)| {
            CredentialInfo::default()
                .with_mechanism(mechanism.code())
                .with_iterations(iterations as i32)
        }));
        let (code, message) = forward::error_fields(outcome);
        DescribeUserScramCredentialsResult::default()
            .with_user(user)
            .with_error_code(code)
            .with_error_message(Some(message.unwrap_or_default()))
            .with_credential_infos(infos)
    };
    let asked = forward::without_repeats(asked, StrBytes::clone);
    DescribeUserScramCredentialsResponse::default()
        .with_results(asked.into_iter().map(describe).collect())
}

pub(in crate::api) fn deny_describe(
    context: &Context,
    request: DescribeUserScramCredentialsRequest,
) -> Result<Frame, WireError> {
    let code = ErrorCode::ClusterAuthorizationFailed.code();
    let denied = |_| DescribeUserScramCredentialsResult::default().with_error_code(code);
    let response = DescribeUserScramCredentialsResponse::default()
        .with_error_code(code)
        .with_results(request.users.into_iter().flatten().map(denied).collect());
    context.encode(&response)
}

pub(in crate::api) fn bounds(request: &AlterUserScramCredentialsRequest) -> Result<(), WireError> {
    match request.deletions.len() + request.upsertions.len() {
        ..=CHANGES_MAX => Ok(()),
        count => Err(WireError::new(format!(
            "it changes {count} credentials, and the limit is {CHANGES_MAX}"
        ))),
    }
}

pub(in crate::api) async fn alter(
    context: Context,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let (users, changes): (Vec<_>, Vec<_>) = changes(&context, &request).into_iter().unzip();
    let results = match context.view.image.feature_level() {
        // A controller of the first release would not know the call.
        FeatureLevel::FIRST => {
            let message = "Storing SCRAM users needs feature level 1: run highwater upgrade.";
            vec![Err(Refusal::new(ErrorCode::UnsupportedVersion, message)); users.len()]
        }
        _ => forward::decide(&context, changes, AlterScramUsers, forward::deadline(0)).await,
    };
    respond(users.into_iter().zip(results))
}

pub(in crate::api) fn deny_alter(
    context: &Context,
    request: AlterUserScramCredentialsRequest,
) -> Result<Frame, WireError> {
    let users = BTreeSet::from_iter(items(&request).map(|(user, ..)| user.clone()));
    let refusal = Refusal::new(
        ErrorCode::ClusterAuthorizationFailed,
        "Changing users needs Alter on the cluster.",
    );
    let response = respond(users.into_iter().map(|user| (user, Err(refusal.clone()))));
    context.encode(&response)
}

fn respond(
    results: impl Iterator<Item = (StrBytes, Result<(), Refusal>)>,
) -> AlterUserScramCredentialsResponse {
    let results = results.map(|(user, result)| {
        let (code, message) = forward::error_fields(result);
        AlterUserScramCredentialsResult::default()
            .with_user(user)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}

/// The user and the mechanism of each deletion, and then of each upsertion.
fn items(
    request: &AlterUserScramCredentialsRequest,
) -> impl Iterator<Item = (&StrBytes, i8, Option<&ScramCredentialUpsertion>)> {
    let deletions = (request.deletions.iter()).map(|it| (&it.name, it.mechanism, None));
    deletions.chain((request.upsertions.iter()).map(|it| (&it.name, it.mechanism, Some(it))))
}

fn changes(
    context: &Context,
    request: &AlterUserScramCredentialsRequest,
) -> BTreeMap<StrBytes, Result<ScramChange, Refusal>> {
    let (stored, in_file) = (context.view.image.scram_users(), users_in_file(context));
    let mut changes = BTreeMap::<StrBytes, Result<ScramChange, Refusal>>::new();
    for (user, code, upsertion) in items(request) {
        let outcome = changes.entry(user.clone()).or_insert_with(|| {
            let (user, credentials) = (user.to_string(), BTreeMap::new());
            Ok(ScramChange { user, credentials })
        });
        let Ok(change) = outcome else { continue };
        let added = add(change, code, upsertion).and_then(|mechanism| {
            let is_in_file =
                (in_file.get(user.as_str())).is_some_and(|it| it.contains_key(&mechanism));
            let is_stored = stored
                .get(user)
                .is_some_and(|it| it.contains_key(&mechanism));
            // A stored credential that the file hides can still be deleted.
            if is_in_file && (upsertion.is_some() || !is_stored) {
                let message = "The user is in sasl.scram.users: change that in each node's file.";
                return Err(Refusal::new(ErrorCode::PolicyViolation, message));
            }
            Ok(())
        });
        if let Err(refusal) = added {
            *outcome = Err(refusal);
        }
    }
    changes
}

fn add(
    change: &mut ScramChange,
    code: i8,
    upsertion: Option<&ScramCredentialUpsertion>,
) -> Result<ScramMechanism, Refusal> {
    let unacceptable = |cause: String| {
        let message = format!("The credential is refused: {cause}.");
        Refusal::new(ErrorCode::UnacceptableCredential, message)
    };
    check_user_name(&change.user).map_err(unacceptable)?;
    let mechanism = ScramMechanism::from_code(code).ok_or_else(|| {
        let message = "The mechanism must be SCRAM-SHA-256 or SCRAM-SHA-512.";
        Refusal::new(ErrorCode::UnsupportedSaslMechanism, message)
    })?;
    let credential = upsertion.map(|it| {
        let iterations = it.iterations.try_into().unwrap_or(0);
        ScramCredential::new(mechanism, &it.salt, &it.salted_password, iterations)
    });
    let credential = credential.transpose().map_err(unacceptable)?;

    let mut earlier = change.credentials.iter();
    if earlier.any(|(&it, other)| it == mechanism || other.is_some() != credential.is_some()) {
        let message = "A request may set or delete a user's credentials, and each only once.";
        return Err(Refusal::new(ErrorCode::DuplicateResource, message));
    }
    change.credentials.insert(mechanism, credential);
    Ok(mechanism)
}

/// A list that is malformed keeps any listener with SCRAM from starting, so it names nobody.
fn users_in_file(context: &Context) -> BTreeMap<String, Iterations> {
    let written = context.parts.broker.settings.get(&keys::SASL_SCRAM_USERS);
    let mut users = BTreeMap::<String, Iterations>::new();
    for (user, mechanism, iterations) in FileUsers::parse(&written).unwrap_or_default().list() {
        let found = users.entry(user.to_owned()).or_default();
        found.insert(mechanism, iterations);
    }
    users
}
