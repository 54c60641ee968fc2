//! Charges one connection's requests to its tenant, and says when the next one may be read.
//!
//! A request that exceeds a quota is still served. Its answer says how long the client should
//! wait, and the connection is not read for that long. Meanwhile it holds no buffer memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_host::now;
use highwater_protocol::messages::ApiKey;
use highwater_protocol::{Frame, Header, Request};
use highwater_security::quota::{Account, Quota, Quotas};
use parking_lot::Mutex;

use super::{ClientQuotas, REQUEST_QUOTAS};
use crate::state::MetadataCache;

/// A muted connection looks this often whether the quotas have changed.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A connection's first write waits for its tenant's debt, or else reconnecting would escape the
/// quota. Its client has not been told to wait, so this stays well below clients' timeouts.
const INHERITED_DELAY_MAX: Duration = Duration::from_secs(5);

/// A fetch beyond the tenant's credit returns about this long's worth, so that waits are short.
const FETCH_DELAY: Duration = Duration::from_millis(250);

/// The accounts of one user and client id, under one set of quotas.
#[derive(Default)]
struct Tenant {
    quotas: Quotas,
    client_id: String,
    accounts: Vec<(Quota, Arc<Account>)>,
}

impl Tenant {
    fn account(&self, quota: Quota) -> Option<&Account> {
        let found = self.accounts.iter().find(|(it, _)| *it == quota);
        found.map(|(_, account)| &**account)
    }
}

#[derive(Default)]
struct State {
    /// Absent until the connection has shown who it is.
    user: Option<String>,
    tenant: Option<Arc<Tenant>>,
    muted_until: Option<Instant>,
    has_produced: bool,
    has_fetched: bool,
}

impl State {
    fn mute_for(&mut self, delay: Duration) {
        if !delay.is_zero() {
            self.muted_until = self.muted_until.max(Some(now() + delay));
        }
    }
}

/// One connection's standing with the quotas.
pub(crate) struct Tenancy {
    broker: Arc<ClientQuotas>,
    state: Mutex<State>,
}

impl Tenancy {
    pub fn new(broker: Arc<ClientQuotas>) -> Self {
        let state = Mutex::default();
        Self { broker, state }
    }

    /// What comes before a login is charged to nobody, or strangers could slow each other's logins.
    pub fn set_user(&self, user: &str) {
        let mut state = self.state.lock();
        if state.user.as_deref() != Some(user) {
            (state.user, state.tenant) = (Some(user.to_owned()), None);
        }
    }

