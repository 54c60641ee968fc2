//! Listeners that anyone can use, nodes that ignore the ACLs, and certificates that run out.

use std::collections::BTreeMap;

use highwater_metadata::condition::Conditions;
use highwater_metadata::settings::keys;
use highwater_protocol::NodeId;
use serde::Serialize;

use crate::words::{name_nodes, named, spell_duration};

named! {
    /// What is wrong with a node's protection, worst first.
    WeaknessKind {
        ExpiredCertificate = "expired-certificate",
        IgnoredAcls = "ignored-acls",
        ExpiringCertificate = "expiring-certificate",
        RefusedStore = "refused-store",
        OpenListener = "open-listener",
        OpenHttpListener = "open-http-listener",
    }
}

/// One weakness, and all the nodes that have it.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Weakness {
    pub kind: WeaknessKind,
    pub nodes: Vec<NodeId>,
    pub text: String,
}

pub(crate) fn weaknesses(conditions: &Conditions) -> Vec<Weakness> {
    // By the certificate's subject or the listener's name: the nodes, and the least time left.
    let mut found = BTreeMap::<_, (Vec<NodeId>, i64)>::new();
    for (&node, condition) in conditions {
        let mut note = |kind, name: &str, left_ms: i64| {
            let entry = found.entry((kind, name.to_owned()));
            let (nodes, least_ms) = entry.or_insert((Vec::new(), left_ms));
            *least_ms = left_ms.min(*least_ms);
            if !nodes.contains(&node) {
                nodes.push(node);
            }
        };
        let told = &condition.protection;
        for certificate in &told.expiring {
            let kind = match certificate.left_ms {
                ..0 => WeaknessKind::ExpiredCertificate,
                _ => WeaknessKind::ExpiringCertificate,
            };
            note(kind, &certificate.subject, certificate.left_ms);
        }
        if told.ignores_acls {
            note(WeaknessKind::IgnoredAcls, "", 0);
        }
        if told.has_refused_store {
            note(WeaknessKind::RefusedStore, "", 0);
        }
        for name in &told.open_listeners {
            match name == keys::HTTP_LISTENER.name() {
                true => note(WeaknessKind::OpenHttpListener, name, 0),
                false => note(WeaknessKind::OpenListener, name, 0),
            }
        }
    }
    let describe = |((kind, name), (nodes, left_ms)): ((_, String), (Vec<_>, i64))| {
        let text = explain(kind, &name, &name_nodes("node", &nodes, "and"), left_ms);
        Weakness { kind, nodes, text }
    };
    found.into_iter().map(describe).collect()
}

fn explain(kind: WeaknessKind, name: &str, nodes: &str, left_ms: i64) -> String {
    let span = spell_duration(left_ms.unsigned_abs());
    let remedy = "Renew it in its store. A file is read again without a restart.";
    match kind {
        WeaknessKind::ExpiredCertificate => format!(
            "The certificate {name} of {nodes} expired {span} ago, so new connections fail. {remedy}"
        ),
        WeaknessKind::ExpiringCertificate => {
            format!("The certificate {name} of {nodes} expires in {span}. {remedy}")
        }
        WeaknessKind::IgnoredAcls => format!(
            "The cluster's ACLs are not enforced on {nodes}, so anyone who can connect there may do \
             everything. Set authorizer.class.name on every node."
        ),
        WeaknessKind::RefusedStore => format!(
            "A changed key store or trust store of {nodes} was refused, and the old one is in use. \
             The node's log says why. Mend it before the next start, which would read it."
        ),
        WeaknessKind::OpenListener => format!(
            "The listener {name} of {nodes} is not on a loopback address, and asks for neither a \
             login nor a certificate. Anyone who can reach it is User:ANONYMOUS. Make it SASL_SSL, \
             or SSL with ssl.client.auth=required."
        ),
        WeaknessKind::OpenHttpListener => format!(
            "The http.listener of {nodes} is not on a loopback address, and asks for neither a \
             login nor a certificate. Anyone who can reach it sees the topics, their settings and \
             the groups, and also records if http.records.anonymous.enable is set. Set \
             authorizer.class.name, or give it accounts with \
             listener.name.http.plain.sasl.jaas.config."
        ),
    }
}

#[cfg(test)]
mod tests {
    use highwater_metadata::condition::Condition;
    use highwater_metadata::protection::Expiring;

    use super::*;

    #[test]
    fn nodes_with_one_certificate_share_a_finding_and_the_expired_come_first() {
        let with = |id, left_ms| {
            let (mut condition, subject) = (Condition::default(), "CN=kafka".to_owned());
            condition.protection.expiring = vec![Expiring { subject, left_ms }; 2];
            (NodeId(id), condition)
        };
        let found = weaknesses(&[with(1, 9_000), with(2, 5_000), with(3, -1_000)].into());
        let [expired, expiring] = &found[..] else {
            panic!("{found:?}");
        };
        assert!(expired.text.contains("of node 3 expired 1 s ago"));
        assert!(expiring.text.contains("of nodes 1 and 2 expires in 5 s"));
    }
}
