//! The sizes of Kafka's thread pools and buffers, which its operators change while it runs.
//!
//! No promise depends on them. They are stored and described, so that a script or an operator
//! that sets them keeps working.

use super::catalogue::{Kind, Setting};

const fn idle(name: &'static str, kind: Kind) -> Setting {
    Setting::new(name, kind, "Has no effect on Highwater.").per_broker_from_level_1()
}

pub(super) static SETTINGS: &[Setting] = &[
    idle("background.threads", Kind::Int(1)),
    idle("group.consumer.assignor.offload.enable", Kind::Boolean),
    idle("group.coordinator.cached.buffer.max.bytes", Kind::Int(1)),
    idle("log.cleaner.io.buffer.load.factor", Kind::Ratio),
    idle("log.cleaner.io.buffer.size", Kind::Int(0)),
    idle("log.cleaner.threads", Kind::Int(0)),
    idle("num.io.threads", Kind::Int(1)),
    idle("num.network.threads", Kind::Int(1)),
    idle("num.recovery.threads.per.data.dir", Kind::Int(1)),
    idle("num.replica.fetchers", Kind::Int(1)),
];

pub(super) fn named(name: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name == name)
}
