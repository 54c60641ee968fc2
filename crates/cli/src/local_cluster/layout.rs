//! A local cluster's files: a directory per node, with its settings, log and data.

use std::fmt::{self, Write};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::value_parser;
use highwater_metadata::settings::{Settings, Sources};
use highwater_protocol::Endpoint;

use super::secure::{Secrets, write_private};
use crate::arguments::parse_setting;
use crate::terminal::count;

pub const DEFAULT_DIRECTORY: &str = "highwater-data";
pub const DEFAULT_PORT: u16 = 9092;

pub const REPLICATION_FACTOR: u16 = 3;
const MIN_ISR: u16 = 2;
const PARTITIONS: u16 = 3;

const FIRST_CONTROLLER_ID: u16 = 101;
/// How far above its own port a node serves HTTP.
const HTTP_PORT_OFFSET: u16 = 200;
const LOOPBACK: &str = "127.0.0.1";

/// Relative to the node's directory, where it runs, because `log.dirs` cannot hold every path.
const DATA: &str = "data";

/// Apart from the data of servers that were started by hand in the same directory.
pub fn root(directory: &Path) -> PathBuf {
    directory.join("cluster")
}

/// Where one node listens and keeps its files.
pub struct NodeSpec {
    pub id: u16,
    pub address: Endpoint,
    pub directory: PathBuf,
}

impl NodeSpec {
    fn new(root: &Path, first_port: u16, id: u16) -> Self {
        let address = Endpoint {
            host: LOOPBACK.to_owned(),
            port: first_port + id - 1,
        };
        let mut spec = Self {
            id,
            address,
            directory: PathBuf::new(),
        };
        spec.directory = root.join(format!("{}-{id}", spec.role()));
        spec
    }

    pub fn is_controller(&self) -> bool {
        self.id >= FIRST_CONTROLLER_ID
    }

    pub fn role(&self) -> &'static str {
        if self.is_controller() {
            "controller"
        } else {
            "broker"
        }
    }

    pub fn http_address(&self) -> Endpoint {
        Endpoint {
            port: self.address.port + HTTP_PORT_OFFSET,
            ..self.address.clone()
        }
    }

    pub fn properties(&self) -> PathBuf {
        self.directory.join("server.properties")
    }

    pub fn log(&self) -> PathBuf {
        self.directory.join("server.log")
    }

    /// What the node will log about its settings. It reports an error in them itself.
    pub fn warnings(&self) -> Result<Vec<String>> {
        let loaded = Settings::load(Sources {
            file: Some(("server.properties", &fs::read(self.properties())?)),
            environment: &[],
            host_name: LOOPBACK,
        });
        Ok(loaded.map(|loaded| loaded.warnings).unwrap_or_default())
    }
}

impl fmt::Display for NodeSpec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.role(), self.id)
    }
}

#[derive(clap::Args)]
pub struct ClusterSpec {
    /// How many brokers to run
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..100))]
    pub brokers: u16,
    /// How many controllers to run, usually 1, 3 or 5. It cannot change after the first run
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..10))]
    pub controllers: u16,
    /// The first broker's port. The other brokers take the next ports, the controllers' ports
    /// start 100 higher, and the HTTP ports 200 higher
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = value_parser!(u16).range(1..=65_200))]
    pub port: u16,
    /// Ask for TLS, a SCRAM login and ACLs on every port, and write the clients' files
    #[arg(long)]
    pub secure: bool,
    /// A setting for every node; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    pub config: Vec<(String, String)>,
}

impl ClusterSpec {
    pub fn replication_factor(&self) -> u16 {
        self.brokers.min(REPLICATION_FACTOR)
    }

    pub fn min_isr(&self) -> u16 {
        self.brokers.min(MIN_ISR)
    }
}

/// A cluster's directory, locked against a second `up` while this lives.
pub struct Layout {
    pub root: PathBuf,
    _lock: File,
}

