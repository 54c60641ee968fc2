//! The types that settings are read as.

use std::time::Duration;

/// A type that a setting is read as.
pub trait Value: Default {
    /// Reads a normalised value. `None` leaves the setting at its default.
    fn read(text: &str) -> Option<Self>;
}

macro_rules! parsed_values {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn read(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }
    )*};
}

parsed_values!(bool, i16, i32, i64, u64, usize, f64, String);

impl Value for Duration {
    /// Reads milliseconds. Kafka's -1 means never, which is held to a span that can be
    /// added to an instant without overflow.
    fn read(text: &str) -> Option<Self> {
        const NEVER: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

        let millis: i64 = text.parse().ok()?;
        Some(
            u64::try_from(millis)
                .map_or(NEVER, Self::from_millis)
                .min(NEVER),
        )
    }
}

impl Value for Vec<String> {
    fn read(text: &str) -> Option<Self> {
        Some(items(text).map(str::to_owned).collect())
    }
}

pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}
