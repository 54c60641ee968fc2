//! A node's entries while the images' conventions add to them.

use std::io::{self, ErrorKind};
use std::path::Path;

use highwater_security::sasl::Files;
use highwater_security::{SecurityProtocol, decode_text};

use crate::Configs;
use crate::settings::listeners::{controller_names, protocol_of, read_named};
use crate::settings::source::Entry;
use crate::settings::{SettingsError, keys};

const FILE_BYTES_MAX: usize = 1 << 20;

pub(super) struct Written<'a> {
    /// Of several with one name, the last counts.
    pub entries: Vec<Entry>,
    pub warnings: Vec<String>,
    pub environment: &'a [(String, String)],
    pub files: Files<'a>,
}

impl<'a> Written<'a> {
    pub fn new(entries: Vec<Entry>, environment: &'a [(String, String)], files: Files<'a>) -> Self {
        Self {
            entries,
            warnings: Vec::new(),
            environment,
            files,
        }
    }

    pub fn variable(&self, name: &str) -> Option<&'a str> {
        variable(self.environment, name)
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.name == name)
    }

    /// A blank value counts as none.
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.entry(name).map(|entry| entry.value.as_str());
        value.filter(|value| !value.is_empty())
    }

    /// Whether a variable gives the setting a value, and not just the file.
    pub fn is_set_by_variable(&self, name: &str) -> bool {
        let place = self.entry(name).and_then(|entry| entry.place.as_deref());
        place.is_some_and(|place| self.variable(place).is_some())
    }

    /// `place` is what an error about the value is to name.
    pub fn set(&mut self, name: &str, value: &str, place: &str) {
        let entry = Entry::new(name.to_owned(), value, Some(place.to_owned()));
        self.entries.push(entry);
    }

    pub fn set_if_absent(&mut self, name: &str, value: &str, place: &str) {
        if self.get(name).is_none() {
            self.set(name, value, place);
        }
    }

    pub fn has_role(&self, role: &str) -> bool {
        let roles = self.get(keys::ROLES.name()).unwrap_or_default();
        roles.to_ascii_lowercase().contains(role)
    }

    pub fn configs(&self) -> Configs {
        let entries = self.entries.iter();
        let pairs = entries.map(|entry| (entry.name.clone(), entry.value.clone()));
        let mut configs = Configs::from_iter(pairs);
        configs.retain(|_, value| !value.is_empty());
        configs
    }

    /// The listeners that the node binds or connects to, and whose protocol `has` what is asked.
    /// A mistake among them is left for the check of all settings to name.
    pub fn listeners_with(&self, has: fn(SecurityProtocol) -> bool) -> Vec<String> {
        let configs = self.configs();
        let bound = read_named(&configs, &keys::LISTENERS).unwrap_or_default();
        let mut names = Vec::from_iter(bound.into_iter().map(|(name, _)| name));
        names.extend(controller_names(&configs));
        names.sort();
        names.dedup();
        names.retain(|name| protocol_of(&configs, name).is_ok_and(has));
        names
    }

    /// Notes that `variable` asks for protection that no listener can give. If the user named no
    /// listeners at all, the one that the node would open is certainly not what was meant.
    pub fn report_idle(&mut self, variable: &str, lacking: &str) -> Result<(), SettingsError> {
        let cause = format!("no listener has {lacking} in listener.security.protocol.map");
        if !self.has_chosen_listeners() {
            let cause = format!("it cannot be honoured, since {cause}");
            return Err(fault(variable, &cause));
        }
        let warning = format!("{variable}: it protects nothing, since {cause}");
        self.warnings.push(warning);
        Ok(())
    }

    fn has_chosen_listeners(&self) -> bool {
        let place = (self.entry(keys::LISTENERS.name())).and_then(|entry| entry.place.as_deref());
        place.is_some_and(|place| place != IMAGES_DEFAULT)
    }

    /// The text of a file that `variable` names.
    pub fn read(&self, path: &Path, variable: &str) -> Result<String, SettingsError> {
        let bytes = read_bounded(self.files, path);
        let cause = |cause| {
            fault(
                variable,
                &format!("cannot read {}: {cause}", path.display()),
            )
        };
        bytes.map(|bytes| decode_text(&bytes)).map_err(cause)
    }
}

/// The place of a value that nobody wrote.
pub(super) const IMAGES_DEFAULT: &str = "the default of Bitnami's image";

/// A blank one counts as unset, as it does for the images' scripts.
pub(super) fn variable<'a>(environment: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let (_, value) = environment.iter().find(|(variable, _)| variable == name)?;
    Some(value.trim()).filter(|value| !value.is_empty())
}

pub(super) fn read_bounded(files: Files<'_>, path: &Path) -> io::Result<Vec<u8>> {
    let bytes = files(path, FILE_BYTES_MAX + 1)?;
    match bytes.len() {
        ..=FILE_BYTES_MAX => Ok(bytes),
        _ => Err(io::Error::other("it is over 1 MiB")),
    }
}

/// One that is there and cannot be read exists, so that whoever reads it tells why not.
pub(super) fn exists(files: Files<'_>, path: &Path) -> bool {
    !files(path, 1).is_err_and(|error| is_absence(&error))
}

pub(super) fn is_absence(error: &io::Error) -> bool {
    use ErrorKind::{NotADirectory, NotFound, Unsupported};

    matches!(error.kind(), NotFound | NotADirectory | Unsupported)
}

pub(super) fn fault(place: &str, cause: &str) -> SettingsError {
    SettingsError::new(Some(place.to_owned()), cause)
}
