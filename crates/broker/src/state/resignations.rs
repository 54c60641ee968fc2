//! Whether a client that comes to the wrong broker is likely to have old metadata.

use std::time::Duration;

use highwater_metadata::Image;
use highwater_protocol::{NodeId, PartitionId};
use parking_lot::Mutex;
use tokio::time::Instant;

/// For this long, the clients of a partition that has moved away may still come here.
const STRAGGLING: Duration = Duration::from_secs(5);

/// When this broker last stopped leading a partition.
#[derive(Default)]
pub(crate) struct Resignations(Mutex<Option<Instant>>);

impl Resignations {
    pub fn note<'a>(
        &self,
        me: NodeId,
        before: &Image,
        after: &Image,
        changed: impl IntoIterator<Item = &'a PartitionId>,
    ) {
        let leads = |image: &Image, id| image.partition(id).is_some_and(|it| it.leader == Some(me));
        if (changed.into_iter()).any(|&id| leads(before, id) && !leads(after, id)) {
            *self.0.lock() = Some(Instant::now());
        }
    }

    pub fn is_recent(&self) -> bool {
        self.0.lock().is_some_and(|at| at.elapsed() < STRAGGLING)
    }
}
