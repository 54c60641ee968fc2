//! Keeps records from other web sites, which can make a visitor's browser send requests here.
//!
//! No answer allows another origin to read it. That leaves DNS rebinding: a site points its own
//! name at this node, and the browser then takes the two for one origin. Such a request has that
//! site's name in its `Host`, and none of the credentials that were given under another name.

use std::net::IpAddr;

use highwater_metadata::settings::{Settings, keys};
use hyper::HeaderMap;
use hyper::header::HOST;
use hyper::http::uri::Authority;

/// Whether the request may be answered with records. An error is a sentence for the visitor.
pub(super) fn check(
    settings: &Settings,
    headers: &HeaderMap,
    has_logged_in: bool,
) -> Result<(), &'static str> {
    // Only browsers send it. `none` is a URL that was typed.
    let site = headers.get("sec-fetch-site");
    if site.is_some_and(|site| site != "same-origin" && site != "none") {
        return Err("Another site may not ask for them.");
    }
    if has_logged_in {
        return Ok(());
    }
    if !settings.get(&keys::HTTP_ANONYMOUS_RECORDS) {
        return Err("They need a login, unless the node has http.records.anonymous.enable=true.");
    }
    let host = headers.get(HOST).and_then(|host| host.to_str().ok());
    match host.is_some_and(|host| is_own(host, &settings.get(&keys::HTTP_HOST_NAMES))) {
        true => Ok(()),
        false => Err(
            "Without a login, they are shown only at an IP address, at localhost, or under a name \
             that is in the node's http.host.names.",
        ),
    }
}

/// Whether no stranger can have pointed this host at the node.
fn is_own(host: &str, names: &[String]) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']);
    host.parse::<IpAddr>().is_ok()
        || host.eq_ignore_ascii_case("localhost")
        || names.iter().any(|name| name.eq_ignore_ascii_case(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_and_listed_names_are_the_nodes_own() {
        let names = ["kafka1.example".to_owned()];
        for own in [
            "127.0.0.1:80",
            "[::1]:9292",
            "LocalHost",
            "Kafka1.example:1",
        ] {
            assert!(is_own(own, &names), "{own}");
        }
        for other in [
            "",
            "other.example",
            "127.0.0.1.other.example",
            "localhost.other.example:80",
            "a.kafka1.example",
            "localhost@other.example",
        ] {
            assert!(!is_own(other, &names), "{other}");
        }
    }
}
