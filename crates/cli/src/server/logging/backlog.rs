//! The lines that wait for the log's reader. When there are too many, new ones are dropped.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

pub(super) struct Backlog {
    bytes_max: usize,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    lines: VecDeque<Vec<u8>>,
    /// Of those, and of the one that is being written.
    bytes: usize,
    dropped: u64,
    is_finished: bool,
}

impl State {
    fn push(&mut self, line: Vec<u8>) {
        self.bytes += line.len();
        self.lines.push_back(line);
    }
}

impl Backlog {
    pub const fn new(bytes_max: usize) -> Self {
        let state = State {
            lines: VecDeque::new(),
            bytes: 0,
            dropped: 0,
            is_finished: false,
        };
        Self {
            bytes_max,
            state: Mutex::new(state),
            changed: Condvar::new(),
        }
    }

    /// Runs for good, on the one thread that may wait for the reader.
    pub fn copy_to(&self, mut reader: impl Write) {
        let mut state = self.state.lock();
        loop {
            let Some(line) = state.lines.pop_front() else {
                self.changed.notify_all();
                self.changed.wait(&mut state);
                continue;
            };
            drop(state);
            // A server outlives the reader of its log.
            let _ = reader.write_all(&line);
            state = self.state.lock();
            state.bytes -= line.len();
        }
    }

    /// How many lines were dropped, once there is room to say so.
    pub fn take_dropped(&self) -> Option<u64> {
        let mut state = self.state.lock();
        let is_due = state.dropped > 0 && state.bytes <= self.bytes_max / 2;
        is_due.then(|| std::mem::take(&mut state.dropped))
    }

    /// Ends the log with `last_words`, which go ahead of what a slow reader has yet to take.
    pub fn finish(&self, last_words: Vec<u8>, patience: Duration) {
        // A panic may have come while this thread held the lock.
        let Some(mut state) = self.state.try_lock_for(patience) else {
            return;
        };
        let is_behind = |state: &mut State| state.bytes > 0;
        state.is_finished = true;
        self.changed.wait_while_for(&mut state, is_behind, patience);

        let unread = std::mem::take(&mut state.lines);
        state.bytes -= unread.iter().map(Vec::len).sum::<usize>();
        let dropped = std::mem::take(&mut state.dropped) + unread.len() as u64;
        if dropped > 0 {
            state.push(
                format!("dropped {dropped} line(s) because the log was not being read\n").into(),
            );
        }
        state.push(last_words);
        self.changed.notify_all();
        self.changed.wait_while_for(&mut state, is_behind, patience);
    }
}

/// Each write is one line.
impl Write for &Backlog {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        if state.bytes + line.len() > self.bytes_max {
            state.dropped += 1;
        } else if !state.is_finished {
            state.push(line.to_vec());
            self.changed.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    fn overfill(mut backlog: &Backlog) {
        for line in ["one\n", "two\n", "three\n", "four\n"] {
            backlog.write_all(line.as_bytes()).unwrap();
        }
    }

    fn read(backlog: &'static Backlog, count: usize) -> Vec<String> {
        let (reader, writer) = io::pipe().unwrap();
        std::thread::spawn(|| backlog.copy_to(writer));
        let lines = BufReader::new(reader).lines().take(count);
        lines.map(Result::unwrap).collect()
    }

    #[test]
    fn lines_that_find_no_room_are_counted_once_the_reader_is_back() {
        static BACKLOG: Backlog = Backlog::new(8);
        overfill(&BACKLOG);
        assert_eq!(BACKLOG.take_dropped(), None);
        assert_eq!(read(&BACKLOG, 2), ["one", "two"]);
        assert_eq!(BACKLOG.take_dropped(), Some(2));
        assert_eq!(BACKLOG.take_dropped(), None);
    }

    #[test]
    fn the_last_words_go_ahead_of_a_full_backlog() {
        static BACKLOG: Backlog = Backlog::new(8);
        overfill(&BACKLOG);
        BACKLOG.finish("error: why\n".into(), Duration::ZERO);
        let lines = read(&BACKLOG, 2);
        assert!(lines[0].starts_with("dropped 4 line(s)"));
        assert_eq!(lines[1], "error: why");
    }
}
