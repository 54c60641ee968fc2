//! What each path answers.

use std::net::SocketAddr;

use bytes::Bytes;
use highwater_security::Principal;
use http_body_util::Full;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use super::access::{Gate, Refused};
use super::page::{self, Page};
use super::requests::Requests;
use super::{Monitors, metrics};

type Response = hyper::Response<Full<Bytes>>;

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The browser may load nothing from anywhere else, run nothing that is written inline, and make
/// no markup from text.
const POLICY: &str = "default-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'; \
                      form-action 'none'; require-trusted-types-for 'script'";

const RESOURCE_POLICY: HeaderName = HeaderName::from_static("cross-origin-resource-policy");

const CHALLENGE: &str = r#"Basic realm="Highwater", charset="UTF-8""#;

pub(super) struct Routes {
    monitors: Monitors,
    gate: Gate,
    requests: Requests,
    page: Page,
}

impl Routes {
    pub fn new(monitors: Monitors) -> anyhow::Result<Self> {
        Ok(Self {
            gate: Gate::new(&monitors)?,
            requests: Requests::of(monitors.broker.as_ref()),
            page: Page::new(&monitors)?,
            monitors,
        })
    }

    /// `certificate` is the user that the client's certificate stands for, if it showed one.
    pub async fn answer(
        &self,
        request: &Parts,
        address: SocketAddr,
        certificate: Option<Principal>,
    ) -> Response {
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            let mut refusal = respond(
                StatusCode::METHOD_NOT_ALLOWED,
                TEXT,
                "this server is read-only\n",
            );
            refusal
                .headers_mut()
                .insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return refusal;
        }
        // An orchestrator's probe has no login, and these tell of nothing but this node.
        match request.uri.path() {
            "/healthz" => return check(self.fault()),
            "/readyz" => return check(self.fault().or(self.monitors.unreadiness())),
            _ => {}
        }
        let admitted = (self.gate).admit(&self.monitors, request, address.ip(), certificate);
        let visitor = match admitted.await {
            Ok(visitor) => visitor,
            Err(refused) => return refuse(refused),
        };

        let made = |kind, body: anyhow::Result<String>| match body {
            Ok(body) => respond(StatusCode::OK, kind, body),
            Err(error) => respond(
                StatusCode::INTERNAL_SERVER_ERROR,
                TEXT,
                format!("{error:#}\n"),
            ),
        };
        let (path, query) = (request.uri.path(), request.uri.query().unwrap_or_default());
        if let Some((kind, text)) = page::file(path) {
            return respond(StatusCode::OK, kind, text);
        }
        let view = path.strip_prefix("/console/");
        if let Some(name) = view.and_then(|file| file.strip_suffix(".json")) {
            return match self.page.view(name, &visitor, query).await {
                Ok(view) => respond(StatusCode::OK, JSON, view),
                Err(refused) => refuse(refused),
            };
        }
        match path {
            "/page.json" => made(JSON, self.page.state(&visitor, query).await),
            "/login" if visitor.may_log_in => {
                refuse((StatusCode::UNAUTHORIZED, "this needs a login".to_owned()))
            }
            "/login" => back_to_the_console(query),
            "/metrics" => {
                let viewer = visitor.viewer;
                let denials = self.gate.denials.total();
                let text = metrics::render(&self.monitors, &self.requests, denials, viewer);
                made(OPEN_METRICS, text.await)
            }
            _ => respond(
                StatusCode::NOT_FOUND,
                TEXT,
                "the paths are /, /metrics, /healthz and /readyz\n",
            ),
        }
    }

    /// What is wrong with this node itself, whatever the others do.
    fn fault(&self) -> Option<&'static str> {
        self.monitors.broker.as_ref()?.disk_fault()
    }
}

fn refuse((status, cause): Refused) -> Response {
    let mut response = respond(status, TEXT, cause + "\n");
    if status == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static(CHALLENGE);
        (response.headers_mut()).insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

/// A browser asks for a password only when it is refused, which the console itself may not be.
fn back_to_the_console(query: &str) -> Response {
    let mut response = respond(StatusCode::SEE_OTHER, TEXT, "");
    let place = HeaderValue::try_from(format!("./?{query}"));
    let place = place.unwrap_or(HeaderValue::from_static("./"));
    response.headers_mut().insert(header::LOCATION, place);
    response
}

fn check(fault: Option<&str>) -> Response {
    match fault {
        None => respond(StatusCode::OK, TEXT, "ok\n"),
        Some(fault) => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{fault}\n")),
    }
}

fn respond(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    for (name, value) in [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (RESOURCE_POLICY, "same-origin"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
