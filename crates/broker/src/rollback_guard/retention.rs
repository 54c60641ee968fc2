//! Keeps a restored controller's old settings from deleting what later ones had kept.

use highwater_metadata::settings::TopicSettings;
use serde::{Deserialize, Serialize};

/// The settings that decide which of a topic's records are removed. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Limits {
    age_ms: Option<i64>,
    bytes: Option<u64>,
    compacts: bool,
}

impl Limits {
    fn of(settings: &TopicSettings) -> Self {
        Self {
            age_ms: settings.retention_ms.filter(|_| settings.deletes),
            bytes: settings.retention_bytes.filter(|_| settings.deletes),
            compacts: settings.compacts,
        }
    }

    /// The limits that keep whatever either does.
    fn or(self, other: Self) -> Self {
        Self {
            age_ms: self.age_ms.zip(other.age_ms).map(|(a, b)| a.max(b)),
            bytes: self.bytes.zip(other.bytes).map(|(a, b)| a.max(b)),
            compacts: self.compacts && other.compacts,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum RetentionState {
    #[default]
    Unknown,
    AsAsked(Limits),
    /// These were in force when the metadata went back.
    Interrupted(Limits),
    /// `kept` holds for as long as the metadata asks for the stricter `restored`.
    Overruling {
        kept: Limits,
        restored: Limits,
    },
}

impl RetentionState {
    pub fn interrupt(&mut self) {
        if let Self::AsAsked(kept) | Self::Overruling { kept, .. } = *self {
            *self = Self::Interrupted(kept);
        }
    }

    /// Takes in what the metadata asks for, and eases it if need be. Returns whether it did.
    pub fn follow(&mut self, settings: &mut TopicSettings) -> bool {
        let asked = Limits::of(settings);
        *self = match *self {
            Self::Interrupted(before) if before.or(asked) != asked => Self::Overruling {
                kept: before.or(asked),
                restored: asked,
            },
            Self::Overruling { restored, .. } if restored == asked => *self,
            _ => Self::AsAsked(asked),
        };
        let Self::Overruling { kept, .. } = *self else {
            return false;
        };
        (settings.retention_ms, settings.retention_bytes) = (kept.age_ms, kept.bytes);
        settings.compacts = kept.compacts;
        true
    }
}
