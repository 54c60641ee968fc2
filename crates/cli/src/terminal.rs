//! Writes for people. Unlike `println!`, none of it panics when the reader has gone.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};

/// Starts the line that a failing command ends with.
pub const ERROR_PREFIX: &str = "error: ";

/// Prints a command's result.
pub fn print(text: impl Display) -> Result<()> {
    forgive_closed_pipe(writeln!(io::stdout(), "{text}"))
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

/// Messages quote users and brokers, whose text must not break the line or drive the terminal.
fn complain(prefix: &str, message: &dyn Display) {
    let message = message.to_string().replace(char::is_control, " ");
    let _ = io::stderr().write_all(format!("{prefix}{message}\n").as_bytes());
}

/// Such as "1 broker" or "3 brokers".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
