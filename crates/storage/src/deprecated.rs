//! The earlier names of public items, kept so that code which uses them still compiles.

use highwater_protocol::Offset;

use crate::{Log, LogStartState, SegmentRebuild, StorageError};

#[deprecated(note = "renamed to `CompactionRules`")]
pub type CleaningRules = crate::CompactionRules;

#[deprecated(note = "renamed to `OpenedReplica`")]
pub type Found = crate::OpenedReplica;

#[deprecated(note = "renamed to `ManifestEntry`")]
pub type Listed = crate::ManifestEntry;

#[deprecated(note = "renamed to `SegmentRebuild`")]
pub type Mending = SegmentRebuild;

#[deprecated(note = "renamed to `LogStartState`")]
pub type Origin = LogStartState;

// A type alias could not stand for an enum in an import of its variants.
#[deprecated(note = "renamed to `RebuildStep`")]
pub use crate::RebuildStep as Mended;

impl Log {
    #[deprecated(note = "renamed to `start_state`")]
    pub fn origin(&self) -> LogStartState {
        self.start_state()
    }

    #[deprecated(note = "renamed to `plan_rebuild`")]
    pub fn plan_mending(&mut self, base: Offset) -> Result<Option<SegmentRebuild>, StorageError> {
        self.plan_rebuild(base)
    }
}
