//! What the runtime needs of a coordinator's state machine.

use std::fmt::Display;
use std::time::Instant;

use highwater_protocol::batch::{BatchHeader, Record};

use super::journal::{Appender, Moment};
use crate::state::InternalTopic;

/// The state of one partition of an internal topic. It starts no task and reads no clock.
pub(crate) trait StateMachine: Send + 'static {
    const TOPIC: InternalTopic;

    /// What a step is taken for, as far as that tells what it will cost and write.
    type Event<'a>: Copy + Send;

    /// What a step writes, which decides the limits that hold for it.
    type Content: Copy + Send + 'static;

    type RecordError: Display;

    /// The events of the two steps that the runtime takes by itself.
    const TIMEOUTS: Self::Event<'static>;
    const TOPICS_DELETED: Self::Event<'static>;

    /// The index of the partition that holds a key.
    fn partition_for(key: &str, partition_count: usize) -> i32;

    /// Applies the next record of the log. Its batch's header tells who produced it, and
    /// whether it is a transaction's marker. A record that is refused must change nothing.
    fn replay(&mut self, batch: &BatchHeader, record: Record<'_>) -> Result<(), Self::RecordError>;

    /// Follows the last record.
    fn loaded(&mut self, now: Instant);

    /// Whether the step may be taken on a thread that others need.
    fn is_brief(&self, event: Self::Event<'_>, moment: Moment<'_>) -> bool;

    fn content(event: Self::Event<'_>) -> Self::Content;

    /// Follows every step, to answer those who waited for it.
    fn wake_waiters(&mut self);

    fn next_deadline(&self) -> Option<Instant>;

    /// Acts on a bounded number of the deadlines that have passed.
    fn expire(&mut self, moment: Moment<'_>, journal: &mut Appender<'_, Self::Content>);

    /// Follows loading, and each deletion of a topic.
    fn forget_deleted_topics(
        &mut self,
        moment: Moment<'_>,
        journal: &mut Appender<'_, Self::Content>,
    );
}
