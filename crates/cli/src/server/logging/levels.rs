//! Which lines are written: as the environment says at the start, and then as an admin asks.

use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use highwater_metadata::settings::loggers::{LogLevels, Loggers, ROOT};
use highwater_protocol::Refusal;
use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::{Registry, reload};

const OWN_LEVEL: &str = "HIGHWATER_LOG";
const KAFKAS_LEVEL: &str = "KAFKA_LOG4J_ROOT_LOGLEVEL";
const KAFKAS_LOGGERS: &str = "KAFKA_LOG4J_LOGGERS";

static FILTER: OnceLock<Filter> = OnceLock::new();

struct Filter {
    levels: Mutex<LogLevels>,
    handle: reload::Handle<Targets, Registry>,
}

/// The levels of this process, once its log has started.
pub fn loggers() -> Option<&'static dyn Loggers> {
    Some(FILTER.get()?)
}

/// The filter, and a warning for each part of Kafka's variables that could not be followed.
pub(super) fn from_environment() -> Result<(reload::Layer<Targets, Registry>, Vec<String>)> {
    let variable = |name| std::env::var(name).ok().filter(|it| !it.trim().is_empty());
    let (mut levels, mut warnings) = (LogLevels::default(), Vec::new());

    let root = variable(KAFKAS_LEVEL).map(|level| (KAFKAS_LEVEL, format!("{ROOT}={level}")));
    let others = variable(KAFKAS_LOGGERS).unwrap_or_default();
    let others = others.split(',').filter(|pair| !pair.trim().is_empty());
    for (name, pair) in root
        .into_iter()
        .chain(others.map(|it| (KAFKAS_LOGGERS, it.to_owned())))
    {
        let (logger, level) = pair.split_once('=').unwrap_or((&pair, ""));
        if let Err(cause) = levels.set(logger.trim(), Some(level)) {
            warnings.push(format!("{name}: {pair:?} is ignored: {cause}"));
        }
    }
    if let Some(level) = variable(OWN_LEVEL) {
        let wrong =
            || anyhow!("{OWN_LEVEL} must be off, error, warn, info, debug or trace, not {level:?}");
        let level: LevelFilter = level.parse().map_err(|_| wrong())?;
        levels
            .set(ROOT, Some(&level.to_string()))
            .map_err(|_| wrong())?;
    }

    let (layer, handle) = reload::Layer::new(targets(&levels));
    let levels = Mutex::new(levels);
    let _ = FILTER.set(Filter { levels, handle });
    Ok((layer, warnings))
}

/// Naming only our own crates leaves openraft's events off.
fn targets(levels: &LogLevels) -> Targets {
    // Log4j's FATAL is the one level that does not parse. Only a node's last line is that.
    let filter = |level: &str| level.parse().unwrap_or(LevelFilter::OFF);
    let modules = levels.by_module();
    Targets::new().with_targets(modules.map(|(module, level)| (module, filter(level))))
}

impl Loggers for Filter {
    fn levels(&self) -> LogLevels {
        self.levels.lock().clone()
    }

    fn change(&self, edits: &[(&str, Option<&str>)]) -> Result<(), Refusal> {
        let mut current = self.levels.lock();
        let mut levels = current.clone();
        (edits.iter()).try_for_each(|&(logger, level)| levels.set(logger, level))?;
        // It fails only once the log is gone.
        let _ = self.handle.reload(targets(&levels));
        *current = levels;
        Ok(())
    }
}
