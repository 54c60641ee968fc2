//! The mark by which a process's tasks and sockets know that it has ended.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Says which process something belongs to, and whether that still lives.
pub(super) struct Life {
    pub machine: Arc<str>,
    is_over: AtomicBool,
}

impl Life {
    pub fn begin(machine: Arc<str>) -> Self {
        let is_over = AtomicBool::new(false);
        Self { machine, is_over }
    }

    pub fn end(&self) {
        self.is_over.store(true, Ordering::Relaxed);
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(Ordering::Relaxed)
    }
}
