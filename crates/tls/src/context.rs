//! The TLS of one listener or one kind of connection, which follows its stores as they change.
//!
//! A connection keeps the configuration that it began with, so a change drops none. A store that
//! would not work, or that would change who the node is, is refused and the old one stays in use.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use highwater_security::{ChannelSettings, Principal};
use parking_lot::{Mutex, RwLock};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ServerConfig};

use crate::certificate::Certificate;
use crate::config::{Clock, Config, unix_time};
use crate::error::{date, explain_certificate};
use crate::identity::Identity;
use crate::settings::{Files, StoreSettings, TlsSettings};
use crate::verify::Trust;
use crate::watched::{Refreshed, Watched};
use crate::{Expiry, TlsError};

pub struct Tls {
    settings: TlsSettings,
    clock: Clock,
    in_use: RwLock<InUse>,
    watched: Mutex<(Watched<Identity>, Watched<Arc<Trust>>)>,
    /// Apart from `watched`, which is locked while a disk may hang.
    has_refused_store: AtomicBool,
}

#[derive(Clone)]
struct InUse {
    identity: Option<Identity>,
    trust: Option<Arc<Trust>>,
    config: Config,
}

impl Tls {
    pub fn load(
        channel: &ChannelSettings,
        files: Files<'_>,
        clock: Clock,
    ) -> Result<Self, TlsError> {
        let settings = TlsSettings::read(channel)?;
        let (mut keys, mut trusted) = (Watched::default(), Watched::default());
        let (mut identity, mut trust) = (None, None);
        if let Some(store) = &settings.key_store {
            keys.in_use = store.read(files)?;
            identity = Some(open_identity(store, &keys.in_use, clock())?);
        }
        if let Some(store) = &settings.trust_store {
            trusted.in_use = store.read(files)?;
            trust = Some(open_trust(store, &trusted.in_use, &settings)?);
        }
        Ok(Self {
            in_use: RwLock::new(InUse::new(&settings, &clock, identity, trust)?),
            settings,
            clock,
            watched: Mutex::new((keys, trusted)),
            has_refused_store: AtomicBool::new(false),
        })
    }

    /// For the next connection, if this is a listener's.
    pub fn server_config(&self) -> Option<Arc<ServerConfig>> {
        match &self.in_use.read().config {
            Config::Server(config) => Some(config.clone()),
            Config::Client(_) => None,
        }
    }

    /// For the next connection, if this is a client's.
    pub fn client_config(&self) -> Option<Arc<ClientConfig>> {
        match &self.in_use.read().config {
            Config::Client(config) => Some(config.clone()),
            Config::Server(_) => None,
        }
    }

    /// The user that a client's certificate names, once the handshake has accepted it.
    pub fn principal(&self, certificate: &CertificateDer<'_>) -> Result<Principal, TlsError> {
        let subject = Certificate::parse(certificate)?.subject;
        let name = self.settings.rules.apply(&subject).ok_or_else(|| {
            TlsError::new(format!(
                "no rule of ssl.principal.mapping.rules matches {subject}"
            ))
        })?;
        Ok(Principal::user(&name))
    }

    /// The first to expire of our certificate, its chain, and the authority above that.
    pub fn expiry(&self) -> Option<Expiry> {
        let in_use = self.in_use.read();
        let Identity { own, issuers, .. } = in_use.identity.as_ref()?;
        let top = issuers.last().unwrap_or(own);
        let trusted = in_use.trust.iter().flat_map(|trust| &trust.certificates);
        let authority =
            (trusted.filter(|it| it.subject == top.issuer)).max_by_key(|it| it.valid_until_ms);
        let all = [own].into_iter().chain(issuers).chain(authority);
        all.map(Certificate::expiry).min()
    }

    /// What the operator should be told at the start. One listener's expired certificate does
    /// not stop a node, which would take its partitions down too.
    pub fn warnings(&self) -> Vec<String> {
        let untimely = self.check_dates(&self.in_use.read()).err();
        let mut warnings = self.settings.warnings.clone();
        warnings.extend(untimely.map(|fault| fault.to_string()));
        warnings
    }

    /// Whether [`Self::refresh`] has any file to look at.
    pub fn has_files(&self) -> bool {
        let stores = [&self.settings.key_store, &self.settings.trust_store];
        stores.into_iter().flatten().any(StoreSettings::is_file)
    }

    /// Reads the files again. A change counts once two calls in a row have seen it, so that a
    /// file is not taken while it is being written. Each refusal is reported once.
    pub fn refresh(&self, files: Files<'_>) -> Vec<Refreshed> {
        let (settings, now_ms) = (&self.settings, (self.clock)());
        let (keys, trusted) = &mut *self.watched.lock();
        let identity = keys.look(settings.key_store.as_ref(), files, |store, bytes| {
            open_identity(store, bytes, now_ms)
        });
        let trust = trusted.look(settings.trust_store.as_ref(), files, |store, bytes| {
            open_trust(store, bytes, settings)
        });

        // A move to another authority may change both, and then neither works alone. But a bad
        // key store must not keep a withdrawn authority trusted.
        let together = match (&identity, &trust) {
            (Some(Ok(identity)), Some(Ok(trust))) => self
                .replace(Some(identity.clone()), Some(trust.clone()))
                .is_ok(),
            _ => false,
        };
        let mut outcomes = Vec::new();
        if let Some(trust) = trust {
            outcomes.extend(trusted.settle(trust.and_then(|trust| {
                let count = trust.certificates.len();
                if !together {
                    self.replace(None, Some(trust))?;
                }
                Ok(format!(
                    "a new trust store, whose certificates number {count}"
                ))
            })));
        }
        if let Some(identity) = identity {
            outcomes.extend(keys.settle(identity.and_then(|identity| {
                let (subject, until) = (identity.own.subject.clone(), identity.own.valid_until_ms);
                if !together {
                    self.replace(Some(identity), None)?;
                }
                let until = date(until);
                Ok(format!(
                    "a new certificate for {subject}, which is valid until {until}"
                ))
            })));
        }
        let is_refused = keys.is_refused() || trusted.is_refused();
        self.has_refused_store.store(is_refused, Relaxed);
        outcomes
    }

