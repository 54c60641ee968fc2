//! Finds a setting by its name, or the name that was probably meant.

use super::catalogue::{Scope, Setting};
use super::keys::catalogue;

impl Setting {
    /// The settings that a node's file can hold.
    pub fn of_nodes() -> impl Iterator<Item = &'static Self> {
        let all = catalogue();
        all.filter(|setting| setting.scope != Scope::Topic)
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::of_nodes().find(|setting| setting.name == name)
    }

    /// Finds `listener.name.<listener>.<setting>`. A SASL mechanism may follow the listener.
    pub fn named_for_listener(name: &str) -> Option<&'static Self> {
        let (_, rest) = split_listener(name)?;
        let after_mechanism = || {
            let (_, rest) = rest.split_once('.')?;
            Self::named(rest).filter(|_| !rest.starts_with("ssl."))
        };
        let found = Self::named(rest).or_else(after_mechanism);
        found.filter(|setting| setting.is_per_listener)
    }

    pub fn named_for_topic(name: &str) -> Option<&'static Self> {
        catalogue().find(|setting| setting.topic_name() == Some(name))
    }
}

/// The listener and the rest of `listener.name.<listener>.<rest>`.
pub(super) fn split_listener(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix("listener.name.")?.split_once('.')
}

/// A hint that names the closest of `names`, or nothing when none is close.
pub(super) fn suggestion<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> String {
    // Comparing takes quadratic time, and a client chooses the length.
    const NAME_BYTES_MAX: usize = 128;
    const SIMILARITY_MIN: f64 = 0.6;

    if typed.len() > NAME_BYTES_MAX {
        return String::new();
    }
    let typed = typed.to_ascii_lowercase();
    names
        .map(|name| (strsim::normalized_damerau_levenshtein(&typed, name), name))
        .filter(|(similarity, _)| *similarity >= SIMILARITY_MIN)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, name)| format!(" (did you mean {name}?)"))
        .unwrap_or_default()
}
