//! Puts the error codes of a link's source into words.

use highwater_protocol::ErrorCode;

use super::Trouble;

/// Part of each trouble that only the source's operator can end.
pub(super) const DENIED: &str = "the source denies the link's user a right that it needs";

pub(super) fn check_code(code: i16) -> Result<(), Trouble> {
    (code == 0).then_some(()).ok_or_else(|| answered(code))
}

pub(super) fn answered(code: i16) -> Trouble {
    match ErrorCode::try_from_code(code) {
        Some(
            error @ (ErrorCode::TopicAuthorizationFailed
            | ErrorCode::GroupAuthorizationFailed
            | ErrorCode::ClusterAuthorizationFailed),
        ) => format!("{DENIED} ({error:?})"),
        Some(error) => format!("the source answers {error:?}"),
        None => format!("the source answers with error {code}"),
    }
}
