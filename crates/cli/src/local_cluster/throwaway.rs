//! A local cluster that lasts for one command.

use std::net::TcpListener;
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use highwater_host::Host;
use tempfile::TempDir;

use super::layout::{ClusterSpec, Layout};
use super::node::{Goal, NodeProcess};
use crate::client::Bootstrap;

/// Below the ports that Linux gives to outgoing connections.
const FIRST_PORT: u16 = 12_000;
const PORT_CHOICES: u128 = 6_000;
const PORT_ATTEMPTS: usize = 100;

/// Brokers 1, 2 and 3 and one controller. Dropping it kills them and deletes their data.
pub struct Throwaway {
    nodes: Vec<NodeProcess>,
    program: PathBuf,
    _directory: TempDir,
}

impl Throwaway {
    pub async fn start() -> Result<Self> {
        let program = std::env::current_exe().context("cannot find this program's path")?;
        let directory = TempDir::with_prefix("highwater-demo-")
            .context("cannot create a temporary directory")?;
        let nodes = lay_out(&Layout::lock(directory.path())?)?;
        let cluster = Self {
            nodes,
            program,
            _directory: directory,
        };
        for node in cluster.nodes.iter().rev() {
            node.launch(&cluster.program)?;
        }
        try_join_all(cluster.nodes.iter().map(|node| node.reach(Goal::Ready))).await?;
        Ok(cluster)
    }

    pub fn bootstrap(&self) -> Bootstrap {
        let brokers = self.nodes.iter().filter(|node| !node.spec.is_controller());
        Bootstrap::new(brokers.map(|node| node.spec.address.clone()).collect())
    }

    pub async fn stop_broker(&self, id: usize) -> Result<()> {
        self.nodes[id - 1].stop().await
    }

    pub async fn start_broker(&self, id: usize) -> Result<()> {
        self.nodes[id - 1].launch(&self.program)?;
        self.nodes[id - 1].reach(Goal::Ready).await.map(drop)
    }
}

/// Finds ports that are free, so that it can run beside any other cluster.
fn lay_out(layout: &Layout) -> Result<Vec<NodeProcess>> {
    for _ in 0..PORT_ATTEMPTS {
        let specs = layout.write(&ClusterSpec {
            brokers: 3,
            controllers: 1,
            port: FIRST_PORT + (Host::on_current_runtime().random() % PORT_CHOICES) as u16,
            secure: false,
            config: vec![("http.listener".to_owned(), String::new())],
        })?;
        let mut addresses = specs
            .iter()
            .map(|spec| (&*spec.address.host, spec.address.port));
        if addresses.all(|address| TcpListener::bind(address).is_ok()) {
            return Ok(specs.into_iter().map(NodeProcess::new).collect());
        }
    }
    anyhow::bail!("cannot find free ports on the loopback address")
}
