//! Whether a client that comes to the wrong broker is likely to have old metadata.

use std::time::Duration;

use highwater_metadata::Image;
use highwater_protocol::{NodeId, PartitionId};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

/// How far this broker's metadata is expected to lag behind another's.
const LAG_MAX: Duration = Duration::from_millis(50);

/// How long one sign of such clients counts.
const STRAGGLING: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Stragglers {
    /// When this broker last stopped leading a partition.
    resigned_at: Mutex<Option<Instant>>,
    pub for_metadata: BriefWait,
    /// For a coordinator that the metadata names already. Stragglers do not spoil this one.
    pub for_shard: BriefWait,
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

    pub(super) fn has_just_resigned(&self) -> bool {
        is_recent(*self.resigned_at.lock())
    }
}

/// Requests skip it when it has just been in vain, so that their waits do not add up.
#[derive(Default)]
pub(crate) struct BriefWait {
    in_vain_at: Mutex<Option<Instant>>,
}

impl BriefWait {
    pub async fn wait(&self, news: impl Future) {
        let is_futile = is_recent(*self.in_vain_at.lock());
        if !is_futile && timeout(LAG_MAX, news).await.is_err() {
            *self.in_vain_at.lock() = Some(Instant::now());
        }
    }
}

fn is_recent(time: Option<Instant>) -> bool {
    time.is_some_and(|time| time.elapsed() < STRAGGLING)
}
