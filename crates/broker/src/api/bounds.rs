//! Refuses requests that are small but would cost a great deal to answer.
//!
//! The guard bounds what a request holds. These bound what multiplies it: a long name that
//! counts once per partition, or one thing that is asked for many times. No client library
//! sends such a request, so the refusal is to close the connection and log why.

use std::collections::BTreeSet;

use highwater_protocol::WireError;
use highwater_protocol::messages::*;

/// The most that a request's names may add up to, each counted once per partition.
const NAME_BYTES_MAX: usize = 64 << 20;

/// How often a request may ask again for something whose answer can be large.
const REPEATS_MAX: usize = 16;

/// For the protocols of a member and the filters of a listing.
const CHOICES_MAX: usize = 100;

/// For a request whose cost is in proportion to its size, or whose handler bounds it.
pub(super) fn proportional<R>(_: &R) -> Result<(), WireError> {
    Ok(())
}

pub(super) fn fetch(request: &FetchRequest) -> Result<(), WireError> {
    let wanted = request.topics.iter();
    let wanted = wanted.map(|topic| (topic.topic.len(), topic.partitions.len()));
    let forgotten = request.forgotten_topics_data.iter();
    check_names(wanted.chain(forgotten.map(|topic| (topic.topic.len(), topic.partitions.len()))))
}

pub(super) fn list_offsets(request: &ListOffsetsRequest) -> Result<(), WireError> {
    let topics = request.topics.iter();
    check_names(topics.map(|topic| (topic.name.len(), topic.partitions.len())))
}

/// Takes the length of each name, and its number of partitions.
pub(super) fn check_names(topics: impl Iterator<Item = (usize, usize)>) -> Result<(), WireError> {
    let sizes = topics.map(|(name_bytes, partitions)| name_bytes.saturating_mul(partitions));
    if sizes.fold(0, usize::saturating_add) <= NAME_BYTES_MAX {
        return Ok(());
    }
    Err(WireError::new(format!(
        "its names, counted once per partition, have more than {NAME_BYTES_MAX} bytes"
    )))
}

pub(super) fn check_repeats(what: &str, keys: impl Iterator<Item: Ord>) -> Result<(), WireError> {
    let mut seen = BTreeSet::new();
    let mut repeats = keys.filter_map(|key| seen.replace(key));
    match repeats.nth(REPEATS_MAX) {
        None => Ok(()),
        Some(_) => Err(WireError::new(format!(
            "it repeats {what} more than {REPEATS_MAX} times"
        ))),
    }
}

pub(super) fn check_choices(what: &str, count: usize) -> Result<(), WireError> {
    if count <= CHOICES_MAX {
        return Ok(());
    }
    Err(WireError::new(format!(
        "it has {count} {what}, and the limit is {CHOICES_MAX}"
    )))
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    #[test]
    fn a_name_counts_once_for_each_partition() {
        let half = (NAME_BYTES_MAX / 2048, 1024);
        assert!(check_names([half, half].into_iter()).is_ok());
        assert!(check_names([half, half, (1, 1)].into_iter()).is_err());
    }

    #[test]
    fn sizes_that_would_overflow_are_refused() {
        assert!(check_names([(usize::MAX, 2), (2, 1)].into_iter()).is_err());
    }

    #[test]
    fn repeats_are_limited_and_distinct_keys_are_not() {
        let with_repeats = |count| check_repeats("keys", (0..1000).chain(repeat_n(0, count)));
        assert!(with_repeats(REPEATS_MAX).is_ok());
        assert!(with_repeats(REPEATS_MAX + 1).is_err());
    }

    #[test]
    fn choices_are_allowed_up_to_the_limit() {
        assert!(check_choices("filters", CHOICES_MAX).is_ok());
        assert!(check_choices("filters", CHOICES_MAX + 1).is_err());
    }
}
