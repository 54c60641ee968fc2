//! Bounds how often one place in the code may warn about one subject. Time is passed in.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::time::{Duration, Instant};

use tracing::Level;

pub(super) const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: usize = 100;

/// For lines that differ only in their numbers, so that one cause's flood hides no other cause.
const ALIKE_LINES_PER_WINDOW: usize = 10;

/// More than a cluster has partitions. Any further subjects share one window.
const SUBJECTS_MAX: usize = 1 << 18;

/// No client can make these warn, and each of their lines tells of other data or settings.
fn is_of_record(target: &str) -> bool {
    target.starts_with("highwater_storage") || target == "highwater::server"
}

/// What a line is about. The log must name every partition and file that lost data, so
/// those are limited one by one. All other warnings from one place count as the same.
pub(super) fn subject<'a>(level: Level, target: &str, text: &'a str) -> &'a str {
    if level == Level::ERROR || is_of_record(target) {
        return text;
    }
    let first_word = text.split([' ', ':']).next().unwrap_or_default();
    match first_word.rsplit_once('-') {
        Some((_, index)) if index.parse::<u32>().is_ok() => first_word,
        _ => "",
    }
}

#[derive(Default)]
pub(super) struct Repeats {
    /// By the hash of the place and the subject.
    windows: HashMap<u64, Window>,
}

struct Window {
    opened: Instant,
    /// The hash of each admitted line, less its digits.
    admitted: Vec<u64>,
    suppressed: u64,
    last_suppressed: String,
}

impl Repeats {
    pub fn admit(&mut self, key: impl Hash, text: &str, now: Instant) -> bool {
        let key = self.windows.hasher().hash_one(key);
        let wording: String = text.chars().filter(|it| !it.is_ascii_digit()).collect();
        let wording = self.windows.hasher().hash_one(wording);
        let has_room = self.windows.len() < SUBJECTS_MAX || self.windows.contains_key(&key);
        let window = self.windows.entry(if has_room { key } else { 0 });
        let window = window.or_insert(Window {
            opened: now,
            admitted: Vec::new(),
            suppressed: 0,
            last_suppressed: String::new(),
        });
        let alike = window.admitted.iter().filter(|&&it| it == wording).count();
        let is_admitted =
            alike < ALIKE_LINES_PER_WINDOW && window.admitted.len() < LINES_PER_WINDOW;
        if is_admitted {
            window.admitted.push(wording);
        } else {
            window.suppressed += 1;
            text.clone_into(&mut window.last_suppressed);
        }
        is_admitted
    }

    /// Returns how many lines each window that has ended suppressed, and the last of them.
    pub fn close_windows(&mut self, now: Instant) -> Vec<(u64, String)> {
        let ended = (self.windows).extract_if(|_, window| now >= window.opened + WINDOW);
        let exceeded = ended.filter(|(_, window)| window.suppressed > 0);
        (exceeded.map(|(_, window)| (window.suppressed, window.last_suppressed))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(repeats: &mut Repeats, target: &str, text: fn(u32) -> String) -> usize {
        let admit =
            |text: &String| repeats.admit(subject(Level::WARN, target, text), text, Instant::now());
        (0..100).map(text).filter(admit).count()
    }

    #[test]
    fn a_flood_is_cut_short_counted_and_let_in_again_later() {
        let repeats = &mut Repeats::default();
        let closed = |port| format!("closed the connection from client-1:{port}");
        assert_eq!(admitted(repeats, "highwater_rpc", closed), 10);
        let later = Instant::now() + WINDOW;
        assert_eq!(repeats.close_windows(later), [(90, closed(99))]);
        assert_eq!(admitted(repeats, "highwater_rpc", closed), 10);
    }

    #[test]
    fn a_flood_hides_no_other_cause_and_no_wording_lifts_the_limit() {
        let repeats = &mut Repeats::default();
        let too_large = |port| format!("closed client:{port}: too large");
        assert_eq!(admitted(repeats, "highwater_rpc", too_large), 10);
        let stalled = |port| format!("closed client:{port}: it stalled");
        assert_eq!(admitted(repeats, "highwater_rpc", stalled), 10);
        let quoting = |length| format!("closed: {}", "x".repeat(length as usize));
        assert_eq!(admitted(repeats, "highwater_rpc", quoting), 80);
    }

    #[test]
    fn every_partition_and_file_is_named_but_none_without_end() {
        let repeats = &mut Repeats::default();
        let elected = |index| format!("orders-{index}: broker 2 leads after an unclean election");
        assert_eq!(admitted(repeats, "highwater_controller", elected), 100);
        let moved = |index| format!("moved \"/data/orders-{index}\" aside");
        assert_eq!(
            admitted(repeats, "highwater_storage::directory", moved),
            100
        );
        let skipped = |offset| format!("ledger-0: skipping the record at offset {offset}");
        assert_eq!(admitted(repeats, "highwater_broker", skipped), 10);
    }
}
