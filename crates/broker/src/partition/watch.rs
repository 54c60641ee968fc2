//! How a waiting fetch learns which of its partitions have changed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Reader;

/// The slots of one fetch session that need reading, in the order they came to need it.
#[derive(Default)]
pub(crate) struct Wakeups {
    slots: Mutex<Vec<usize>>,
    notify: Notify,
}

impl Wakeups {
    pub fn watch(self: &Arc<Self>, slot: usize) -> Arc<Watch> {
        Arc::new(Watch {
            wakeups: self.clone(),
            slot,
            is_marked: AtomicBool::new(false),
        })
    }

    pub fn take(&self) -> Vec<usize> {
        std::mem::take(&mut self.slots.lock())
    }

    pub async fn woken(&self) {
        self.notify.notified().await;
    }
}

/// One session's interest in one partition. Dropping it unsubscribes.
pub(crate) struct Watch {
    wakeups: Arc<Wakeups>,
    slot: usize,
    is_marked: AtomicBool,
}

impl Watch {
    /// Queues the slot for the session's next pass, without waking the session.
    pub fn mark(&self) {
        if !self.is_marked.swap(true, Ordering::AcqRel) {
            self.wakeups.slots.lock().push(self.slot);
        }
    }

    /// Call before reading the partition.
    pub fn clear(&self) {
        self.is_marked.store(false, Ordering::Release);
    }

    fn wake(&self) {
        self.mark();
        self.wakeups.notify.notify_one();
    }
}

pub(super) struct Watchers {
    /// Whether followers have consumers, who need each new watermark at once.
    is_eager: bool,
    consumers: Vec<Weak<Watch>>,
    followers: Vec<Weak<Watch>>,
}

impl Watchers {
    pub fn new(is_eager: bool) -> Self {
        Self {
            is_eager,
            consumers: Vec::new(),
            followers: Vec::new(),
        }
    }

    pub fn subscribe(&mut self, watch: &Arc<Watch>, reader: Reader) {
        let watches = match reader {
            Reader::Consumer => &mut self.consumers,
            Reader::Follower(..) => &mut self.followers,
        };
        if watches.len() == watches.capacity() {
            watches.retain(|watch| watch.strong_count() > 0);
        }
        watches.push(Arc::downgrade(watch));
    }

    pub fn log_grew(&mut self) {
        tell(&mut self.followers, Watch::wake);
    }

    /// Followers otherwise hear of it with their next response, which saves a round trip per write.
    pub fn watermark_rose(&mut self) {
        tell(&mut self.consumers, Watch::wake);
        let news = if self.is_eager {
            Watch::wake
        } else {
            Watch::mark
        };
        tell(&mut self.followers, news);
    }

    pub fn wake_all(&mut self) {
        tell(&mut self.consumers, Watch::wake);
        tell(&mut self.followers, Watch::wake);
    }
}

fn tell(watches: &mut Vec<Weak<Watch>>, news: fn(&Watch)) {
    watches.retain(|watch| watch.upgrade().inspect(|watch| news(watch)).is_some());
}
