//! Bitnami's variables for users and passwords.
//!
//! The image falls back on passwords that everyone knows. Highwater asks for real ones instead.

use std::collections::BTreeMap;

use highwater_security::SecurityProtocol;

use super::bitnami::{find_file, value_of};
use super::written::{IMAGES_DEFAULT, Written, fault};
use crate::settings::listeners::controller_names;
use crate::settings::value::items;
use crate::settings::{Key, SettingsError, keys};

/// The variables for the names and for the passwords.
type Pair = [&'static str; 2];

const CLIENTS: Pair = ["KAFKA_CLIENT_USERS", "KAFKA_CLIENT_PASSWORDS"];
const BROKERS: Pair = ["KAFKA_INTER_BROKER_USER", "KAFKA_INTER_BROKER_PASSWORD"];
const CONTROLLERS: Pair = ["KAFKA_CONTROLLER_USER", "KAFKA_CONTROLLER_PASSWORD"];

const MECHANISMS: &str = "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512";
const PLAIN_MODULE: &str = "org.apache.kafka.common.security.plain.PlainLoginModule";
const SCRAM_MODULE: &str = "org.apache.kafka.common.security.scram.ScramLoginModule";

/// Each user's password.
type Accounts = BTreeMap<String, String>;

/// The passwords of SCRAM users, by mechanism and name.
type ScramUsers = BTreeMap<(String, String), String>;

pub(super) fn complete(written: &mut Written<'_>) -> Result<(), SettingsError> {
    let listeners = written.listeners_with(SecurityProtocol::has_sasl);
    let (clients, brokers) = (read(written, CLIENTS)?, read(written, BROKERS)?);
    let controllers = read(written, CONTROLLERS)?;
    let of_controllers = controller_names(&written.configs());
    let (of_controllers, of_brokers): (Vec<_>, Vec<_>) =
        (listeners.iter()).partition(|name| of_controllers.contains(name));
    let inter_broker = inter_broker_listener(written);
    let inter_broker = of_brokers
        .iter()
        .copied()
        .find(|name| **name == inter_broker);

    // A controller's variables may be its brokers' too.
    let is_broker = written.has_role("broker");
    for (accounts, [variable, _], is_idle) in [
        (&clients, CLIENTS, is_broker && of_brokers.is_empty()),
        (&brokers, BROKERS, is_broker && inter_broker.is_none()),
        (&controllers, CONTROLLERS, of_controllers.is_empty()),
    ] {
        if is_idle && !accounts.is_empty() {
            written.report_idle(variable, "SASL_PLAINTEXT or SASL_SSL for those users")?;
        }
    }
    if listeners.is_empty() {
        return Ok(());
    }
    written.set_if_absent(keys::SASL_MECHANISMS.name(), MECHANISMS, IMAGES_DEFAULT);
    if let Some(path) = find_file(written, "kafka_jaas.conf") {
        let path = path.display().to_string();
        written.set_if_absent(keys::JAAS_FILE.name(), &path, IMAGES_DEFAULT);
    }

    let mut scram = ScramUsers::new();
    for listener in of_controllers {
        if !controllers.is_empty() || !has_own_logins(written, listener) {
            let mechanism = mechanism_of(written, &keys::SASL_TO_CONTROLLERS, listener)?;
            require(&controllers, CONTROLLERS, listener)?;
            let enabled = prefixed(listener, keys::SASL_MECHANISMS.name());
            written.set_if_absent(&enabled, &mechanism, CONTROLLERS[0]);
            let module = module(&mechanism, &controllers, &controllers, &mut scram);
            set_module(written, listener, &mechanism, module, CONTROLLERS);
        }
    }
    for listener in of_brokers {
        let is_between_brokers = Some(listener) == inter_broker;
        let is_named = !clients.is_empty() || is_between_brokers && !brokers.is_empty();
        if !is_named && has_own_logins(written, listener) {
            continue;
        }
        let mut own_mechanism = None;
        if !is_between_brokers {
            require(&clients, CLIENTS, listener)?;
        } else if !brokers.is_empty() || !has_own_logins(written, listener) {
            require(&brokers, BROKERS, listener)?;
            own_mechanism = Some(mechanism_of(written, &keys::SASL_TO_BROKERS, listener)?);
        }
        for mechanism in enabled_on(written, listener) {
            let is_own = own_mechanism.as_ref() == Some(&mechanism);
            let own = if is_own {
                brokers.clone()
            } else {
                Accounts::new()
            };
            let mut accounts = clients.clone();
            accounts.extend(own.clone());
            let module = module(&mechanism, &own, &accounts, &mut scram);
            set_module(written, listener, &mechanism, module, CLIENTS);
        }
    }
    add_scram_users(written, &scram);
    Ok(())
}

fn read(written: &Written<'_>, [users, passwords]: Pair) -> Result<Accounts, SettingsError> {
    let list = |variable: &str| {
        let text = value_of(written, variable)?.unwrap_or_default();
        if text.contains(['"', '\\']) {
            return Err(fault(variable, "it must have no quote or backslash"));
        }
        let is_separator =
            |it: char| users == CLIENTS[0] && (it == ',' || it == ';' || it.is_whitespace());
        let parts = text.split(is_separator).filter(|part| !part.is_empty());
        Ok(Vec::from_iter(parts.map(str::to_owned)))
    };
    let (names, words) = (list(users)?, list(passwords)?);
    if names.is_empty() && words.len() == 1 {
        // The image's names are no secret, so they can stay its defaults.
        let name = if users == CONTROLLERS[0] {
            "controller_user"
        } else {
            "user"
        };
        return Ok(Accounts::from_iter(
            [name.to_owned()].into_iter().zip(words),
        ));
    }
    if names.len() != words.len() {
        let cause = format!("it must have one password for each name in {users}");
        return Err(fault(passwords, &cause));
    }
    Ok(names.into_iter().zip(words).collect())
}

fn require(
    accounts: &Accounts,
    [users, passwords]: Pair,
    listener: &str,
) -> Result<(), SettingsError> {
    if !accounts.is_empty() {
        return Ok(());
    }
    let cause = format!(
        "the listener {listener} has SASL, so set this and {passwords}: Highwater has no default password"
    );
    Err(fault(users, &cause))
}

fn inter_broker_listener(written: &Written<'_>) -> String {
    let mut bound = written.listeners_with(|_| true);
    let of_controllers = controller_names(&written.configs());
    bound.retain(|name| !of_controllers.contains(name));
    match (written.get(keys::INTER_BROKER_LISTENER.name()), &bound[..]) {
        (Some(name), _) => name.to_ascii_uppercase(),
        (None, [only]) => only.clone(),
        (None, _) => (keys::INTER_BROKER_PROTOCOL.get(&written.configs())).to_ascii_uppercase(),
    }
}

/// Whether the user has given the listener its logins in Kafka's own way.
fn has_own_logins(written: &Written<'_>, listener: &str) -> bool {
    let prefix = prefixed(listener, "");
    let is_own = |name: &String| {
        [keys::JAAS_FILE.name(), keys::SASL_SCRAM_USERS.name()].contains(&name.as_str())
            || name.starts_with(&prefix) && name.ends_with(keys::SASL_JAAS.name())
    };
    written.configs().keys().any(is_own)
}

fn mechanism_of(
    written: &Written<'_>,
    key: &Key<String>,
    listener: &str,
) -> Result<String, SettingsError> {
    let mechanism = written.get(key.name()).map(str::to_ascii_uppercase);
    let cause = || {
        format!(
            "{} must be set, since the listener {listener} has SASL",
            key.name()
        )
    };
    mechanism.ok_or_else(|| SettingsError::new(None, &cause()))
}

fn enabled_on(written: &Written<'_>, listener: &str) -> Vec<String> {
    let general = keys::SASL_MECHANISMS.name();
    let enabled = (written.get(&prefixed(listener, general))).or(written.get(general));
    Vec::from_iter(items(enabled.unwrap_or_default()).map(str::to_ascii_uppercase))
}

/// A login module that logs in as `own` and takes `accounts`. SCRAM keeps its accounts apart.
fn module(
    mechanism: &str,
    own: &Accounts,
    accounts: &Accounts,
    scram: &mut ScramUsers,
) -> Option<String> {
    let login = (own.iter()).map(|(user, word)| format!(r#" username="{user}" password="{word}""#));
    let login = String::from_iter(login);
    if mechanism == "PLAIN" {
        let accounts = (accounts.iter()).map(|(user, word)| format!(r#" "user_{user}"="{word}""#));
        let accounts = String::from_iter(accounts);
        return Some(format!("{PLAIN_MODULE} required{login}{accounts};"));
    }
    if !mechanism.starts_with("SCRAM-") {
        return None;
    }
    for (user, word) in accounts {
        // A node's own password must hold, even if a client has the same name.
        let key = (mechanism.to_owned(), user.clone());
        if own.contains_key(user) || !scram.contains_key(&key) {
            scram.insert(key, word.clone());
        }
    }
    Some(format!("{SCRAM_MODULE} required{login};"))
}

fn set_module(
    written: &mut Written<'_>,
    listener: &str,
    mechanism: &str,
    module: Option<String>,
    [variable, _]: Pair,
) {
    let name = prefixed(listener, &format!("{mechanism}.{}", keys::SASL_JAAS.name()));
    if let Some(module) = module {
        written.set_if_absent(&name, &module, variable);
    }
}

fn add_scram_users(written: &mut Written<'_>, users: &ScramUsers) {
    let name = keys::SASL_SCRAM_USERS.name();
    let users = users.iter().map(|((mechanism, user), word)| {
        format!(r#"{mechanism}=[name="{user}",password="{word}"]"#)
    });
    let all = Vec::from_iter(users.chain(written.get(name).map(str::to_owned)));
    written.set(name, &all.join(","), CLIENTS[0]);
}

fn prefixed(listener: &str, name: &str) -> String {
    format!("listener.name.{listener}.{name}").to_ascii_lowercase()
}
