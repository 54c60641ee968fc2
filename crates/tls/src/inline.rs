//! Turns a client's stores into settings that name no file, so that other machines can use them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use highwater_security::{ChannelSettings, Secret};
use rustls::pki_types::PrivateKeyDer;

use crate::certificate::Certificate;
use crate::settings::TlsSettings;
use crate::{Files, TlsError};

/// The PEM settings that stand for the channel's key store and trust store, whatever their
/// format. The key is not encrypted. Without a trust store each machine trusts its own authorities.
pub fn inline_stores(
    channel: &ChannelSettings,
    files: Files<'_>,
) -> Result<Vec<(&'static str, Secret)>, TlsError> {
    let (settings, mut inline) = (TlsSettings::read(channel)?, Vec::new());
    if let Some(store) = &settings.key_store {
        let opened = store.open(&store.read(files)?)?;
        let keys = opened.keys.iter().map(|key| {
            let label = match key {
                PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
                PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
                _ => "PRIVATE KEY",
            };
            section(label, key.secret_der())
        });
        inline.push(("ssl.keystore.key", Secret::new(keys.collect())));
        inline.push(("ssl.keystore.certificate.chain", pem(&opened.certificates)));
    }
    let names = ["ssl.truststore.location", "ssl.truststore.certificates"];
    let is_named = (names.iter()).any(|name| channel.get(name).is_some_and(|it| !it.is_empty()));
    if let Some(store) = settings.trust_store.as_ref().filter(|_| is_named) {
        let trusted = store.open(&store.read(files)?)?.trusted;
        // A blank setting would fall back to the machine's authorities.
        if trusted.is_empty() {
            return Err(store.fault("has no certificate"));
        }
        inline.push(("ssl.truststore.certificates", pem(&trusted)));
    }
    Ok(inline)
}

fn pem(certificates: &[Certificate]) -> Secret {
    let sections = certificates
        .iter()
        .map(|it| section("CERTIFICATE", &it.der));
    Secret::new(sections.collect())
}

fn section(label: &str, der: &[u8]) -> String {
    let body = STANDARD.encode(der);
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
}
