//! What is wrong with a broker's disks, and what to do about it.

use highwater_metadata::condition::Condition;
use highwater_protocol::NodeId;

use super::named;

named! {
    DiskState {
        Ok = "ok",
        Full = "full",
        RefusesWrites = "refuses-writes",
        Hangs = "hangs",
        /// The broker did not say.
        Unknown = "unknown",
    }
}

impl DiskState {
    pub(super) fn of(condition: Option<&Condition>) -> Self {
        match condition {
            None => Self::Unknown,
            Some(condition) if condition.is_disk_hung => Self::Hangs,
            Some(condition) if !condition.full_directories.is_empty() => Self::Full,
            Some(condition) if condition.cannot_write => Self::RefusesWrites,
            Some(_) => Self::Ok,
        }
    }
}

pub(super) fn problem(broker: NodeId, condition: &Condition) -> Option<String> {
    let (fault, remedy) = match DiskState::of(Some(condition)) {
        DiskState::Ok | DiskState::Unknown => return None,
        DiskState::Full => (
            format!("is full, at {}", condition.full_directories.join(" and ")),
            "Enlarge it, delete a topic, or lower a topic's retention.ms or retention.bytes.",
        ),
        DiskState::RefusesWrites => (
            "takes no writes".to_owned(),
            "The broker's log has the error. Look for a lack of space or inodes, a quota or a \
             read-only mount.",
        ),
        DiskState::Hangs => ("hangs".to_owned(), "Check the device and its mount."),
    };
    Some(format!(
        "A disk of broker {broker} {fault}. {remedy} The broker then recovers by itself."
    ))
}
