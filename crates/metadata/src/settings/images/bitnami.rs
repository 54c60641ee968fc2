//! The conventions of Bitnami's image: its own variables, and the defaults that it gives.

use std::path::{Path, PathBuf};

use highwater_security::SecurityProtocol;

use super::written::{IMAGES_DEFAULT, Written, exists, fault, variable};
use crate::settings::foreign::matches;
use crate::settings::listeners::{read_endpoint, read_named};
use crate::settings::standalone::counts_other_nodes;
use crate::settings::value::items;
use crate::settings::{SettingsError, keys};

/// What comes before the name of a setting.
pub(super) const PREFIX: &str = "KAFKA_CFG_";

/// The image's variables that are no settings. Most can also be given with `_FILE` after them.
const OWN: &[&str] = &[
    "KAFKA_CERTIFICATE_PASSWORD*",
    "KAFKA_CLIENT_LISTENER_NAME",
    "KAFKA_CLIENT_PASSWORDS*",
    "KAFKA_CLIENT_SASL_MECHANISM",
    "KAFKA_CLIENT_USERS*",
    "KAFKA_CONTROLLER_PASSWORD*",
    "KAFKA_CONTROLLER_USER*",
    "KAFKA_ENABLE_KRAFT",
    "KAFKA_INITIAL_CONTROLLERS",
    "KAFKA_INTER_BROKER_PASSWORD*",
    "KAFKA_INTER_BROKER_USER*",
    "KAFKA_KRAFT_BOOTSTRAP_SCRAM_USERS",
    "KAFKA_KRAFT_CLUSTER_ID*",
    "KAFKA_KRAFT_VERSION",
    "KAFKA_MOUNTED_CONF_DIR",
    "KAFKA_SKIP_KRAFT_STORAGE_INIT",
    "KAFKA_TLS_CLIENT_AUTH_FILE",
    "KAFKA_TLS_TRUSTSTORE_FILE",
    "KAFKA_TLS_TYPE*",
];

/// Its own settings file has these, so its users do not write them.
const SINGLE_REPLICAS: [&str; 3] = [
    keys::OFFSETS_REPLICATION_FACTOR.name(),
    keys::TRANSACTIONS_REPLICATION_FACTOR.name(),
    keys::TRANSACTIONS_MIN_ISR.name(),
];

pub(super) fn is_own(variable: &str) -> bool {
    // Other names that begin like this, such as `KAFKA_TLS_ENABLED`, are some application's.
    let is_client_auth = variable.starts_with("KAFKA_TLS_") && variable.ends_with("_CLIENT_AUTH");
    is_client_auth || matches(OWN, variable)
}

/// The variables about KRaft do not count, since they are often copied into other images' files.
pub(super) fn is_in_use(environment: &[(String, String)]) -> bool {
    let is_sign = |name: &str| name.starts_with(PREFIX) || is_own(name) && !name.contains("KRAFT");
    environment.iter().any(|(name, _)| is_sign(name))
}

/// Where its users mount their files. The first directory that has a file counts.
pub(super) fn directories(environment: &[(String, String)]) -> [PathBuf; 2] {
    let mounted = variable(environment, "KAFKA_MOUNTED_CONF_DIR");
    [
        mounted.unwrap_or("/bitnami/kafka/config"),
        "/opt/bitnami/kafka/config",
    ]
    .map(PathBuf::from)
}

pub(super) fn find_file(written: &Written<'_>, name: &str) -> Option<PathBuf> {
    let places = directories(written.environment).map(|directory| directory.join(name));
    places.into_iter().find(|path| exists(written.files, path))
}

/// One of the image's own variables, or the text of the file that `NAME_FILE` names.
pub(super) fn value_of(written: &Written<'_>, name: &str) -> Result<Option<String>, SettingsError> {
    let of_file = format!("{name}_FILE");
    Ok(match written.variable(&of_file) {
        Some(path) => Some(written.read(Path::new(path), &of_file)?.trim().to_owned()),
        None => written.variable(name).map(str::to_owned),
    })
}

pub(super) fn complete(written: &mut Written<'_>, has_file: bool) -> Result<(), SettingsError> {
    if let Some(id) = value_of(written, "KAFKA_KRAFT_CLUSTER_ID")? {
        written.set_if_absent(keys::CLUSTER_ID.name(), &id, "KAFKA_KRAFT_CLUSTER_ID");
    }
    add_initial_controllers(written);
    // Files for other images, whose defaults are Kafka's, often have a stray variable of Bitnami's.
    if !has_file && written.variable("KAFKA_CFG_PROCESS_ROLES").is_some() {
        add_defaults(written);
        add_sole_voter(written);
    }
    check_plaintext_is_allowed(written)
}

