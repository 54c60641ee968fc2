//! The catalogue: every setting that Highwater reads, as a typed key, in one file per area.

use super::catalogue::{Key, Setting};

/// Declares an area's keys, and lists them in its `SETTINGS`.
macro_rules! declare {
    ($(
        $key:ident: $type:ty = $name:literal, $kind:expr, $description:literal
        $(.$option:ident($($argument:expr),*))*;
    )*) => {
        $(
            #[doc = $description]
            pub const $key: Key<$type> =
                Key::new(Setting::new($name, $kind, $description)$(.$option($($argument),*))*);
        )*
        pub(super) static SETTINGS: &[Setting] = &[$($key.setting()),*];
    };
}

mod balancing;
mod groups;
mod identity;
mod limits;
mod replication;
mod security;
mod topics;
mod transactions;
mod upkeep;

pub use balancing::*;
pub use groups::*;
pub use identity::*;
pub use limits::*;
pub use replication::*;
pub use security::*;
pub use topics::*;
pub use transactions::*;
pub use upkeep::*;

/// What the areas write their keys with.
mod prelude {
    pub(super) use std::time::Duration;

    pub(super) use crate::settings::ThrottledReplicas;
    pub(super) use crate::settings::catalogue::Kind::*;
    pub(super) use crate::settings::catalogue::Shortfall::{self, *};
    pub(super) use crate::settings::catalogue::{Key, Setting};

    pub(super) const INT_MAX: &str = "2147483647";
    pub(super) const LONG_MAX: &str = "9223372036854775807";
    pub(super) const WEEK_MS: &str = "604800000";
}

/// Every setting, in the order of the reference page.
pub(super) fn catalogue() -> impl Iterator<Item = &'static Setting> {
    let areas = [
        identity::SETTINGS,
        security::SETTINGS,
        replication::SETTINGS,
        balancing::SETTINGS,
        upkeep::SETTINGS,
        limits::SETTINGS,
        transactions::SETTINGS,
        groups::SETTINGS,
        topics::SETTINGS,
    ];
    areas.into_iter().flatten()
}

const MINUTE_MS: i64 = 60_000;

/// The times that a file may give in a coarser unit: the key, that unit in milliseconds,
/// and the key that it stands in for. The finest that is set wins.
pub(super) const COARSE_TIMES: [(Key<i64>, i64, Key<i64>); 5] = [
    (RETENTION_MINUTES, MINUTE_MS, RETENTION_MS),
    (RETENTION_HOURS, 60 * MINUTE_MS, RETENTION_MS),
    (SEGMENT_HOURS, 60 * MINUTE_MS, SEGMENT_MS),
    (SEGMENT_JITTER_HOURS, 60 * MINUTE_MS, SEGMENT_JITTER_MS),
    (FLUSH_SCHEDULER_MS, 1, FLUSH_MS),
];
