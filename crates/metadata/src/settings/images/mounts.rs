//! The places at which the images' users mount a settings file, and a volume for the data.

use std::path::{Path, PathBuf};

use highwater_security::sasl::Files;

use super::bitnami;
use super::written::{Written, exists, fault, is_absence, read_bounded, variable};
use crate::settings::source::Entry;
use crate::settings::{SettingsError, keys};

/// Highwater's own image sets `KAFKA_LOG_DIRS` to this.
pub(super) const OWN_DATA: &str = "/var/lib/highwater";

const APACHE_CONFIG: &str = "/mnt/shared/config";

/// Each image's data directory, after the places at which a volume holds it.
const DATA: [(&[&str], &str); 2] = [
    (
        &["/bitnami", "/bitnami/kafka", "/bitnami/kafka/data"],
        "/bitnami/kafka/data",
    ),
    (
        &["/var/lib/kafka", "/var/lib/kafka/data"],
        "/var/lib/kafka/data",
    ),
];

pub(in crate::settings) fn is_in_own_image(environment: &[(String, String)]) -> bool {
    variable(environment, "KAFKA_LOG_DIRS") == Some(OWN_DATA)
}

/// The name and contents of a mounted `server.properties`, for a node that was given no file.
pub(in crate::settings) fn find_settings_file(
    environment: &[(String, String)],
    files: Files<'_>,
) -> Result<Option<(String, Vec<u8>)>, SettingsError> {
    let directories = [PathBuf::from(APACHE_CONFIG)].into_iter();
    for directory in directories.chain(bitnami::directories(environment)) {
        let path = directory.join("server.properties");
        let name = path.display().to_string();
        match read_bounded(files, &path) {
            Ok(bytes) => return Ok(Some((name, bytes))),
            Err(error) if is_absence(&error) => {}
            Err(error) => return Err(fault(&name, &format!("it cannot be read: {error}"))),
        }
    }
    Ok(None)
}

/// The image's own data directory is only a default for a mounted file that names another.
/// But the first release read no such file, and the data that it left stays in use.
pub(in crate::settings) fn yield_to_file(
    file: &[Entry],
    variables: &mut Vec<Entry>,
    files: Files<'_>,
) {
    let names = [keys::LOG_DIRS.name(), keys::LOG_DIR.name()];
    if file
        .iter()
        .any(|entry| names.contains(&entry.name.as_str()))
        && !has_own_data(files)
    {
        variables.retain(|entry| entry.name != names[0] || entry.value != OWN_DATA);
    }
}

/// Data belongs on the volume that the user mounted for it. In the image's own directory it would
/// be lost with the container. But data that is there already stays in use.
pub(super) fn choose_data_directory(written: &mut Written<'_>) {
    let name = keys::LOG_DIRS.name();
    if written.get(name) != Some(OWN_DATA) || !written.is_set_by_variable(name) {
        return;
    }
    if !has_own_data(written.files)
        && let Some(directory) = directory_on_volume(written)
    {
        written.set(name, directory, "the mounted volume");
    }
    let (chosen, single) = (written.get(name).unwrap_or_default(), keys::LOG_DIR.name());
    if written.is_set_by_variable(single) && written.get(single) != Some(chosen) {
        let warning =
            format!("{single} is ignored, and the data is in {chosen}: set KAFKA_LOG_DIRS instead");
        written.warnings.push(warning);
    }
}

fn has_own_data(files: Files<'_>) -> bool {
    let signs = ["highwater.identity", "__cluster_metadata/quorum.log"];
    (signs.iter()).any(|sign| exists(files, &Path::new(OWN_DATA).join(sign)))
}

fn directory_on_volume(written: &Written<'_>) -> Option<&'static str> {
    let mounts = written.read(Path::new("/proc/self/mounts"), keys::LOG_DIRS.name());
    let mounts = mounts.unwrap_or_default();
    let mounted = Vec::from_iter(mounts.lines().filter_map(|line| line.split(' ').nth(1)));
    let has_volume = |places: &[&str]| places.iter().any(|place| mounted.contains(place));
    let found = DATA.iter().find(|(places, _)| has_volume(places));
    found.map(|&(_, directory)| directory)
}
