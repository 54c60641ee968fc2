//! An error code in a broker's answer.

use std::fmt;

use highwater_protocol::{ErrorCode, StrBytes};

/// Prints as Kafka's name for the error, and then the broker's own words.
#[derive(Clone, Debug)]
pub struct Rejection {
    pub code: ErrorCode,
    message: Option<String>,
}

impl Rejection {
    pub fn check(code: i16, message: Option<&StrBytes>) -> Result<(), Self> {
        let message = message.filter(|message| !message.is_empty());
        match ErrorCode::try_from_code(code) {
            Some(code) => Err(Self {
                code,
                message: message.map(ToString::to_string),
            }),
            None => Ok(()),
        }
    }
}

impl From<ErrorCode> for Rejection {
    fn from(code: ErrorCode) -> Self {
        let message = None;
        Self { code, message }
    }
}

/// As Kafka spells it, such as `NOT_ENOUGH_REPLICAS`.
pub fn error_name(code: ErrorCode) -> String {
    let mut name = String::new();
    for letter in code.to_string().chars() {
        if letter.is_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&error_name(self.code))?;
        if let Some(message) = &self.message {
            write!(formatter, ": {message}")?;
        }
        match self.code {
            ErrorCode::TopicAuthorizationFailed
            | ErrorCode::GroupAuthorizationFailed
            | ErrorCode::ClusterAuthorizationFailed => {
                formatter.write_str(" (the broker's log names the missing right)")
            }
            _ => Ok(()),
        }
    }
}

impl std::error::Error for Rejection {}
