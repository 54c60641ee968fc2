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
    let arguments = std::env::args_os().skip(1);
    let error = match std::env::current_exe() {
        Ok(program) => Command::new(program).args(arguments).exec(),
        Err(error) => error,
    };
    terminal::error(format_args!(
        "cannot restart ({error}); start the node again"
    ));
}
