//! Starts a controller whose listeners also answer Kafka's admin clients.

use std::collections::BTreeMap;
use std::sync::Arc;

use highwater_broker::{ControllerAdmin, LocalController};
use highwater_controller::{Controller, Error, Monitor};
use highwater_host::{BoxFuture, Host};
use highwater_metadata::settings::Settings;
use highwater_metadata::settings::loggers::Loggers;
use highwater_metadata::{Image, ImageVersion};
use highwater_protocol::{Endpoint, FoundingId, NodeId};
use highwater_security::acl::Denials;

pub(super) async fn start(
    host: Host,
    settings: Settings,
    may_found: bool,
) -> Result<Controller, Error> {
    Controller::start_with_clients(host, settings.clone(), may_found, |host, monitor| {
        ControllerAdmin::start(host, settings, Arc::new(Monitored(monitor)))
    })
    .await
}

struct Monitored(Monitor);

impl LocalController for Monitored {
    fn image(&self) -> Arc<Image> {
        self.0.image()
    }

    fn passed(&self, version: ImageVersion) -> BoxFuture<'static, ()> {
        Box::pin(self.0.clone().passed(version))
    }

    fn has_caught_up(&self) -> bool {
        self.0.acls().is_some()
    }

    fn founding(&self) -> Option<FoundingId> {
        self.0.founding()
    }

    fn voters(&self) -> BTreeMap<NodeId, Endpoint> {
        self.0.voter_endpoints()
    }

    fn active(&self) -> Option<NodeId> {
        self.0.leader()
    }

    fn denials(&self) -> Arc<Denials> {
        self.0.denial_counter()
    }

    fn loggers(&self) -> Option<&'static dyn Loggers> {
        super::logging::loggers()
    }
}
