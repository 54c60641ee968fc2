//! What is wrong with a broker's disks, and what to do about it.

use highwater_metadata::condition::Condition;
use highwater_protocol::NodeId;

use crate::words::named;

named! {
    /// Whether a broker's disks take writes.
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
    pub(crate) fn of(condition: Option<&Condition>) -> Self {
        let Some(condition) = condition else {
            return Self::Unknown;
        };
        match condition.full_directories.as_deref() {
            _ if condition.is_disk_hung => Self::Hangs,
            Some([_, ..]) => Self::Full,
            _ if condition.cannot_write => Self::RefusesWrites,
            Some([]) => Self::Ok,
            None => Self::Unknown,
        }
    }
}

pub(crate) fn problem(broker: NodeId, condition: &Condition) -> Option<String> {
    let (fault, remedy) = match DiskState::of(Some(condition)) {
        DiskState::Ok | DiskState::Unknown => return None,
        DiskState::Full => (
            format!(
                "is full, at {}",
                condition.full_directories.as_ref()?.join(" and ")
            ),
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
