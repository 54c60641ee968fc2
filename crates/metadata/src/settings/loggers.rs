//! The parts of a node's log, under the names of Kafka's loggers, and the level of each.
//!
//! As in Kafka, a level belongs to one process and is forgotten when that ends.

use std::collections::BTreeMap;

use highwater_protocol::{ErrorCode, Refusal};

use super::catalogue::{Kind, Setting};
use super::describe::{Described, described};
use super::lookup::suggestion;

pub const ROOT: &str = "root";

const SOURCE_LOGGER: i8 = 6;
const LEVEL: Setting = Setting::new("level", Kind::Text, "The logger's level.");

/// Each logger, and the modules whose lines it has. A module belongs to its longest prefix.
pub(super) const LOGGERS: &[(&str, &[&str])] = &[
    (ROOT, &["highwater"]),
    ("kafka", &[]),
    (
        "kafka.authorizer.logger",
        &[
            "highwater_broker::security",
            "highwater_controller::api::access",
        ],
    ),
    ("kafka.controller", &["highwater_broker::controller_client"]),
    (
        "kafka.coordinator",
        &["highwater_broker::coordinator", "highwater_groups"],
    ),
    (
        "kafka.coordinator.transaction",
        &["highwater_broker::coordinator::transactions"],
    ),
    (
        "kafka.log",
        &["highwater_storage", "highwater_broker::log_tasks"],
    ),
    (
        "kafka.log.LogCleaner",
        &["highwater_broker::log_tasks::cleaner"],
    ),
    ("kafka.network", &["highwater_rpc"]),
    ("kafka.request.logger", &["highwater_broker::requests"]),
    ("kafka.server", &["highwater_broker"]),
    (
        "kafka.server.ReplicaFetcherThread",
        &["highwater_broker::replication"],
    ),
    ("org.apache.kafka", &[]),
    ("org.apache.kafka.controller", &["highwater_controller"]),
    ("org.apache.kafka.raft", &["highwater_controller::quorum"]),
    (
        "state.change.logger",
        &[
            "highwater_broker::metadata_publisher",
            "highwater_broker::partition",
        ],
    ),
];

/// Log4j's levels.
const LEVELS: [&str; 7] = ["OFF", "FATAL", "ERROR", "WARN", "INFO", "DEBUG", "TRACE"];

/// The levels that are set. A logger without one has its parent's, and the root has INFO.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogLevels(BTreeMap<&'static str, &'static str>);

/// The log of a running process.
pub trait Loggers: Send + Sync {
    fn levels(&self) -> LogLevels;

    /// Makes all of the edits or none. Each is as for [`LogLevels::set`].
    fn change(&self, edits: &[(&str, Option<&str>)]) -> Result<(), Refusal>;
}

impl LogLevels {
    /// Without a level, the logger goes back to its parent's.
    pub fn set(&mut self, logger: &str, level: Option<&str>) -> Result<(), Refusal> {
        let invalid = |message| Refusal::new(ErrorCode::InvalidConfig, message);
        let Some(&(logger, _)) = LOGGERS.iter().find(|(name, _)| *name == logger) else {
            let hint = suggestion(logger, names());
            return Err(invalid(format!("Logger {logger} does not exist{hint}")));
        };
        let Some(level) = level else {
            if logger == ROOT {
                let message = "The root logger's level can be changed but not removed.";
                return Err(Refusal::new(ErrorCode::InvalidRequest, message));
            }
            self.0.remove(logger);
            return Ok(());
        };
        let known = LEVELS
            .iter()
            .find(|it| it.eq_ignore_ascii_case(level.trim()));
        let expected = || {
            invalid(format!(
                "The level of {logger} must be one of {}.",
                LEVELS.join(", ")
            ))
        };
        self.0.insert(logger, *known.ok_or_else(expected)?);
        Ok(())
    }

    /// Each module's prefix, with the level in force there.
    pub fn by_module(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        LOGGERS.iter().flat_map(move |&(logger, modules)| {
            let level = self.of(logger);
            modules.iter().map(move |&module| (module, level))
        })
    }

    pub fn describe(&self) -> Vec<Described> {
        let describe = |logger: &'static str| {
            let level = (logger, self.of(logger).to_owned(), SOURCE_LOGGER);
            Described {
                read_only: false,
                synonyms: Vec::new(),
                ..described(&LEVEL, logger, [level])
            }
        };
        names().map(describe).collect()
    }

    fn of(&self, logger: &str) -> &'static str {
        let parents = std::iter::successors(Some(logger), |it| Some(it.rsplit_once('.')?.0));
        let level = parents.chain([ROOT]).find_map(|name| self.0.get(name));
        level.copied().unwrap_or("INFO")
    }
}

/// The logger that has a module's lines.
pub fn logger_of(module: &str) -> &'static str {
    let all = LOGGERS
        .iter()
        .flat_map(|&(logger, modules)| modules.iter().map(move |it| (logger, *it)));
    let owners = all.filter(|(_, prefix)| module.starts_with(prefix));
    let closest = owners.max_by_key(|(_, prefix)| prefix.len());
    closest.map_or(ROOT, |(logger, _)| logger)
}

fn names<'a>() -> impl Iterator<Item = &'a str> {
    LOGGERS.iter().map(|&(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_logger_has_its_parents_level_until_it_gets_its_own() {
        let mut levels = LogLevels::default();
        levels.set(ROOT, Some("warn")).unwrap();
        levels.set("kafka.log", Some("DEBUG")).unwrap();
        assert_eq!(levels.of("kafka.log.LogCleaner"), "DEBUG");
        assert_eq!(levels.of("kafka.network"), "WARN");

        levels.set("kafka.log", None).unwrap();
        assert_eq!(levels.of("kafka.log.LogCleaner"), "WARN");
        assert!(levels.set(ROOT, None).is_err() && levels.set(ROOT, Some("LOUD")).is_err());
        assert_eq!(
            logger_of("highwater_broker::log_tasks::cleaner"),
            "kafka.log.LogCleaner"
        );
        assert_eq!(logger_of("highwater::server"), ROOT);
    }
}
