//! The conventions of Apache's image, which Confluent's shares.

use std::path::Path;

use highwater_security::SecurityProtocol;

use super::written::Written;
use crate::settings::listeners::{HTTPS_PREFIX, read_named};
use crate::settings::{Key, SettingsError, keys};

const SECRETS: &str = "/etc/kafka/secrets";

/// Each names a file among the secrets, whose path is the setting's value.
const STORES: [(&str, Key<String>); 2] = [
    ("KAFKA_SSL_KEYSTORE_FILENAME", keys::SSL_KEYSTORE_LOCATION),
    (
        "KAFKA_SSL_TRUSTSTORE_FILENAME",
        keys::SSL_TRUSTSTORE_LOCATION,
    ),
];

/// Each names a file among the secrets, whose text is the setting's value.
const PASSWORDS: [(&str, Key<String>); 3] = [
    (
        "KAFKA_SSL_KEYSTORE_CREDENTIALS",
        keys::SSL_KEYSTORE_PASSWORD,
    ),
    ("KAFKA_SSL_KEY_CREDENTIALS", keys::SSL_KEY_PASSWORD),
    (
        "KAFKA_SSL_TRUSTSTORE_CREDENTIALS",
        keys::SSL_TRUSTSTORE_PASSWORD,
    ),
];

pub(super) fn is_own(variable: &str) -> bool {
    (STORES.iter().chain(&PASSWORDS)).any(|(own, _)| *own == variable)
}

/// A broker that only says what it advertises listens on those ports, on all interfaces.
pub(super) fn derive_listeners(written: &mut Written<'_>) {
    const ADVERTISED: &str = "KAFKA_ADVERTISED_LISTENERS";

    if written.get(keys::LISTENERS.name()).is_some() || written.variable(ADVERTISED).is_none() {
        return;
    }
    let advertised = read_named(&written.configs(), &keys::ADVERTISED_LISTENERS);
    match &advertised.unwrap_or_default()[..] {
        [] => {}
        // The first release listened on 9092 here, and its users' ports are mapped to that.
        [(name, address)] if name == "PLAINTEXT" => {
            let port = address.port;
            written.warnings.extend((port != 9092).then(|| {
                format!("{ADVERTISED} has port {port}, but without KAFKA_LISTENERS the broker listens on 9092")
            }));
        }
        all => {
            let all = (all.iter()).map(|(name, address)| format!("{name}://:{}", address.port));
            let listeners = Vec::from_iter(all).join(",");
            written.set(keys::LISTENERS.name(), &listeners, ADVERTISED);
        }
    }
}

/// A variable that gives the setting itself, such as `KAFKA_SSL_KEY_PASSWORD`, comes first.
pub(super) fn add_stores(written: &mut Written<'_>) -> Result<(), SettingsError> {
    let http = written.get(keys::HTTP_LISTENER.name()).unwrap_or_default();
    let has_tls = http.starts_with(HTTPS_PREFIX)
        || !written.listeners_with(SecurityProtocol::has_tls).is_empty();

    for (variable, key) in STORES.iter().chain(&PASSWORDS) {
        let Some(file) = written.variable(variable) else {
            continue;
        };
        if !has_tls {
            written.report_idle(variable, "SSL or SASL_SSL")?;
        } else if !written.is_set_by_variable(key.name()) {
            let path = Path::new(SECRETS).join(file);
            let value = match variable.ends_with("_FILENAME") {
                true => path.display().to_string(),
                false => written.read(&path, variable)?,
            };
            written.set(key.name(), &value, variable);
        }
    }
    Ok(())
}
