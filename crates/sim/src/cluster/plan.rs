//! What a cluster is made of, before it runs.

use std::collections::BTreeSet;

use highwater_metadata::Configs;
use highwater_protocol::NodeId;

use super::{BROKER_PORT, CONTROLLER_PORT, Cluster};
use crate::check::DATA_DIRECTORY;
use crate::world::{Options, Outcome, World};

const FIRST_SEPARATE_CONTROLLER: i32 = 101;

/// Three brokers and one separate controller, with the product's defaults, until told otherwise.
#[derive(Clone, Debug)]
pub struct Plan {
    options: Options,
    brokers: i32,
    controllers: i32,
    is_combined: bool,
    racks: Option<i32>,
    /// Set for the second cluster of a world.
    pub(super) site: Option<&'static str>,
    pub(super) settings: Configs,
}

impl Plan {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            brokers: 3,
            controllers: 1,
            is_combined: false,
            racks: None,
            site: None,
            // Records carry a time long past.
            settings: Configs::from([("log.retention.ms".to_owned(), "-1".to_owned())]),
        }
    }

    /// Brokers are numbered from 1.
    pub fn brokers(mut self, count: usize) -> Self {
        self.brokers = count as i32;
        self
    }

    /// Separate controllers are numbered from 101.
    pub fn controllers(mut self, count: usize) -> Self {
        self.controllers = count as i32;
        self
    }

    /// Numbers the controllers from 1, so that they share the first brokers' processes.
    pub fn combined(mut self) -> Self {
        self.is_combined = true;
        self
    }

    /// The brokers take this many racks in turn.
    pub fn racks(mut self, count: usize) -> Self {
        self.racks = Some(count as i32);
        self
    }

    /// Sets something on every node.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.insert(name.to_owned(), value.to_string());
        self
    }

    /// Starts every node, and tells the story once all brokers serve. Panics with the
    /// trace if the story does, or if a promise is broken on the way.
    pub fn run<T>(self, story: impl AsyncFnOnce(Cluster) -> T) -> T {
        let seed = self.options.seed;
        let Outcome { result, trace, .. } = self.try_run(story);
        result.unwrap_or_else(|failure| panic!("{trace}seed {seed} failed: {failure}"))
    }

    pub fn try_run<T>(self, story: impl AsyncFnOnce(Cluster) -> T) -> Outcome<T> {
        self.try_run_unstarted(async |cluster| {
            cluster
                .nodes()
                .into_iter()
                .for_each(|node| cluster.start(node));
            for broker in cluster.brokers() {
                cluster.wait_until_serving(broker).await;
            }
            story(cluster).await
        })
    }

    /// Leaves it to the story to start the nodes.
    pub fn try_run_unstarted<T>(self, story: impl AsyncFnOnce(Cluster) -> T) -> Outcome<T> {
        World::try_run(self.options, async |world| {
            let cluster = Cluster::assemble(world, self);
            let value = story(cluster.clone()).await;
            cluster.verify();
            value
        })
    }

    pub(super) fn broker_ids(&self) -> Vec<NodeId> {
        (1..=self.brokers).map(NodeId).collect()
    }

    pub(super) fn controller_ids(&self) -> Vec<NodeId> {
        let first = if self.is_combined {
            1
        } else {
            FIRST_SEPARATE_CONTROLLER
        };
        (first..first + self.controllers).map(NodeId).collect()
    }

    pub(super) fn node_ids(&self) -> BTreeSet<NodeId> {
        self.broker_ids()
            .into_iter()
            .chain(self.controller_ids())
            .collect()
    }

    pub(super) fn at_site(&self, machine: &str) -> String {
        (self.site).map_or_else(|| machine.to_owned(), |site| format!("{site}-{machine}"))
    }

    pub(super) fn host_name(&self, node: NodeId) -> String {
        self.at_site(&self.name_within_site(node))
    }

    fn name_within_site(&self, node: NodeId) -> String {
        match (
            self.broker_ids().contains(&node),
            self.controller_ids().contains(&node),
        ) {
            (true, true) => format!("node-{node}"),
            (true, false) => format!("broker-{node}"),
            (false, _) => format!("control-{node}"),
        }
    }

    pub(super) fn configs_of(&self, node: NodeId) -> Configs {
        let host = self.host_name(node);
        let (mut roles, mut listeners) = (Vec::new(), Vec::new());
        if self.broker_ids().contains(&node) {
            roles.push("broker");
            listeners.push(format!("PLAINTEXT://{host}:{BROKER_PORT}"));
        }
        if self.controller_ids().contains(&node) {
            roles.push("controller");
            listeners.push(format!("CONTROLLER://{host}:{CONTROLLER_PORT}"));
        }
        let voter = |id| format!("{id}@{}:{CONTROLLER_PORT}", self.host_name(id));
        let voters: Vec<_> = self.controller_ids().into_iter().map(voter).collect();

        let identity = [
            ("node.id", node.to_string()),
            ("process.roles", roles.join(",")),
            ("listeners", listeners.join(",")),
            ("controller.listener.names", "CONTROLLER".to_owned()),
            ("controller.quorum.voters", voters.join(",")),
            ("log.dirs", DATA_DIRECTORY.to_owned()),
        ];
        let mut configs = Configs::from(identity.map(|(name, value)| (name.to_owned(), value)));
        let rack = self.racks.map(|count| format!("rack-{}", node.0 % count));
        configs.extend(rack.map(|rack| ("broker.rack".to_owned(), rack)));
        configs.extend(self.settings.clone());
        configs
    }
}

impl std::fmt::Display for Plan {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (brokers, controllers) = (self.broker_ids(), self.controller_ids());
        write!(
            formatter,
            "brokers {brokers:?} and controllers {controllers:?}, with {:?}",
            self.settings
        )
    }
}
