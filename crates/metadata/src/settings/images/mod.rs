//! What the start scripts of Apache's, Confluent's and Bitnami's Docker images would do.
//!
//! Their users write variables that are no settings of Kafka's, and mount files at agreed places.
//! Those become ordinary entries here, which are then checked like any others.

mod apache;
mod bitnami;
mod bitnami_logins;
mod bitnami_tls;
mod mounts;
mod variables;
mod written;

#[cfg(test)]
mod tests;

use highwater_security::sasl::Files;

use super::SettingsError;
use super::source::Entry;
use written::Written;

pub(super) use mounts::{find_settings_file, is_in_own_image, yield_to_file};
pub(super) use variables::read_environment;

/// Adds what the images' own variables ask for. Returns the entries, and warnings.
pub(super) fn complete(
    entries: Vec<Entry>,
    has_file: bool,
    environment: &[(String, String)],
    files: Files<'_>,
) -> Result<(Vec<Entry>, Vec<String>), SettingsError> {
    let mut written = Written::new(entries, environment, files);
    written.warnings = variables::conflicts(environment);
    bitnami::complete(&mut written, has_file)?;
    apache::derive_listeners(&mut written);
    variables::restore_prefixes(&mut written);
    apache::add_stores(&mut written)?;
    if bitnami::is_in_use(environment) {
        bitnami_tls::complete(&mut written)?;
        bitnami_logins::complete(&mut written)?;
    }
    mounts::choose_data_directory(&mut written);
    Ok((written.entries, written.warnings))
}
