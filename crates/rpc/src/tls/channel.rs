//! The TLS of one listener or one kind of outgoing connection, kept up with its files and settings.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use highwater_host::{Host, Task};
use highwater_security::{ChannelSettings, Purpose};
use highwater_tls::{Expiry, Refreshed, Tls, TlsError};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tracing::{info, warn};

/// A change counts at the second look that sees it.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// How the TLS of one listener or one kind of outgoing connection stands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TlsStatus {
    /// A listener's name, or `to-brokers` or `to-controllers`.
    pub channel: String,
    pub is_listener: bool,
    /// Of the certificate that this end shows, if it has one.
    pub expiry: Option<Expiry>,
    /// Whether a store's file holds something that could not be taken into use.
    pub has_refused_store: bool,
    /// Of the connections that it accepted.
    pub failed_handshakes: u64,
}

/// The stores' settings that were changed while the node runs.
#[derive(Default)]
struct Live {
    in_use: Values,
    wanted: Values,
    reported: Option<TlsError>,
}

pub(crate) type Values = BTreeMap<String, String>;

pub(crate) struct TlsChannel {
    tls: RwLock<Arc<Tls>>,
    /// As the node's file has them.
    pub(crate) settings: ChannelSettings,
    live: Mutex<Live>,
    /// Apart from `live`, which is locked while a disk may hang.
    has_refused_settings: AtomicBool,
    /// Begins a line of the log.
    pub(super) title: String,
    label: String,
    /// Each step of a handshake takes one, so a flood of them gets at most half of the cores.
    pub(super) turns: Semaphore,
    pub(super) failed_handshakes: AtomicU64,
    watching: OnceLock<Task<()>>,
}

impl TlsChannel {
    /// Reads the stores once. It may block.
    pub fn load(host: &Host, settings: &ChannelSettings) -> Result<Tls, TlsError> {
        let clock = host.clone();
        let clock = Arc::new(move || clock.wall_clock_ms());
        Tls::load(settings, &files_of(host), clock)
    }

    /// Reads the stores, and follows their files for as long as it is kept. It may block.
    pub fn open(host: &Host, settings: &ChannelSettings) -> Result<Option<Arc<Self>>, TlsError> {
        if !settings.protocol().has_tls() {
            return Ok(None);
        }
        let channel = Arc::new(Self {
            tls: RwLock::new(Arc::new(Self::load(host, settings)?)),
            settings: settings.clone(),
            live: Mutex::default(),
            has_refused_settings: AtomicBool::new(false),
            title: settings.to_string(),
            label: match settings.purpose() {
                Purpose::ToBrokers => "to-brokers".to_owned(),
                Purpose::ToControllers => "to-controllers".to_owned(),
                _ => settings.listener().to_owned(),
            },
            turns: Semaphore::new((host.data_threads() / 2).max(1)),
            failed_handshakes: AtomicU64::new(0),
            watching: OnceLock::new(),
        });
        for warning in channel.tls().warnings() {
            warn!("{settings}: {warning}");
        }
        if channel.tls().has_files() {
            channel.start_watching(host);
        }
        Ok(Some(channel))
    }

    /// For the next connection. Those that are open keep what they began with.
    pub(super) fn tls(&self) -> Arc<Tls> {
        self.tls.read().clone()
    }

    fn start_watching(self: &Arc<Self>, host: &Host) {
        (self.watching).get_or_init(|| host.spawn(watch(host.clone(), Arc::downgrade(self))));
    }

    /// Opens the stores that a broker's `live` settings give it, if it has any there or in use.
    pub fn check(&self, host: &Host, live: &Values) -> Result<(), TlsError> {
        let wanted = self.own_part(live);
        if wanted.is_empty() && self.live.lock().in_use.is_empty() {
            return Ok(());
        }
        self.successor(host, &wanted).map(drop)
    }

    /// Changes to those stores. If they cannot be used, the old ones stay until they can.
    pub fn follow(self: &Arc<Self>, host: &Host, live: &Values) {
        let wanted = self.own_part(live);
        if std::mem::replace(&mut self.live.lock().wanted, wanted.clone()) != wanted {
            self.take_up_wanted(host);
            self.start_watching(host);
        }
    }

    fn own_part(&self, live: &Values) -> Values {
        let prefix = format!(
            "listener.name.{}.ssl.",
            self.settings.listener().to_ascii_lowercase()
        );
        let mut own = live.clone();
        own.retain(|name, _| name.starts_with(&prefix));
        own
    }

    fn successor(&self, host: &Host, wanted: &Values) -> Result<Tls, TlsError> {
        let next = Self::load(host, &self.settings.overridden_by(wanted))?;
        self.tls().check_successor(&next).map(|()| next)
    }

    fn take_up_wanted(&self, host: &Host) {
        let (mut live, title) = (self.live.lock(), &self.title);
        if live.wanted != live.in_use {
            match self.successor(host, &live.wanted) {
                Ok(next) => {
                    *self.tls.write() = Arc::new(next);
                    (live.in_use, live.reported) = (live.wanted.clone(), None);
                    info!("{title}: took up the stores that its settings now name");
                }
                Err(cause) if live.reported.as_ref() == Some(&cause) => {}
                Err(cause) => {
                    warn!("{title}: kept the old stores in spite of its settings, since {cause}");
                    live.reported = Some(cause);
                }
            }
        }
        (self.has_refused_settings).store(live.wanted != live.in_use, Relaxed);
    }

    pub fn status(&self) -> TlsStatus {
        TlsStatus {
            channel: self.label.clone(),
            is_listener: self.tls().server_config().is_some(),
            expiry: self.tls().expiry(),
            has_refused_store: self.tls().has_refused_store()
                || self.has_refused_settings.load(Relaxed),
            failed_handshakes: self.failed_handshakes.load(Relaxed),
        }
    }

    fn refresh(&self, host: &Host) {
        self.take_up_wanted(host);
        let title = &self.title;
        for outcome in self.tls().refresh(&files_of(host)) {
            match outcome {
                Refreshed::Taken(what) => info!("{title}: took up {what}"),
                Refreshed::Refused(cause) => warn!("{title}: kept the old store, since {cause}"),
            }
        }
    }
}

fn files_of(host: &Host) -> impl Fn(&Path, usize) -> std::io::Result<Vec<u8>> {
    |path, bytes_max| host.disk().read_up_to(path, bytes_max)
}

async fn watch(host: Host, channel: Weak<TlsChannel>) {
    loop {
        sleep(LOOK_INTERVAL).await;
        let Some(channel) = channel.upgrade() else {
            return;
        };
        let machine = host.clone();
        host.blocking(move || channel.refresh(&machine)).await;
    }
}
