//! When a log starts a new segment, and how densely it is indexed.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogSettings {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub index_interval_bytes: u64,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: i64::MAX,
            index_interval_bytes: 4096,
        }
    }
}
