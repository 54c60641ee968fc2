//! Whether a client that comes to the wrong broker is likely to have old metadata.

use std::time::Duration;

use highwater_metadata::Image;
use highwater_protocol::{NodeId, PartitionId};
use parking_lot::Mutex;
use tokio::time::Instant;

/// How long one sign of such clients counts.
const STRAGGLING: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Stragglers {
    /// When this broker last stopped leading a partition.
    resigned_at: Mutex<Option<Instant>>,
    /// When a request last waited for metadata that did not come.
    waited_in_vain_at: Mutex<Option<Instant>>,
}

impl Stragglers {
    pub fn note_resignations<'a>(
        &self,
        me: NodeId,
        before: &Image,
        after: &Image,
        changed: impl IntoIterator<Item = &'a PartitionId>,
    ) {
        let leads = |image: &Image, id| image.partition(id).is_some_and(|it| it.leader == Some(me));
        if (changed.into_iter()).any(|&id| leads(before, id) && !leads(after, id)) {
            *self.resigned_at.lock() = Some(Instant::now());
        }
    }

    pub(super) fn note_vain_wait(&self) {
        *self.waited_in_vain_at.lock() = Some(Instant::now());
    }

    pub(super) fn has_just_resigned(&self) -> bool {
        is_recent(*self.resigned_at.lock())
    }

    pub(super) fn has_just_waited_in_vain(&self) -> bool {
        is_recent(*self.waited_in_vain_at.lock())
    }
}

fn is_recent(time: Option<Instant>) -> bool {
    time.is_some_and(|time| time.elapsed() < STRAGGLING)
}
