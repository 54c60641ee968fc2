//! How a command in a node's container finds the cluster without being told.
//!
//! The image names a file in `HIGHWATER_ADDRESS_FILE`. The node writes it, and commands take their
//! defaults from it. So it does not matter where the node's settings came from.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use highwater_protocol::{Endpoint, NodeId};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

const VARIABLE: &str = "HIGHWATER_ADDRESS_FILE";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    pub node: NodeId,
    /// One of the node's own listeners.
    pub listener: Endpoint,
    /// As `--bootstrap-server` takes them. Empty on a controller that knows no broker.
    pub brokers: String,
}

pub fn path() -> Option<PathBuf> {
    let named = std::env::var_os(VARIABLE).filter(|it| !it.is_empty());
    named.map(PathBuf::from)
}

/// `None` unless a node has written the file.
pub fn read() -> Option<&'static Addresses> {
    static READ: LazyLock<Option<Addresses>> =
        LazyLock::new(|| serde_json::from_slice(&fs::read(path()?).ok()?).ok());
    READ.as_ref()
}

/// Replaces the file in one step. It holds no secret, so every user may read it.
pub fn write(path: &Path, addresses: &Addresses) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(&serde_json::to_vec(addresses)?)?;
    let readable = Permissions::from_mode(0o644);
    file.as_file().set_permissions(readable)?;
    file.persist(path)?;
    Ok(())
}
