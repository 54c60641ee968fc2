//! What can go wrong on disk, by what the broker has to do about it.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    /// Nothing was lost, and the operation may be tried again.
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    /// What the disk holds is no longer known. Only a restart, with recovery, is safe.
    #[error("cannot sync {path:?}: {cause}")]
    Sync { path: PathBuf, cause: io::Error },
    #[error("{path:?} is damaged at byte {position}: {cause}")]
    Damaged {
        path: PathBuf,
        position: u64,
        cause: String,
    },
    #[error("cannot use {path:?}: {cause}")]
    Unusable { path: PathBuf, cause: String },
}

impl StorageError {
    pub(crate) fn unusable(path: &Path, cause: impl ToString) -> Self {
        let (path, cause) = (path.to_owned(), cause.to_string());
        Self::Unusable { path, cause }
    }

    /// Whether bytes that should be there are wrong, missing or unreadable.
    pub(crate) fn is_damage(&self) -> bool {
        match self {
            Self::Damaged { .. } => true,
            Self::Io { action, cause, .. } => {
                *action == "read" || cause.kind() == io::ErrorKind::NotFound
            }
            Self::Sync { .. } | Self::Unusable { .. } => false,
        }
    }

    pub(crate) fn concerns(&self, file: &Path) -> bool {
        let (Self::Io { path, .. }
        | Self::Sync { path, .. }
        | Self::Damaged { path, .. }
        | Self::Unusable { path, .. }) = self;
        path == file
    }

    pub fn is_failed_sync(&self) -> bool {
        matches!(self, Self::Sync { .. })
    }
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T, StorageError>;
    fn synced(self, path: &Path) -> Result<T, StorageError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError::Io {
            action,
            path: path.to_owned(),
            cause,
        })
    }

    fn synced(self, path: &Path) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError::Sync {
            path: path.to_owned(),
            cause,
        })
    }
}
