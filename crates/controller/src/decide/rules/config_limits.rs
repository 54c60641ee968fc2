//! Bounds the size of all topics' settings together.

use highwater_metadata::{Configs, Image};
use highwater_protocol::{ErrorCode, Refusal};

use crate::config_size::bytes_of;

/// Only lists of throttled replicas make a topic's settings longer than this.
const ORDINARY_BYTES_MAX: usize = 1 << 10;

/// All metadata must fit in one message, or a controller that lags could never catch up.
const TOTAL_BYTES_MAX: usize = 16 << 20;

/// Refuses to let one topic's settings grow long while all topics' together are too long.
pub(crate) fn check_room(image: &Image, before: &Configs, after: &Configs) -> Result<(), Refusal> {
    let (before, after) = (bytes_of(before), bytes_of(after));
    let total = || {
        image
            .topics()
            .map(|topic| bytes_of(&topic.configs))
            .sum::<usize>()
    };
    if after <= before.max(ORDINARY_BYTES_MAX) || total() + after - before <= TOTAL_BYTES_MAX {
        return Ok(());
    }
    let message =
        format!("The settings of all topics would have more than {TOTAL_BYTES_MAX} bytes.");
    Err(Refusal::new(ErrorCode::PolicyViolation, message))
}
