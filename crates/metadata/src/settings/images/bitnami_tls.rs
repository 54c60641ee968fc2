//! Bitnami's `KAFKA_TLS_*` variables, and the stores that are mounted in its `certs` directory.

use highwater_security::SecurityProtocol;

use super::bitnami::{directories, find_file, value_of};
use super::written::{IMAGES_DEFAULT, Written, fault};
use crate::settings::{SettingsError, keys};

const PREFIX: &str = "KAFKA_TLS_";
const TYPE: &str = "KAFKA_TLS_TYPE";
const CLIENT_AUTH: &str = "KAFKA_TLS_CLIENT_AUTH";
const TRUST_STORE: &str = "KAFKA_TLS_TRUSTSTORE_FILE";
const PASSWORD: &str = "KAFKA_CERTIFICATE_PASSWORD";

pub(super) fn complete(written: &mut Written<'_>) -> Result<(), SettingsError> {
    let listeners = written.listeners_with(SecurityProtocol::has_tls);
    for (variable, _) in written.environment {
        let is_of_tls = variable.starts_with(PREFIX) || variable.starts_with(PASSWORD);
        match written.variable(variable).filter(|_| is_of_tls) {
            None => {}
            Some(_) if listeners.is_empty() => written.report_idle(variable, "SSL or SASL_SSL")?,
            Some(value) => take_variable(written, variable, value, &listeners)?,
        }
    }
    if listeners.is_empty() {
        return Ok(());
    }

    let client_auth = keys::SSL_CLIENT_AUTH.name();
    match value_of(written, CLIENT_AUTH)? {
        Some(asked) => written.set(client_auth, &asked, CLIENT_AUTH),
        None => written.set_if_absent(client_auth, "required", IMAGES_DEFAULT),
    }
    let kind = value_of(written, TYPE)?.unwrap_or_else(|| "jks".to_owned());
    let kind = kind.to_ascii_lowercase();
    if kind != "jks" && kind != "pem" {
        return Err(fault(TYPE, "it must be JKS or PEM"));
    }
    add_key_store(written, &kind)?;
    add_trust_store(written, &kind);
    if let Some(password) = value_of(written, PASSWORD)? {
        written.set_if_absent(keys::SSL_KEY_PASSWORD.name(), &password, PASSWORD);
        if kind == "jks" {
            written.set_if_absent(keys::SSL_KEYSTORE_PASSWORD.name(), &password, PASSWORD);
            written.set_if_absent(keys::SSL_TRUSTSTORE_PASSWORD.name(), &password, PASSWORD);
        }
    }
    Ok(())
}

/// Takes `KAFKA_TLS_<LISTENER>_CLIENT_AUTH`, and refuses any name that the image does not have.
fn take_variable(
    written: &mut Written<'_>,
    variable: &str,
    value: &str,
    listeners: &[String],
) -> Result<(), SettingsError> {
    let general = variable.strip_suffix("_FILE").unwrap_or(variable);
    if variable == TRUST_STORE || [TYPE, CLIENT_AUTH, PASSWORD].contains(&general) {
        return Ok(());
    }
    let Some(listener) =
        (variable.strip_prefix(PREFIX)).and_then(|it| it.strip_suffix("_CLIENT_AUTH"))
    else {
        return Err(fault(
            variable,
            "Highwater does not know this variable; write the ssl.* setting that it stands for",
        ));
    };
    match listeners.iter().find(|it| it.replace('-', "_") == listener) {
        Some(listener) => {
            let name = format!(
                "listener.name.{}.ssl.client.auth",
                listener.to_ascii_lowercase()
            );
            written.set(&name, value, variable);
        }
        // Brokers and controllers may share their variables, and each has only some listeners.
        None => written.warnings.push(format!(
            "{variable}: it protects nothing, since this node has no listener {listener} with TLS"
        )),
    }
    Ok(())
}

fn add_key_store(written: &mut Written<'_>, kind: &str) -> Result<(), SettingsError> {
    let (location, key) = (
        keys::SSL_KEYSTORE_LOCATION.name(),
        keys::SSL_KEYSTORE_KEY.name(),
    );
    let mut names = written.configs().into_keys();
    if names.any(|name| name.ends_with(location) || name.ends_with(key)) {
        return Ok(());
    }
    let find = |written: &Written<'_>, ending: &str| {
        let name = format!("certs/kafka.keystore.{ending}");
        find_file(written, &name).ok_or_else(|| {
            let [mounted, other] = directories(written.environment).map(|it| it.join(&name));
            let (mounted, other) = (mounted.display(), other.display());
            fault(
                TYPE,
                &format!("a listener has TLS, so {mounted} or {other} must exist"),
            )
        })
    };
    let store = find(written, kind)?;
    if kind == "jks" {
        written.set(location, &store.display().to_string(), TYPE);
        return Ok(());
    }
    let (chain, private) = (written.read(&store, TYPE)?, find(written, "key")?);
    let private = written.read(&private, TYPE)?;
    written.set(keys::SSL_KEYSTORE_CHAIN.name(), &chain, TYPE);
    written.set(key, &private, TYPE);
    Ok(())
}

fn add_trust_store(written: &mut Written<'_>, kind: &str) {
    let location = keys::SSL_TRUSTSTORE_LOCATION.name();
    if let Some(path) = written.variable(TRUST_STORE) {
        written.set(location, path, TRUST_STORE);
    } else if written
        .get(keys::SSL_TRUSTSTORE_CERTIFICATES.name())
        .is_none()
        && let Some(path) = find_file(written, &format!("certs/kafka.truststore.{kind}"))
    {
        written.set_if_absent(location, &path.display().to_string(), TYPE);
    }
}
