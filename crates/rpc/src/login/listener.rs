//! What the connections of one listener share to check logins.

use std::sync::Arc;
use std::time::Duration;

use highwater_host::{CpuPool, CpuShare, Host};
use highwater_security::sasl::oauth::Bearer;
use highwater_security::sasl::{
    ListenerLogins, Mechanism, ScramCredential, ScramLookup, ScramMechanism, ValidToken,
};
use highwater_security::{ChannelSettings, Secret};
use tokio::sync::Semaphore;
use tracing::warn;

use super::counts;
use super::key_cache::KeyCache;
use super::verdict::Denial;
use crate::intake::Intake;

/// Finds a SCRAM user in the metadata.
pub(crate) type Lookup<'a> = &'a dyn Fn(&str, ScramMechanism) -> ScramLookup;

/// The memory for large tokens that are still arriving. It is apart from that for requests, so
/// nobody can take that without a login.
const INTAKE_BYTES: usize = 32 << 20;

pub(crate) struct Logins {
    pub(super) host: Host,
    /// Such as "the listener OUTSIDE".
    pub(super) name: String,
    pub(super) settings: ListenerLogins,
    pub(super) intake: Intake,
    /// However many clients wait, other costly work has only this many checks ahead of it.
    checks: Semaphore,
    is_between_nodes: bool,
    keys: Option<Arc<KeyCache>>,
    /// For a cluster that has no key for decoys, since it has never stored a user.
    own_decoy_key: Secret<u128>,
}

impl Logins {
    /// None if the protocol has no SASL.
    pub fn open(host: &Host, channel: &ChannelSettings) -> Result<Option<Arc<Self>>, String> {
        if !channel.protocol().has_sasl() {
            return Ok(None);
        }
        let logins = Self::read(host, channel)?;
        for warning in &logins.settings.warnings {
            warn!("on {channel}, {warning}");
        }
        for (mechanism, _) in &logins.settings.mechanisms {
            counts::announce(mechanism.name());
        }
        logins.keys.iter().for_each(KeyCache::prefetch);
        Ok(Some(Arc::new(logins)))
    }

    /// Reads the settings and the files, and starts nothing.
    pub fn read(host: &Host, channel: &ChannelSettings) -> Result<Self, String> {
        let settings = ListenerLogins::read(
            channel,
            &|path, most| host.disk().read_up_to(path, most),
            &|| host.random(),
        )?;
        Self::new(host, channel, settings)
    }

    pub(super) fn new(
        host: &Host,
        channel: &ChannelSettings,
        settings: ListenerLogins,
    ) -> Result<Self, String> {
        let keys = (settings.tokens.as_ref()).map(|tokens| KeyCache::open(host, tokens));
        Ok(Self {
            host: host.clone(),
            name: channel.to_string(),
            intake: Intake::new(INTAKE_BYTES),
            checks: Semaphore::new(host.data_threads().div_ceil(2)),
            is_between_nodes: channel.is_between_nodes(),
            keys: keys.transpose()?,
            settings,
            own_decoy_key: Secret::new(host.random()),
        })
    }

    pub(super) fn enabled(&self) -> impl Iterator<Item = Mechanism> {
        let mechanisms = self.settings.mechanisms.iter();
        mechanisms.map(|&(mechanism, _)| mechanism)
    }

    pub(super) fn lifetime_max(&self, mechanism: Mechanism) -> Option<Duration> {
        let mut mechanisms = self.settings.mechanisms.iter();
        mechanisms.find(|(it, _)| *it == mechanism)?.1
    }

    /// The user's credential, and whether it is a decoy. The node's file outranks the metadata.
    pub(super) fn scram_credential(
        &self,
        user: &str,
        mechanism: ScramMechanism,
        lookup: Lookup<'_>,
    ) -> Result<(ScramCredential, bool), Denial> {
        if let Some(credential) = self.settings.scram_users.find(user, mechanism) {
            return Ok((credential.clone(), false));
        }
        match lookup(user, mechanism) {
            ScramLookup::Found(credential) => Ok((credential, false)),
            ScramLookup::Unknown(key) => {
                let key = key.as_ref().unwrap_or(&self.own_decoy_key);
                Ok((ScramCredential::decoy(mechanism, user, key), true))
            }
            ScramLookup::NotLoaded => Err(Denial::Undecided(
                "the user is not in sasl.scram.users, and this node has no current metadata",
            )),
        }
    }

    /// Runs a hash or a signature check on the compute threads. It has the lower priority, unless
    /// a node may be waiting for it.
    pub(super) async fn compute<T: Send + 'static>(
        &self,
        check: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let _turn = self.checks.acquire().await;
        let share = match self.is_between_nodes {
            true => CpuShare::on(CpuPool::Peers),
            false => CpuShare::presumed_costly(),
        };
        self.host.compute(&share, check).await
    }

    pub(super) async fn check_token(self: Arc<Self>, bearer: Bearer) -> Result<ValidToken, Denial> {
        const NO_KEYS: Denial = Denial::Undecided("the JWKS cannot be read");

        let cache = self.keys.as_ref().ok_or(NO_KEYS)?;
        let keys = cache.for_token(&bearer).await.ok_or(NO_KEYS)?;
        let logins = self.clone();
        let check = move || -> Result<ValidToken, Denial> {
            let rules = &logins.settings.tokens.as_ref().ok_or(NO_KEYS)?.rules;
            Ok(bearer.check(&keys, rules, logins.host.wall_clock_ms())?)
        };
        self.compute(check).await
    }
}
