//! Decides who may see the page and the metrics, which names they are shown, and whether
//! they may be shown records.

use std::net::IpAddr;
use std::sync::Arc;

use highwater_host::now;
use highwater_metadata::redaction::Viewer;
use highwater_rpc::BasicLogin;
use highwater_security::Principal;
use highwater_security::acl::{
    Acls, CLUSTER_NAME, Denial, Denials, Operation, Policy, Requester, ResourceType,
};
use highwater_security::sasl::ScramLookup;
use hyper::StatusCode;
use hyper::header::AUTHORIZATION;
use hyper::http::request::Parts;
use tracing::warn;

use super::{Monitors, origin};

pub(super) struct Gate {
    /// Absent without an authorizer.
    policy: Option<Arc<Policy>>,
    /// Present with an authorizer, or if the listener has accounts of its own.
    login: Option<BasicLogin>,
    pub denials: Denials,
}

/// A status, and the sentence that goes with it.
pub(super) type Refused = (StatusCode, String);

/// Someone who has been let in.
pub(super) struct Visitor {
    /// Absent without an authorizer. Whoever gets in then sees every name.
    pub viewer: Option<Viewer>,
    /// Who it has shown itself to be, by a password or a certificate.
    pub user: Option<Principal>,
    /// It is anonymous, and the listener takes logins.
    pub may_log_in: bool,
    /// Whether it is shown the records that the ACLs let it read, or else why not.
    pub records: Result<(), &'static str>,
}

impl Gate {
    pub fn new(monitors: &Monitors) -> anyhow::Result<Self> {
        let policy = monitors.settings.acl_policy();
        let channel = monitors.settings.http_channel();
        let asks = monitors.settings.has_http_logins();
        let login = asks.then(|| BasicLogin::build(&monitors.host, &channel));
        Ok(Self {
            policy,
            login: login.transpose().map_err(anyhow::Error::msg)?,
            denials: Denials::default(),
        })
    }

    /// Lets in whoever may describe the cluster.
    pub async fn admit(
        &self,
        monitors: &Monitors,
        request: &Parts,
        address: IpAddr,
        certificate: Option<Principal>,
    ) -> Result<Visitor, Refused> {
        let identified = self.identify(monitors, request, address, certificate);
        let principal = identified.await?;
        let user = Some(principal.clone()).filter(|it| *it != Principal::anonymous());
        let viewer = self.authorize(monitors, principal, address)?;
        let records = match viewer.is_none() && !monitors.image().acls().is_empty() {
            true => Err("The cluster has ACLs, and this node has no authorizer to apply them."),
            false => origin::check(&monitors.settings, &request.headers, user.is_some()),
        };
        Ok(Visitor {
            may_log_in: user.is_none() && self.login.is_some(),
            viewer,
            user,
            records,
        })
    }

    fn authorize(
        &self,
        monitors: &Monitors,
        principal: Principal,
        address: IpAddr,
    ) -> Result<Option<Viewer>, Refused> {
        let Some(policy) = self.policy.clone() else {
            return match self.login.is_some() && principal == Principal::anonymous() {
                true => Err((StatusCode::UNAUTHORIZED, "this needs a login".to_owned())),
                false => Ok(None),
            };
        };
        let requester = Requester {
            policy,
            principal,
            address,
        };
        let (operation, kind) = (Operation::Describe, ResourceType::Cluster);
        let acls = acls(monitors);
        let decision = requester.decide(acls.as_ref(), operation, kind, CLUSTER_NAME);
        if decision.is_allowed() {
            return Ok(Some(Viewer::new(requester, acls.unwrap_or_default())));
        }

        let denial = Denial {
            principal: &requester.principal,
            address,
            operation,
            kind,
            name: CLUSTER_NAME,
        };
        if self.denials.record(denial.principal, now()) {
            warn!("denied an HTTP request: {denial}, since {decision}");
        }
        Err(match denial.principal {
            it if *it == Principal::anonymous() => (StatusCode::UNAUTHORIZED, denial.to_string()),
            _ if acls.is_none() => (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{denial}: {decision}"),
            ),
            _ => (StatusCode::FORBIDDEN, denial.to_string()),
        })
    }

    /// As on a listener with SASL, a login outranks a certificate.
    async fn identify(
        &self,
        monitors: &Monitors,
        request: &Parts,
        address: IpAddr,
        certificate: Option<Principal>,
    ) -> Result<Principal, Refused> {
        let (Some(login), Some(header)) = (&self.login, request.headers.get(AUTHORIZATION)) else {
            return Ok(certificate.unwrap_or_else(Principal::anonymous));
        };
        // A node that has its ACLs has current metadata.
        let image = acls(monitors).map(|_| monitors.image());
        let checked = login.check(header.as_bytes(), address, |user, mechanism| match &image {
            Some(image) => image.scram_users().find(user, mechanism),
            None => ScramLookup::NotLoaded,
        });
        let refusal = "the user name or password is wrong, or this node cannot check it yet";
        (checked.await).ok_or_else(|| (StatusCode::UNAUTHORIZED, refusal.to_owned()))
    }
}

/// In a process with both roles, the controller has each change first.
fn acls(monitors: &Monitors) -> Option<Acls> {
    let of_controller = monitors.controller.as_ref().and_then(|it| it.acls());
    of_controller.or_else(|| monitors.broker.as_ref()?.acls())
}
