//! Checks what the user wrote against the catalogue, and says where each fault is.

use std::collections::BTreeMap;
use std::io;

use highwater_security::sasl::Files;

use super::catalogue::{Kind, Scope, Setting, Shortfall};
use super::error::{SettingsError, placed};
use super::foreign::{self, Verdict};
use super::live::check_connection_limits;
use super::lookup::suggestion;
use super::prefixes;
use super::source::{Entry, read_file, read_jaas_option};
use super::{Settings, authorizer, images, keys, providers, standalone};
use crate::Configs;

/// Everything that a node's settings come from.
#[derive(Clone, Copy, Debug)]
pub struct Sources<'a> {
    /// The file's name, for messages, and its contents.
    pub file: Option<(&'a str, &'a [u8])>,
    /// `KAFKA_*` variables override the file.
    pub environment: &'a [(String, String)],
    /// Advertised for a listener on all interfaces.
    pub host_name: &'a str,
}

/// Settings, and what the user should be told about them.
#[derive(Clone, Debug)]
pub struct Loaded {
    pub settings: Settings,
    pub notices: Vec<String>,
    pub warnings: Vec<String>,
}

impl Settings {
    /// Reads a node's settings. With no file, no roles and no sign of other nodes, it is a cluster
    /// by itself.
    pub fn load(sources: Sources<'_>) -> Result<Loaded, SettingsError> {
        Self::load_with_files(sources, &|_, _| Err(io::ErrorKind::Unsupported.into()))
    }

    /// As [`Self::load`], with `files` to read what `config.providers` and the Docker images'
    /// variables refer to.
    pub fn load_with_files(
        sources: Sources<'_>,
        files: Files<'_>,
    ) -> Result<Loaded, SettingsError> {
        let environment = sources.environment;
        let mut variables = images::read_environment(environment);
        let mounted = match sources.file {
            Some(_) => None,
            None => images::find_settings_file(environment, files)?,
        };
        let found = (mounted.as_ref()).map(|(name, bytes)| (name.as_str(), bytes.as_slice()));
        let file = sources.file.or(found);
        let has_roles = (variables.iter()).any(|entry| entry.name == keys::ROLES.name());
        let is_standalone = file.is_none() && !has_roles;

        let mut entries = match file {
            Some((name, bytes)) => read_file(name, bytes)?,
            None if is_standalone => {
                standalone::defaults(images::is_in_own_image(environment), &variables)
            }
            None => Vec::new(),
        };
        if found.is_some() {
            images::yield_to_file(&entries, &mut variables, files);
        }
        entries.extend(variables);
        let entries = providers::resolve(entries, environment, files)?;
        let (entries, warnings) = images::complete(entries, file.is_some(), environment, files)?;
        if is_standalone {
            standalone::check(&entries)?;
        }

        let file = file.map(|(name, _)| name);
        let mut loaded = check(entries, file, sources.host_name, is_standalone)?;
        loaded.warnings.extend(warnings);
        (loaded.notices).extend(found.map(|(name, _)| format!("using the settings in {name}")));
        if is_standalone {
            let directory = loaded.settings.metadata_dir.display();
            loaded.notices.push(format!(
                "no settings file: running as a cluster of one node, with replication factors \
                 and min.insync.replicas lowered to 1 and data in {directory}"
            ));
        }
        Ok(loaded)
    }

    /// Checks `configs` as if they were a file on a machine named `localhost`.
    pub fn from_configs(configs: Configs) -> Result<Self, SettingsError> {
        let entries = configs.iter().map(|(name, value)| unplaced(name, value));
        Ok(check(entries.collect(), None, "localhost", false)?.settings)
    }
}

/// Reads a client's properties, with its `config.providers` and the JAAS file of `KAFKA_OPTS`.
pub fn read_client_file(
    name: &str,
    bytes: &[u8],
    environment: &[(String, String)],
    files: Files<'_>,
) -> Result<Configs, SettingsError> {
    let mut entries = read_file(name, bytes)?;
    entries.extend(read_jaas_option(environment));
    let entries = providers::resolve(entries, environment, files)?.into_iter();
    Ok(entries.map(|entry| (entry.name, entry.value)).collect())
}

