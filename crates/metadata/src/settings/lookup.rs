//! Finds a setting by its name, or the name that was probably meant.

use super::catalogue::{Scope, Setting};
use super::keys::CATALOGUE;

impl Setting {
    /// The settings that a node's file can hold.
    pub fn of_nodes() -> impl Iterator<Item = &'static Self> {
        let all = CATALOGUE.iter();
        all.filter(|setting| setting.scope != Scope::Topic)
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::of_nodes().find(|setting| setting.name == name)
    }

    pub fn named_for_topic(name: &str) -> Option<&'static Self> {
        CATALOGUE
            .iter()
            .find(|setting| setting.topic_name() == Some(name))
    }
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
