//! Starts the node again in the same process, when it has to move to a recovered quorum.
//!
//! Nothing that it has learned from the old quorum may outlive that, and no operator or
//! supervisor has to bring it back.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Error, anyhow};
use tracing::warn;

use super::logging;
use crate::terminal;

#[derive(Debug)]
struct Restart(String);

impl std::fmt::Display for Restart {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

pub fn if_called_for(is_called_for: bool, cause: Error) -> Error {
    match is_called_for {
        true => anyhow!(Restart(cause.to_string())),
        false => cause,
    }
}

pub fn is_called_for(error: &Error) -> bool {
    error.is::<Restart>()
}

/// Returns only if it fails.
pub fn now(cause: &Error) {
    warn!("restarting: {cause}");
    logging::finish();
    // A program that has been replaced on disk, as by an upgrade, is left only under /proc. That
    // comes second, since it renames the process to `exe`.
    let on_disk = std::env::current_exe().ok().filter(|path| path.exists());
    let mut command = Command::new(on_disk.unwrap_or_else(|| "/proc/self/exe".into()));
    let mut arguments = std::env::args_os();
    let name = arguments.next().unwrap_or_default();
    let error = command.arg0(name).args(arguments).exec();
    terminal::error(format_args!(
        "cannot restart ({error}); start the node again"
    ));
}