fn unplaced(name: &str, value: &str) -> Entry {
    Entry::new(name.to_owned(), value, None)
}

fn check(
    mut entries: Vec<Entry>,
    file: Option<&str>,
    host_name: &str,
    is_standalone: bool,
) -> Result<Loaded, SettingsError> {
    for entry in &mut entries {
        prefixes::lower_case(&mut entry.name);
    }
    // As in Java, the last of several entries wins.
    let last: BTreeMap<_, _> = entries
        .iter()
        .map(|entry| (entry.name.as_str(), entry))
        .collect();
    let mut review = Review::default();
    for entry in &entries {
        if std::ptr::eq(entry, last[entry.name.as_str()]) {
            review
                .take(entry)
                .map_err(|cause| SettingsError::new(entry.place.clone(), &cause))?;
        }
    }

    let Review {
        explicit,
        without_effect,
        mut warnings,
        misspelt,
    } = review;
    let settings = Settings::build(explicit, host_name, is_standalone).map_err(|fault| {
        let entry = last.get(fault.setting);
        let place = entry
            .and_then(|entry| entry.place.clone())
            .or(file.map(str::to_owned));
        // Warnings are lost with the error, and a typing mistake may be its real cause.
        let hint = misspelt
            .iter()
            .find(|(_, hint)| entry.is_none() && hint.contains(fault.setting));
        let hint = hint.map(|(name, _)| format!(" (is {name} a misspelling of it?)"));
        SettingsError::new(place, &(fault.cause + &hint.unwrap_or_default()))
    })?;

    warnings.extend(authorizer::warning(&settings.explicit));
    let locks_all_out = check_connection_limits(&[&settings.explicit]).err();
    warnings.extend(locks_all_out.map(|fault| format!("{fault} It is ignored.")));
    for name in settings.explicit.keys() {
        let place = last
            .get(name.as_str())
            .and_then(|entry| entry.place.clone());
        match prefixes::review(&settings, name) {
            Ok(warning) => warnings.extend(warning.map(|it| placed(place.as_deref(), &it))),
            Err(cause) => return Err(SettingsError::new(place, &cause)),
        }
    }

    let mut notices = Vec::new();
    if !without_effect.is_empty() {
        notices.push(format!(
            "these Kafka settings have no effect on Highwater: {}",
            without_effect.join(", ")
        ));
    }
    Ok(Loaded {
        settings,
        notices,
        warnings,
    })
}

#[derive(Default)]
struct Review {
    explicit: Configs,
    without_effect: Vec<String>,
    warnings: Vec<String>,
    /// Unknown names, each with its suggestion.
    misspelt: Vec<(String, String)>,
}

