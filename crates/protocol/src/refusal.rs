//! A Kafka error code together with the sentence that explains it.

use serde::{Deserialize, Serialize};

use crate::{ErrorCode, StrBytes, text};

/// Why a request, or one item of it, was refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    code: i16,
    message: String,
}

impl Refusal {
    /// Messages quote their input, and older response versions cannot hold long strings.
    const MESSAGE_BYTES_MAX: usize = 1024;

    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        let mut message = message.into();
        message.truncate(message.floor_char_boundary(Self::MESSAGE_BYTES_MAX));
        let code = code.code();
        Self { code, message }
    }

    pub fn is(&self, code: ErrorCode) -> bool {
        self.code == code.code()
    }

    pub fn error_code(&self) -> ErrorCode {
        ErrorCode::try_from_code(self.code).unwrap_or(ErrorCode::UnknownServerError)
    }

    /// The value of a response's `error_code` field.
    pub fn code(&self) -> i16 {
        self.code
    }

    /// The value of a response's `error_message` field.
    pub fn message(&self) -> Option<StrBytes> {
        Some(text(&self.message))
    }
}