/// Each is written `ID@HOST:PORT:DIRECTORY`. Highwater's directories make up their own ids.
fn add_initial_controllers(written: &mut Written<'_>) {
    const VARIABLE: &str = "KAFKA_INITIAL_CONTROLLERS";

    if let Some(controllers) = written.variable(VARIABLE) {
        let voters =
            items(controllers).map(|it| it.rsplit_once(':').map_or(it, |(voter, _)| voter));
        let voters = Vec::from_iter(voters).join(",");
        written.set_if_absent(keys::VOTERS.name(), &voters, VARIABLE);
    }
}

/// Without initial controllers, the image makes a controller a quorum by itself. Its one bootstrap
/// server is then its own service's name, which need not be its host name.
fn add_sole_voter(written: &mut Written<'_>) {
    let (servers, voters) = (keys::BOOTSTRAP_SERVERS.name(), keys::VOTERS.name());
    let is_alone = written.has_role("controller")
        && written.get(voters).is_none()
        && !written.entries.iter().any(counts_other_nodes);
    if is_alone
        && let Some(id) = written.get(keys::NODE_ID.name())
        && let Some(server) = written.get(servers).filter(|it| items(it).count() == 1)
        && !is_sibling(written, server)
    {
        let (voter, place) = (
            format!("{id}@{server}"),
            "KAFKA_CFG_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS",
        );
        written.set(voters, &voter, place);
        written.set(servers, "", place);
    }
}

/// Whether `server` is numbered like this node and is not this node, as `kafka-0` is to `kafka-1`.
fn is_sibling(written: &Written<'_>, server: &str) -> bool {
    let Ok(server) = read_endpoint(server) else {
        return false;
    };
    let configs = written.configs();
    let own = [keys::LISTENERS, keys::ADVERTISED_LISTENERS];
    let own = (own.iter()).flat_map(|key| read_named(&configs, key).unwrap_or_default());
    let mut hosts = Vec::from_iter(own.map(|(_, address)| address.host));
    hosts.retain(|host| host != "0.0.0.0" && host != "127.0.0.1");
    let stem = |host: &str| host.replace(|letter: char| letter.is_ascii_digit(), "");
    !hosts.contains(&server.host) && hosts.iter().any(|host| stem(host) == stem(&server.host))
}

fn add_defaults(written: &mut Written<'_>) {
    let unset = SINGLE_REPLICAS
        .iter()
        .filter(|it| written.get(it).is_none());
    let unset = Vec::from_iter(unset.copied());
    let voters = written.get(keys::VOTERS.name());
    let voters = voters.or(written.get(keys::BOOTSTRAP_SERVERS.name()));
    let has_several_nodes =
        items(voters.unwrap_or_default()).count() > 1 || !written.has_role("controller");
    if has_several_nodes && written.has_role("broker") && !unset.is_empty() {
        written.warnings.push(format!(
            "as in Bitnami's image, these default to 1, so losing one broker stops some groups or transactions: {}",
            unset.join(", ")
        ));
    }
    for name in unset {
        written.set(name, "1", IMAGES_DEFAULT);
    }

    if written.has_role("controller") {
        let listeners = match written.has_role("broker") {
            true => "PLAINTEXT://:9092,CONTROLLER://:9093",
            false => "CONTROLLER://:9093",
        };
        written.set_if_absent(keys::LISTENERS.name(), listeners, IMAGES_DEFAULT);
        let names = keys::CONTROLLER_LISTENERS.name();
        written.set_if_absent(names, "CONTROLLER", IMAGES_DEFAULT);
    }
}

fn check_plaintext_is_allowed(written: &Written<'_>) -> Result<(), SettingsError> {
    const VARIABLE: &str = "ALLOW_PLAINTEXT_LISTENER";

    let answer = written.variable(VARIABLE).unwrap_or_default();
    let is_forbidden = ["no", "false", "0"]
        .iter()
        .any(|no| no.eq_ignore_ascii_case(answer));
    let protected = written.listeners_with(|protocol| protocol != SecurityProtocol::Plaintext);
    match is_forbidden && protected.is_empty() {
        true => Err(fault(
            VARIABLE,
            "it forbids plaintext, and no listener has anything else",
        )),
        false => Ok(()),
    }
}
