//! Writes for people. Unlike `println!`, none of it panics when the reader has gone.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
pub use highwater_metadata::history::count;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use serde::Serialize;

pub use crate::untrusted::plain;
use crate::untrusted::{escape, name};

/// Starts the line that a failing command ends with.
pub const ERROR_PREFIX: &str = "error: ";

/// Prints a command's result.
pub fn print(text: impl Display) -> Result<()> {
    forgive_closed_pipe(writeln!(io::stdout(), "{text}"))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(escape(&serde_json::to_string(value)?))
}

/// Asks a question, and returns whether the answer is `yes`.
pub fn confirm(question: &str) -> Result<bool> {
    print(format_args!("{question} Type yes to go on."))?;
    let mut answer = String::new();
    let read = io::stdin().read_line(&mut answer);
    read.context("cannot read the answer")?;
    Ok(answer.trim() == "yes")
}

/// The option of a command that moves or destroys data.
#[derive(Clone, Copy, clap::Args)]
pub struct Consent {
    /// Do not ask for confirmation
    #[arg(long)]
    pub yes: bool,
}

impl Consent {
    /// Fails with `otherwise`, such as "nothing was moved", unless the operator agrees.
    pub fn ask(self, is_json: bool, question: &str, otherwise: &str) -> Result<()> {
        if !self.yes {
            ensure!(!is_json, "{otherwise}: --json needs --yes");
            ensure!(confirm(question)?, "{otherwise}");
        }
        Ok(())
    }
}

/// Shows long work on standard error: as a bar on a terminal, and elsewhere as a line now and then.
#[derive(Default)]
pub struct ProgressBar {
    shown: Option<(Instant, String)>,
}

impl ProgressBar {
    const WIDTH: u64 = 20;
    const LINE_INTERVAL: Duration = Duration::from_secs(5);

    pub fn show(&mut self, done: u64, total: u64, note: impl Display) {
        let share = u128::from(done.min(total)) * 100 / u128::from(total.max(1));
        let text = format!("{share:3}% {}", plain(&note.to_string()));
        let is_due =
            |(at, last): &(Instant, String)| *last != text && at.elapsed() >= Self::LINE_INTERVAL;
        let line = if io::stderr().is_terminal() {
            let filled = "#".repeat((share as u64 * Self::WIDTH / 100) as usize);
            // The line is cut at the terminal's edge, so that the next one replaces all of it.
            let width = Self::WIDTH as usize;
            format!("\r\x1b[K\x1b[?7l[{filled:width$}] {text}\x1b[?7h")
        } else if self.shown.as_ref().is_none_or(is_due) {
            format!("{text}\n")
        } else {
            return;
        };
        let _ = io::stderr().write_all(line.as_bytes());
        self.shown = Some((Instant::now(), text));
    }

    /// Makes way for other output. Dropping the bar does so too.
    pub fn clear(&mut self) {
        if io::stderr().is_terminal() && self.shown.take().is_some() {
            let _ = io::stderr().write_all(b"\r\x1b[K");
        }
    }
}

impl Drop for ProgressBar {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Such as "512 B" or "1.5 GiB".
pub fn spell_bytes(bytes: u64) -> String {
    const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.max(1).ilog(1024) {
        0 => format!("{bytes} B"),
        power => {
            let scaled = bytes as f64 / 1024_u64.pow(power) as f64;
            format!("{scaled:.1} {}", UNITS[power as usize - 1])
        }
    }
}

/// Ends a command with exit code 1 after it has printed why.
#[derive(Debug)]
pub struct AnsweredNo;

impl Display for AnsweredNo {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("the answer is no")
    }
}

/// Prints progress, whose loss must not stop the work.
pub fn say(text: impl Display) {
    let _ = print(text);
}

pub fn warn(message: impl Display) {
    complain("warning: ", &message);
}

pub fn error(message: impl Display) {
    complain(ERROR_PREFIX, &message);
}

/// A reader such as `head` leaves when it has seen enough, which is no failure.
pub fn forgive_closed_pipe(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

fn complain(prefix: &str, message: &dyn Display) {
    let message = plain(&message.to_string());
    let _ = io::stderr().write_all(format!("{prefix}{message}\n").as_bytes());
}

/// One long cell would pad every row, so such a cell is shortened.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table
        .add_rows(rows.into_iter().map(|row| row.map(|cell| name(&cell))))
        .trim_fmt()
}

/// A table's cell for a value that may be unknown.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

/// By the terminal's own codes.
#[derive(Clone, Copy)]
pub enum Tone {
    Strong = 1,
    Bad = 31,
    Good = 32,
    Doubtful = 33,
}

pub fn takes_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Colours text for standard output, if that takes colour.
pub fn paint(tone: Tone, text: impl Display) -> String {
    if takes_colour(&io::stdout()) {
        format!("\x1b[1;{}m{text}\x1b[0m", tone as u8)
    } else {
        text.to_string()
    }
}

/// Text as one word of a shell command.
pub fn shell_word(text: &str) -> String {
    if text
        .chars()
        .all(|letter| letter.is_alphanumeric() || "/._-:,".contains(letter))
    {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// Resolves when standard output is a pipe that nobody reads any more, so that
/// `consume | head` ends even if no further record arrives.
pub async fn reader_gone() {
    // With no event asked for, only an error or a hang-up ends the wait.
    let watch =
        || retry_on_intr(|| poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], None));
    if !matches!(tokio::task::spawn_blocking(watch).await, Ok(Ok(_))) {
        std::future::pending().await
    }
}
