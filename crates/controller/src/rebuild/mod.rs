//! Rebuilds a quorum that has lost most of its disks, on one controller that is not running.
//!
//! Nothing is changed until [`Rebuild::carry_out`], which replaces one file. The rest follows
//! from that file once the controller starts: the brokers move to it, the other controllers are
//! invited to give up their logs and join, and `decide::comparison` elects the leaders.

mod adoption;
mod evidence;
mod findings;
mod inquiry;
mod plan;
#[cfg(test)]
mod tests;
mod warnings;

use std::path::PathBuf;

use highwater_host::Host;
use highwater_metadata::Image;
use highwater_metadata::recovery::{Backup, Inventory};
use highwater_metadata::settings::Settings;
use highwater_protocol::{DirectoryId, Endpoint, FoundingId, NodeId};
use highwater_rpc::Connector;

pub use findings::{Findings, RebuildError, Source};
pub use inquiry::take_inventory;

use crate::quorum::{self, QuorumError};
use evidence::Evidence;
use inquiry::Inquiry;
use plan::Request;

/// Where to look, beside the controller's own log and the nodes that the metadata names.
#[derive(Default)]
#[non_exhaustive]
pub struct Leads {
    pub backup: Option<Backup>,
    /// Addresses of inter-broker listeners.
    pub brokers: Vec<Endpoint>,
    /// That of the broker which shares the controller's process, and so is stopped too.
    pub own_broker: Option<Inventory>,
    /// How to reach the brokers, if not as the controller's settings say.
    pub connector: Option<Connector>,
}

/// A quorum that is worked out, and not yet written.
pub struct Rebuild {
    host: Host,
    node: NodeId,
    directory: PathBuf,
    founding: FoundingId,
    image: Image,
    findings: Findings,
}

impl Rebuild {
    /// Asks every node that it can find, and changes nothing. `progress` is told how many
    /// brokers have been asked, of how many.
    pub async fn plan(
        host: &Host,
        settings: &Settings,
        leads: Leads,
        progress: impl FnMut(usize, usize),
    ) -> Result<Self, RebuildError> {
        let (node, directory) = (settings.node_id, quorum::directory_of(settings));
        if !settings.is_controller {
            return Err(RebuildError::NoController(node));
        }
        let mut evidence = Evidence::default();
        let (disk, path) = (host.disk().clone(), directory.clone());
        match (host.blocking(move || quorum::read_survivor(&*disk, &path, node))).await {
            Ok(survivor) => evidence.add_survivor(node, survivor),
            Err(QuorumError::Damaged { cause, .. }) => {
                (evidence.notes).push(format!("This controller's log is damaged: {cause}."));
            }
            Err(QuorumError::Locked(_)) => return Err(RebuildError::Running(node)),
            Err(error) => return Err(RebuildError::unusable(error)),
        }
        if let Some(backup) = leads.backup {
            let image = Image::restore(&backup.metadata).map_err(RebuildError::unusable)?;
            evidence.add_image(Source::Backup, image);
        }
        if let Some(inventory) = leads.own_broker {
            evidence.add_inventory(inventory);
        }
        let inquiry = Inquiry::new(host, settings, leads.connector)?;
        let neighbours = (inquiry.run(&mut evidence, leads.brokers, progress)).await;

        let founding = FoundingId::from_random(host.random());
        let request = Request {
            settings,
            neighbours,
            founding,
            now_ms: host.wall_clock_ms(),
        };
        let (image, findings) = plan::draw_up(evidence, &request)?;
        Ok(Self {
            host: host.clone(),
            node,
            directory,
            founding,
            image,
            findings,
        })
    }

    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    /// Writes the controller's new log. Returns where its old one is kept, if it had one.
    pub async fn carry_out(self) -> Result<Option<PathBuf>, RebuildError> {
        let (host, node) = (self.host.clone(), self.node);
        let member = (node, DirectoryId::from_random(host.random()));
        let installing = host.blocking(move || {
            let disk = &**self.host.disk();
            quorum::install(disk, &self.directory, member, self.founding, &self.image)
        });
        installing.await.map_err(|error| match error {
            QuorumError::Locked(_) => RebuildError::Running(node),
            error => RebuildError::unusable(error),
        })
    }
}