impl Layout {
    pub fn lock(directory: &Path) -> Result<Self> {
        let shown = directory.display();
        let open = || {
            fs::create_dir_all(root(directory))?;
            let root = root(directory).canonicalize()?;
            File::create(root.join("lock")).map(|lock| (root, lock))
        };
        let (root, lock) = open().with_context(|| format!("cannot use the directory {shown}"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { root, _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!(
                "a cluster is already running in {shown}; stop it, or choose another --dir and --port"
            ),
            Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {shown}")),
        }
    }

    /// Writes each node's settings, and returns the brokers and then the controllers.
    pub fn write(&self, cluster_spec: &ClusterSpec) -> Result<Vec<NodeSpec>> {
        self.fix_controller_count(cluster_spec)?;
        let ids = (1..=cluster_spec.brokers)
            .chain((FIRST_CONTROLLER_ID..).take(cluster_spec.controllers.into()));
        let specs: Vec<_> = ids
            .map(|id| NodeSpec::new(&self.root, cluster_spec.port, id))
            .collect();
        let secrets = Secrets::open(&self.root, cluster_spec.secure)?;
        for spec in &specs {
            let text = properties(spec, &specs, cluster_spec, secrets.as_ref());
            let write = |()| match secrets {
                Some(_) => write_private(&spec.properties(), &text),
                None => fs::write(spec.properties(), &text),
            };
            fs::create_dir_all(&spec.directory)
                .and_then(write)
                .with_context(|| format!("cannot write {}", spec.properties().display()))?;
        }
        Ok(specs)
    }

    /// The quorum's members are chosen once, when the cluster is founded.
    fn fix_controller_count(&self, cluster_spec: &ClusterSpec) -> Result<()> {
        let record = self.root.join("controller-count");
        let before = fs::read_to_string(&record)
            .ok()
            .and_then(|text| text.trim().parse::<u16>().ok());
        let has_data = |offset| {
            NodeSpec::new(&self.root, cluster_spec.port, FIRST_CONTROLLER_ID + offset)
                .directory
                .join(DATA)
                .exists()
        };
        match before {
            Some(before) if before == cluster_spec.controllers => Ok(()),
            Some(before) if (0..before.min(FIRST_CONTROLLER_ID)).any(has_data) => bail!(
                "the cluster in {} has {}, which cannot change; use --controllers {before}, or another --dir",
                self.root.display(),
                count(before.into(), "controller")
            ),
            _ => fs::write(&record, format!("{}\n", cluster_spec.controllers))
                .with_context(|| format!("cannot write {}", record.display())),
        }
    }
}

fn properties(
    spec: &NodeSpec,
    all: &[NodeSpec],
    cluster_spec: &ClusterSpec,
    secrets: Option<&Secrets>,
) -> String {
    let controllers = all.iter().filter(|other| other.is_controller());
    let voters: Vec<_> = controllers
        .map(|voter| format!("{}@{}", voter.id, voter.address))
        .collect();
    let (voters, role) = (voters.join(","), spec.role());
    let NodeSpec { id, address, .. } = spec;
    let listener = match secrets {
        _ if spec.is_controller() => "CONTROLLER",
        Some(_) => "SASL_SSL",
        None => "PLAINTEXT",
    };
    let (factor, min_isr) = (cluster_spec.replication_factor(), cluster_spec.min_isr());
    let (scheme, http) = (secrets.map_or("", |_| "https://"), spec.http_address());

    let mut text = format!(
        "# Written anew by each `highwater cluster up`, whose --config adds settings.\n\
         process.roles={role}\n\
         node.id={id}\n\
         listeners={listener}://{address}\n\
         http.listener={scheme}{http}\n\
         controller.listener.names=CONTROLLER\n\
         controller.quorum.voters={voters}\n\
         log.dirs={DATA}\n\
         num.partitions={PARTITIONS}\n\
         default.replication.factor={factor}\n\
         offsets.topic.replication.factor={factor}\n\
         transaction.state.log.replication.factor={factor}\n\
         transaction.state.log.min.isr={min_isr}\n\
         min.insync.replicas={min_isr}\n"
    );
    text.extend(secrets.map(Secrets::node_properties));
    if secrets.is_none() {
        // Whoever can reach the console here can also consume without a login.
        text.push_str("http.records.anonymous.enable=true\n");
    }
    let escaped = |text: &str| {
        text.replace('\\', "\\\\")
            .replace('\n', "\\n")
            .replace('\r', "\\r")
    };
    for (name, value) in &cluster_spec.config {
        let _ = writeln!(text, "{}={}", escaped(name), escaped(value));
    }
    text
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use highwater_metadata::settings::keys;

    use super::*;

    fn cluster_spec(brokers: u16, controllers: u16) -> ClusterSpec {
        ClusterSpec {
            brokers,
            controllers,
            port: DEFAULT_PORT,
            secure: false,
            config: Vec::new(),
        }
    }

    #[test]
    fn every_node_gets_its_own_port_and_settings_that_fit_the_cluster() {
        for (brokers, factor, min_isr) in [(1, 1, 1), (2, 2, 2), (99, 3, 2)] {
            let directory = tempfile::tempdir().unwrap();
            let specs = Layout::lock(directory.path())
                .unwrap()
                .write(&cluster_spec(brokers, 5))
                .unwrap();
            let ports: BTreeSet<_> = specs.iter().map(|spec| spec.address.port).collect();
            assert_eq!(ports.len(), usize::from(brokers) + 5);

            for spec in specs {
                let bytes = fs::read(spec.properties()).unwrap();
                let loaded = Settings::load(Sources {
                    file: Some(("file", &bytes)),
                    environment: &[],
                    host_name: "here",
                })
                .unwrap();
                assert!(loaded.warnings.is_empty());
                assert_eq!(
                    loaded.settings.get(&keys::OFFSETS_REPLICATION_FACTOR),
                    factor
                );
                assert_eq!(loaded.settings.get(&keys::MIN_ISR), min_isr);
            }
        }
    }

    #[test]
    fn the_controller_count_is_fixed_once_there_is_data() {
        let directory = tempfile::tempdir().unwrap();
        let layout = Layout::lock(directory.path()).unwrap();
        layout.write(&cluster_spec(1, 3)).unwrap();
        let specs = layout.write(&cluster_spec(1, 1)).unwrap();

        fs::create_dir(specs[1].directory.join(DATA)).unwrap();
        let error = layout.write(&cluster_spec(1, 3)).err().unwrap().to_string();
        assert!(error.contains("use --controllers 1"), "{error}");
    }
}