impl Review {
    fn take(&mut self, entry: &Entry) -> Result<(), String> {
        let Entry { name, value, .. } = entry;
        let Some(setting) = Setting::named(name).or_else(|| Setting::named_for_listener(name))
        else {
            return self.take_foreign(entry);
        };
        // A listener's blank value is kept, since it overrides the general one.
        let is_listeners_own = setting.name != name;
        if matches!(setting.kind, Kind::Password) {
            if value.contains("-----BEGIN") && !value.contains("-----END") {
                return Err(format!(
                    "{name} stops in the middle of its PEM text; end each line but the last with a backslash"
                ));
            }
            if is_listeners_own || !value.is_empty() {
                self.explicit.insert(name.clone(), value.clone());
            }
            return Ok(());
        }

        if entry.is_provided
            && let Err(expected) = setting.kind.normalise(value)
        {
            return Err(format!(
                "{name} must be {expected}, and its provider gives something else"
            ));
        }
        // Java takes these for part of the value, which is never what was meant.
        if !entry.is_provided && (value.contains(" #") || value.contains("\t#")) {
            return Err(format!(
                "{name} is {value:?}; a comment needs a line of its own"
            ));
        }
        if !entry.is_provided && value.starts_with(['"', '\'', '“', '‘']) {
            return Err(format!("{name} is {value}; write the value without quotes"));
        }

        // The first release ignored these two, so a file that Kafka takes must still start.
        if setting.name == keys::CONNECTION_RATE_MAX.name() && value.trim() == "0" {
            self.warn(entry, &format!("{name} is ignored: 0 would let nobody in"));
            return Ok(());
        }
        let value = &match setting.kind {
            Kind::AddressCounts => self.without_host_names(entry),
            _ => value.clone(),
        };

        let normalised = setting.kind.normalise(value);
        let value =
            normalised.map_err(|expected| format!("{name} must be {expected}, not {value:?}"))?;
        if let Some(shortfall) = setting.shortfall_at(&value) {
            return self.fall_short(entry, shortfall);
        }

        let is_blank = value.is_empty() && matches!(setting.kind, Kind::Text | Kind::List);
        let is_unbounded =
            name == keys::QUEUED_REQUEST_BYTES.name() && matches!(&*value, "-1" | "0");
        if (is_listeners_own || !is_blank) && !is_unbounded {
            self.explicit.insert(name.clone(), value);
        }
        Ok(())
    }

    fn without_host_names(&mut self, entry: &Entry) -> String {
        let is_usable = |item: &&str| Kind::AddressCounts.normalise(item).is_ok();
        let (usable, others): (Vec<_>, Vec<_>) = entry.value.split(',').partition(is_usable);
        for item in others {
            let (item, name) = (item.trim(), &entry.name);
            let advice = "write IP:COUNT, since Highwater does not look up host names";
            self.warn(entry, &format!("{item:?} in {name} is ignored: {advice}"));
        }
        usable.join(",")
    }

    fn take_foreign(&mut self, entry: &Entry) -> Result<(), String> {
        let name = &entry.name;
        match foreign::judge(name, &entry.value) {
            Verdict::WithoutEffect => self.without_effect.push(name.clone()),
            Verdict::Lacking(shortfall) => self.fall_short(entry, shortfall)?,
            Verdict::Unknown => {
                let known = Setting::of_nodes().map(|setting| setting.name);
                let hint = match Setting::named_for_topic(name) {
                    Some(setting) if setting.scope == Scope::Topic => {
                        " (only a topic has it)".to_owned()
                    }
                    Some(setting) => format!(" (on a node it is called {})", setting.name),
                    None => suggestion(name, known.chain(foreign::names())),
                };
                if hint.is_empty() && may_be_part_of_a_secret(name, &entry.value) {
                    self.warn(entry, "this is no setting, and is ignored; does the line above lack its backslash?");
                    return Ok(());
                }
                self.warn(entry, &format!("unknown setting {name} is ignored{hint}"));
                self.misspelt.push((name.clone(), hint));
            }
        }
        Ok(())
    }

    /// Values stay out of these messages, since some are passwords.
    fn fall_short(&mut self, entry: &Entry, shortfall: Shortfall) -> Result<(), String> {
        let name = &entry.name;
        match shortfall {
            Shortfall::Stop(reason) => Err(format!("{name} cannot be honoured: {reason}")),
            Shortfall::Warn(reason) => {
                self.warn(entry, &format!("{name} is ignored: {reason}"));
                Ok(())
            }
        }
    }

    fn warn(&mut self, entry: &Entry, message: &str) {
        self.warnings.push(placed(entry.place.as_deref(), message));
    }
}

/// A line of a wrapped key or password reads as a name with no value.
pub(super) fn may_be_part_of_a_secret(name: &str, value: &str) -> bool {
    let is_usual = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || "._-".contains(it);
    let looks_like_a_setting = name.contains('.') && name.chars().all(is_usual);
    !looks_like_a_setting && value.trim_matches(['=', '\\', ' ']).is_empty()
}
