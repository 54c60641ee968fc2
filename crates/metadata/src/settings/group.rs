//! The settings that one consumer group can have in place of its coordinator's.

use std::time::Duration;

use highwater_protocol::{ErrorCode, Refusal};

use super::catalogue::{Key, Kind, Setting};
use super::describe::{Described, SOURCE_BROKER, described, inherited, synonym};
use super::lookup::suggestion;
use super::{Settings, Value, keys, live};
use crate::{Configs, Image};

/// How the text of each event about them starts, so that it can be hidden from some readers.
pub const EVENT: &str = "the group settings of ";

const SOURCE_GROUP: i8 = 8;

/// A group's setting, the broker's that it overrides, and the broker's bounds on it.
pub(super) struct Override {
    pub name: &'static str,
    pub of_broker: Key<Duration>,
    pub bounds: [Key<Duration>; 2],
}

pub(super) static OVERRIDES: [Override; 3] = [
    Override {
        name: "consumer.session.timeout.ms",
        of_broker: keys::CONSUMER_SESSION_TIMEOUT,
        bounds: [keys::CONSUMER_SESSION_MIN, keys::CONSUMER_SESSION_MAX],
    },
    Override {
        name: "consumer.heartbeat.interval.ms",
        of_broker: keys::CONSUMER_HEARTBEAT_INTERVAL,
        bounds: [keys::CONSUMER_HEARTBEAT_MIN, keys::CONSUMER_HEARTBEAT_MAX],
    },
    Override {
        name: "consumer.assignment.interval.ms",
        of_broker: keys::CONSUMER_ASSIGNMENT_INTERVAL,
        bounds: [keys::CONSUMER_ASSIGNMENT_MIN, keys::CONSUMER_ASSIGNMENT_MAX],
    },
];

const OFFLOAD: Setting = Setting::new(
    "consumer.assignor.offload.enable",
    Kind::Boolean,
    "Has no effect on Highwater.",
);

/// The times that a group has of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupTimes {
    pub session_timeout: Option<Duration>,
    pub heartbeat_interval: Option<Duration>,
    pub assignment_interval: Option<Duration>,
}

impl GroupTimes {
    pub fn of(group: &Configs) -> Self {
        let [session_timeout, heartbeat_interval, assignment_interval] =
            OVERRIDES.each_ref().map(|it| it.find(group));
        Self {
            session_timeout,
            heartbeat_interval,
            assignment_interval,
        }
    }
}

impl Override {
    fn find(&self, group: &Configs) -> Option<Duration> {
        Duration::read(group.get(self.name)?)
    }
}

/// Returns the value to store.
pub fn check_setting(name: &str, value: &str) -> Result<String, Refusal> {
    let found = OVERRIDES.iter().find(|it| it.name == name);
    let found = found.map(|it| it.of_broker.setting());
    if let Some(setting) = found.or((name == OFFLOAD.name).then_some(OFFLOAD)) {
        return live::check(
            &setting,
            name,
            setting.kind,
            value,
            ErrorCode::InvalidConfig,
        );
    }
    Err(invalid(match name.split_once('.') {
        Some(("share" | "errors", _)) => {
            format!("{name} is for share groups, which Highwater does not have.")
        }
        Some(("streams", _)) => {
            format!("{name} is for streams groups, which Highwater does not have.")
        }
        _ => {
            let hint = suggestion(name, OVERRIDES.iter().map(|it| it.name));
            format!("Unknown group config name: {name}{hint}")
        }
    }))
}

/// Checks all of a group's settings against the bounds in a broker's file, and against each other.
pub fn check_bounds(group: &Configs, broker: &Settings) -> Result<(), Refusal> {
    for setting in &OVERRIDES {
        let [least, most] = setting.bounds.each_ref().map(|key| broker.get(key));
        if setting
            .find(group)
            .is_some_and(|it| it < least || it > most)
        {
            let [lower, upper] = setting.bounds.each_ref().map(Key::name);
            let (name, least, most) = (setting.name, least.as_millis(), most.as_millis());
            return Err(invalid(format!(
                "{name} must be from {least} ({lower}) to {most} ({upper})."
            )));
        }
    }
    let [session, heartbeat, _] = &OVERRIDES;
    let in_force = |it: &Override| it.find(group).unwrap_or_else(|| broker.get(&it.of_broker));
    let has_either = session.find(group).or(heartbeat.find(group)).is_some();
    if has_either && in_force(session) <= in_force(heartbeat) {
        return Err(invalid(format!(
            "{} must be greater than {}.",
            session.name, heartbeat.name
        )));
    }
    Ok(())
}

/// Every setting of a group, which need not exist.
pub fn describe(id: &str, image: &Image, broker: &Settings) -> Vec<Described> {
    let group = image.group_configs(id);
    let describe = |it: &Override| {
        let setting = it.of_broker.setting();
        let live = synonym(
            setting.name,
            image.broker_configs(broker.node_id),
            SOURCE_BROKER,
        );
        let places = synonym(it.name, group, SOURCE_GROUP)
            .into_iter()
            .chain(live);
        let places = places.chain(inherited(&setting, image.configs(), &broker.explicit));
        described(&setting, it.name, places)
    };
    let offload = synonym(OFFLOAD.name, group, SOURCE_GROUP);
    let offload = offload.map(|set| described(&OFFLOAD, OFFLOAD.name, [set]));
    let mut all = Vec::from_iter(OVERRIDES.iter().map(describe).chain(offload));
    all.iter_mut().for_each(|it| it.read_only = false);
    all
}

fn invalid(message: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidConfig, message)
}