    /// Whether a store's file holds something that the last refresh would not take.
    pub fn has_refused_store(&self) -> bool {
        self.has_refused_store.load(Relaxed)
    }

    fn replace(
        &self,
        identity: Option<Identity>,
        trust: Option<Arc<Trust>>,
    ) -> Result<(), TlsError> {
        let old = self.in_use.read().clone();
        let has_new_key = identity.is_some();
        let (identity, trust) = (
            identity.or(old.identity.clone()),
            trust.or(old.trust.clone()),
        );
        let new = InUse::new(&self.settings, &self.clock, identity, trust)?;
        self.check_change(&old, &new, has_new_key)?;
        *self.in_use.write() = new;
        Ok(())
    }

    /// Refuses the stores of `next` wherever a change of this one's files to them would be.
    pub fn check_successor(&self, next: &Self) -> Result<(), TlsError> {
        let (old, new) = (self.in_use.read().clone(), next.in_use.read().clone());
        let certificate = |it: &InUse| it.identity.as_ref().map(|it| it.own.der.clone());
        self.check_change(&old, &new, certificate(&old) != certificate(&new))
    }

    fn check_change(&self, old: &InUse, new: &InUse, has_new_key: bool) -> Result<(), TlsError> {
        if has_new_key {
            self.check_dates(new)?;
            self.check_names(old, new)?;
        }
        // The other nodes are taken to trust what this one does.
        if self.settings.is_between_nodes {
            for as_server in [true, false] {
                if self.check_trusts_itself(old, as_server).is_ok() {
                    self.check_trusts_itself(new, as_server)?;
                }
            }
        }
        Ok(())
    }

    fn check_dates(&self, in_use: &InUse) -> Result<(), TlsError> {
        let Some(Identity { own, .. }) = &in_use.identity else {
            return Ok(());
        };
        match own.untimely_at((self.clock)()) {
            Some(fault) => Err(TlsError::new(format!(
                "the certificate {} {fault}",
                own.subject
            ))),
            None => Ok(()),
        }
    }

    /// Another subject has other rights, and a host that is left out can no longer be reached.
    fn check_names(&self, old: &InUse, new: &InUse) -> Result<(), TlsError> {
        let (Some(Identity { own: old, .. }), Some(Identity { own: new, .. })) =
            (&old.identity, &new.identity)
        else {
            return Ok(());
        };
        if old.subject != new.subject && !self.settings.allows_new_subject {
            return Err(TlsError::new(format!(
                "the new certificate is for {} and not {}, which needs ssl.allow.dn.changes or a restart",
                new.subject, old.subject
            )));
        }
        let kept = new.hosts();
        match old.hosts().iter().find(|host| !kept.contains(host)) {
            Some(host) if !self.settings.allows_fewer_hosts => Err(TlsError::new(format!(
                "the new certificate leaves out the host {host}, which needs ssl.allow.san.changes or a restart"
            ))),
            _ => Ok(()),
        }
    }

    fn check_trusts_itself(&self, in_use: &InUse, as_server: bool) -> Result<(), TlsError> {
        let (Some(identity), Some(trust)) = (&in_use.identity, &in_use.trust) else {
            return Ok(());
        };
        let (own, issuers) = (&identity.own, &identity.certified.cert[1..]);
        // An expired certificate must not let an untrusted one in after it.
        let now = unix_time((self.clock)().min(own.valid_until_ms));
        let checked = match as_server {
            true => trust.check_server(&own.der, issuers, now),
            false => trust.check_client(&own.der, issuers, now),
        };
        checked.map(drop).map_err(|error| {
            let fault = match &error {
                rustls::Error::InvalidCertificate(fault) => explain_certificate(fault),
                other => format!("is refused: {other}"),
            };
            let subject = &own.subject;
            TlsError::new(format!("the other nodes would find that {subject} {fault}"))
        })
    }
}

impl InUse {
    fn new(
        settings: &TlsSettings,
        clock: &Clock,
        identity: Option<Identity>,
        trust: Option<Arc<Trust>>,
    ) -> Result<Self, TlsError> {
        Ok(Self {
            config: Config::new(settings, clock, identity.as_ref(), trust.clone())?,
            identity,
            trust,
        })
    }
}

fn open_identity(store: &StoreSettings, bytes: &[u8], now_ms: i64) -> Result<Identity, TlsError> {
    Identity::choose(&store.open(bytes)?, now_ms).map_err(|predicate| store.fault(predicate))
}

fn open_trust(
    store: &StoreSettings,
    bytes: &[u8],
    settings: &TlsSettings,
) -> Result<Arc<Trust>, TlsError> {
    let trust = Trust::new(store.open(bytes)?.trusted, &settings.provider);
    trust
        .map(Arc::new)
        .map_err(|predicate| store.fault(predicate))
}