    /// Looks the accounts up anew if the quotas or the client id have changed. Without an id, the
    /// last one counts.
    fn tenant<'a>(
        &self,
        state: &'a mut State,
        quotas: &Quotas,
        client_id: Option<&str>,
    ) -> Option<&'a Arc<Tenant>> {
        let known = state.tenant.as_ref();
        let client_id = client_id.or(known.map(|it| &*it.client_id)).unwrap_or("");
        let has_same_quotas = known.is_some_and(|it| it.quotas.is_clone_of(quotas));
        if !has_same_quotas || known.is_some_and(|it| it.client_id != client_id) {
            let names = (state.user.as_deref()?, client_id);
            let open = |quota| Some((quota, self.broker.account(quotas, quota, names)?));
            state.tenant = Some(Arc::new(Tenant {
                quotas: quotas.clone(),
                client_id: client_id.to_owned(),
                accounts: REQUEST_QUOTAS.into_iter().filter_map(open).collect(),
            }));
            // If the debt still stands, the next request brings the wait back.
            state.muted_until = state.muted_until.filter(|_| has_same_quotas);
        }
        state.tenant.as_ref()
    }

    /// When to ask again, unless a request with this key may be read now.
    pub fn muted_until(&self, metadata: &MetadataCache, key: i16) -> Option<Instant> {
        let state = &mut *self.state.lock();
        let inherits =
            key == ApiKey::Produce as i16 && !std::mem::replace(&mut state.has_produced, true);
        if !inherits && state.muted_until.is_none() {
            return None;
        }

        let (image, now) = (metadata.image(), now());
        let tenant = self.tenant(state, image.quotas(), None)?;
        if let Some(account) = tenant.account(Quota::Produce).filter(|_| inherits) {
            let debt = account.delay(now);
            state.mute_for(debt.min(INHERITED_DELAY_MAX));
        }
        state.muted_until = state.muted_until.filter(|&until| until > now);
        Some(state.muted_until?.min(now + RECHECK_INTERVAL))
    }

    /// Begins to charge for a request, unless its sender has no quota.
    pub fn meter(self: &Arc<Self>, quotas: &Quotas, request: &Request) -> Option<Meter> {
        if quotas.is_empty() {
            return None;
        }
        let state = &mut *self.state.lock();
        let tenant = self.tenant(state, quotas, Some(&request.client_id))?;
        let tenant = (!tenant.accounts.is_empty()).then(|| tenant.clone())?;
        let meter = Meter {
            tenancy: self.clone(),
            tenant,
            header: request.header,
            busy: Duration::ZERO,
        };
        if request.header.api() == Some(ApiKey::Produce) {
            let bytes = request.size() + request.client_id.len();
            meter.charge(state, Quota::Produce, bytes as f64);
        }
        Some(meter)
    }

    /// The most that the fetch which is being handled should return. It is 0 for a connection's
    /// first while its tenant is in debt, since that connection has not waited its turn yet.
    pub fn fetch_bytes_max(&self, quotas: &Quotas) -> usize {
        if quotas.is_empty() {
            return usize::MAX;
        }
        let state = &mut *self.state.lock();
        let is_first = !std::mem::replace(&mut state.has_fetched, true);
        let account = (state.tenant.as_ref()).and_then(|it| it.account(Quota::Fetch));
        match account {
            None => usize::MAX,
            Some(account) if is_first && !account.delay(now()).is_zero() => 0,
            Some(account) => (account.affordable(FETCH_DELAY, now()) as usize).max(1),
        }
    }
}

/// Charges for one request. Its time is charged even if it fails or is given up.
pub(crate) struct Meter {
    tenancy: Arc<Tenancy>,
    tenant: Arc<Tenant>,
    header: Header,
    /// Not yet charged.
    busy: Duration,
}

impl Meter {
    /// Counts the time of one step of the request's handling. Waits between steps are free.
    pub fn time<T>(&mut self, step: impl FnOnce() -> T) -> T {
        if self.tenant.account(Quota::RequestTime).is_none() {
            return step();
        }
        let began = now();
        let outcome = step();
        self.busy += now() - began;
        outcome
    }

    /// Charges what is left, and tells the client how long it must wait.
    pub fn finish(mut self, response: Option<&mut Frame>) {
        let tenancy = self.tenancy.clone();
        let state = &mut *tenancy.state.lock();
        self.charge_time(state);
        match (self.header.api(), &response) {
            (Some(ApiKey::Fetch), Some(frame)) => {
                self.charge(state, Quota::Fetch, frame.size() as f64);
            }
            // Their handlers have charged, since only they know the partitions.
            (Some(ApiKey::CreateTopics | ApiKey::CreatePartitions | ApiKey::DeleteTopics), _) => {
                self.charge(state, Quota::Mutations, 0.0);
            }
            _ => {}
        }
        if let Some((frame, until)) = response.zip(state.muted_until) {
            (self.header).set_throttle_time(frame, until.saturating_duration_since(now()));
        }
    }

    fn charge_time(&mut self, state: &mut State) {
        let percent_seconds = 100.0 * std::mem::take(&mut self.busy).as_secs_f64();
        self.charge(state, Quota::RequestTime, percent_seconds);
    }

    fn charge(&self, state: &mut State, quota: Quota, amount: f64) {
        if let Some(account) = self.tenant.account(quota)
            && let delay = account.charge(amount, now())
            && !delay.is_zero()
        {
            account.count_throttled();
            self.tenancy.broker.count_throttled(quota, delay);
            state.mute_for(delay);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if !self.busy.is_zero() {
            let tenancy = self.tenancy.clone();
            self.charge_time(&mut tenancy.state.lock());
        }
    }
}
