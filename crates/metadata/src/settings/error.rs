//! Why a node's settings are refused, and where the fault is.

use super::{Key, Value};

/// Why a node cannot start with its settings, in one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

impl SettingsError {
    pub(super) fn new(place: Option<String>, cause: &str) -> Self {
        Self(placed(place.as_deref(), cause))
    }
}

/// Prefixes the place, and keeps to one line whatever a quoted value holds.
pub(super) fn placed(place: Option<&str>, message: &str) -> String {
    let message = message.replace(char::is_control, " ");
    match place {
        Some(place) => format!("{place}: {message}"),
        None => message,
    }
}

/// A fault, and the setting whose line should be blamed for it.
pub(super) struct InvalidSetting {
    pub setting: &'static str,
    pub cause: String,
}

impl<T: Value> Key<T> {
    /// `predicate` continues a sentence that starts with the setting's name.
    pub(super) fn fault(&self, predicate: impl std::fmt::Display) -> InvalidSetting {
        let setting = self.name();
        InvalidSetting {
            setting,
            cause: format!("{setting} {predicate}"),
        }
    }
}
