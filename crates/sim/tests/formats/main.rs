//! What a release stored must open, whole, in every later one.
//!
//! Each directory in `stored/` holds the disks of a small cluster as one release left them.
//! Never change one. With each feature level, add another:
//!
//!     NEW_FIXTURE=level-N cargo test -p highwater-sim --test formats

mod links;
mod moves;
mod security;
mod settings;
mod transactions;

use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use highwater_protocol::batch::Producer;
use highwater_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use highwater_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use highwater_protocol::messages::{
    FindCoordinatorRequest, OffsetCommitRequest, OffsetFetchRequest,
};
use highwater_protocol::{FeatureLevel, NodeId, Offset, PartitionId, text};
use highwater_sim::cluster::{A, Acks, B, Cluster, Plan, requests};

const BATCHES: i32 = 24;
const COMMITTED_OFFSET: i64 = 17;
const PRICES: [&str; 2] = ["tea=3", "jam="];

/// Writing and opening need different seeds, or processes would draw the same ids twice.
fn plan(seed: u64) -> Plan {
    Cluster::with_seed(seed)
        .brokers(2)
        .set("min.insync.replicas", 2)
        .set("log.segment.bytes", 1024)
        .set("log.index.interval.bytes", 200)
        .set("metadata.snapshot.interval.entries", 10)
        .set("offsets.topic.num.partitions", 1)
        .set("offsets.topic.replication.factor", 2)
        .set("log.cleaner.backoff.ms", 1100)
}

fn stored() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/stored")
}

fn batch(sequence: i32) -> Bytes {
    requests::batch(
        &[format!("order {sequence}")],
        Some(Producer {
            id: 0,
            epoch: 0,
            sequence,
        }),
    )
}

fn partition_of(cluster: &Cluster, topic: &str) -> Option<PartitionId> {
    Some(cluster.image().topic_named(topic)?.partitions().next()?.0)
}

fn coordinator(cluster: &Cluster) -> Option<NodeId> {
    cluster
        .state(partition_of(cluster, "__consumer_offsets")?)
        .leader
}

async fn commit(cluster: &Cluster, orders: PartitionId) {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(COMMITTED_OFFSET);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(text("orders").into())
        .with_topic_id(orders.topic.0)
        .with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default()
        .with_group_id(text("billing").into())
        .with_topics(vec![topic]);
    let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![text("billing")]);
    let committed = async || {
        cluster.request(A, &find).await.ok()?;
        let response = cluster
            .request(coordinator(cluster)?, &request)
            .await
            .ok()?;
        (response.topics[0].partitions[0].error_code == 0).then_some(())
    };
    cluster.eventually("a commit", committed).await;
}

async fn committed_offset(cluster: &Cluster) -> i64 {
    let group = OffsetFetchRequestGroup::default()
        .with_group_id(text("billing").into())
        .with_topics(None);
    let request = OffsetFetchRequest::default().with_groups(vec![group]);
    let fetched = async || {
        let response = cluster
            .request(coordinator(cluster)?, &request)
            .await
            .ok()?;
        Some(response.groups[0].topics.first()?.partitions[0].committed_offset)
    };
    cluster.eventually("the committed offset", fetched).await
}

/// Leaves two leader epochs, a deleted topic, deleted and compacted records, one clean stop and one crash.
fn write(fixture: &Path) {
    plan(1).run(async |cluster| {
        let orders = cluster
            .create_topic("orders", &[vec![A, B]], &[("max.message.bytes", "5000")])
            .await[0];
        let gone = cluster.create_topic("gone", &[vec![A]], &[]).await[0];
        cluster.delete_topic_of(gone).await;
        commit(&cluster, orders).await;
        let compacted = [
            ("cleanup.policy", "compact,delete"),
            ("retention.bytes", "1000000"),
        ];
        let prices = cluster
            .create_topic("prices", &[vec![A, B]], &compacted)
            .await[0];
        for record in ["old=0", "tea=1", "jam=2", "tea=3", "jam="] {
            cluster.produce(prices, record, Acks::All).await.unwrap();
        }
        let deleted = cluster.client().delete_records(A, prices, Offset(1)).await;
        assert_eq!(deleted, Ok(Offset(1)));
        let is_compacted = async || (cluster.read_all(prices).await == PRICES).then_some(());
        cluster.eventually("compaction", is_compacted).await;
        for sequence in 0..BATCHES {
            if sequence == BATCHES - 3 {
                cluster.stop(A).await;
                cluster.start(A);
                cluster.wait_for_isr(orders, [A, B]).await;
            }
            cluster
                .produce_batch(orders, batch(sequence), Acks::All)
                .await
                .unwrap();
        }
        save(&cluster, fixture).await;
    });
}

/// Stops one broker cleanly, kills the other nodes, and copies their disks.
async fn save(cluster: &Cluster, fixture: &Path) {
    cluster.stop(B).await;
    cluster
        .nodes()
        .into_iter()
        .for_each(|node| cluster.kill(node));

    for node in cluster.nodes() {
        let disk = cluster.machine(node).disk();
        let mut files = disk.files("/data");
        files.retain(|(path, _)| !path.ends_with("highwater.reserve"));
        for (path, _) in files {
            let copy = fixture
                .join(format!("node-{node}"))
                .join(path.strip_prefix("/data").unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::write(copy, disk.read_from(&path, 0).unwrap()).unwrap();
        }
    }
}

fn load(from: &Path, to: &Path, disk: &(dyn highwater_host::Disk + 'static)) {
    disk.ensure_directory(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let copy = to.join(entry.file_name());
        if entry.path().is_dir() {
            load(&entry.path(), &copy, disk);
        } else {
            disk.replace(&copy, &fs::read(entry.path()).unwrap())
                .unwrap();
        }
    }
}

async fn start_from(cluster: &Cluster, fixture: &Path) {
    for node in cluster.nodes() {
        load(
            &fixture.join(format!("node-{node}")),
            Path::new("/data"),
            &*cluster.machine(node).disk().mount(),
        );
        cluster.start(node);
    }
    for broker in cluster.brokers() {
        cluster.wait_until_serving(broker).await;
    }
}

/// Each fixture after that of the first release is named for its level.
fn level_of(fixture: &Path) -> FeatureLevel {
    let level = fixture.to_str().unwrap().rsplit_once("/level-");
    level.map_or(FeatureLevel::FIRST, |(_, level)| {
        FeatureLevel(level.parse().unwrap())
    })
}

fn assert_opens(fixture: &Path) {
    let outcome = plan(2).try_run_unstarted(async |cluster| {
        start_from(&cluster, fixture).await;
        let orders = partition_of(&cluster, "orders").unwrap();
        cluster.wait_for_isr(orders, [A, B]).await;

        let image = cluster.image();
        assert_eq!(image.feature_level(), level_of(fixture));
        assert!(image.topics().map(|topic| &*topic.name).eq([
            "__consumer_offsets",
            "orders",
            "prices"
        ]));
        assert_eq!(
            image.topic(orders.topic).unwrap().configs["max.message.bytes"],
            "5000"
        );
        let mut history = image.history().events();
        assert!(history.any(|(_, event)| event.text == "deleted topic gone"));
        assert_eq!(committed_offset(&cluster).await, COMMITTED_OFFSET);
        for sequence in BATCHES - 5..=BATCHES {
            let written = cluster
                .produce_batch(orders, batch(sequence), Acks::All)
                .await;
            assert_eq!(written, Ok(Offset(sequence.into())));
        }
        let expected: Vec<_> = (0..=BATCHES)
            .map(|sequence| format!("order {sequence}"))
            .collect();
        assert_eq!(cluster.read_all(orders).await, expected);
        let prices = partition_of(&cluster, "prices").unwrap();
        assert_eq!(cluster.read_all(prices).await, PRICES);
    });

    let trace = outcome.trace.to_string();
    assert_eq!(outcome.result, Ok(()), "{fixture:?}\n{trace}");
    assert!(
        trace.contains("broker 2 registered after a clean stop"),
        "{trace}"
    );
    for loss in [
        "is damaged",
        "new disk",
        "cutting the log",
        "truncating",
        "founded a cluster",
    ] {
        assert!(!trace.contains(loss), "{trace}");
    }
}

#[test]
fn what_each_release_stored_opens_whole() {
    if let Some(name) = std::env::var_os("NEW_FIXTURE") {
        let fixture = stored().join(name);
        fs::create_dir(&fixture).expect("a fixture is never written twice");
        write(&fixture);
    }
    let fixtures: Vec<_> = fs::read_dir(stored())
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| !path.ends_with(links::FIXTURE))
        .filter(|path| !path.ends_with(moves::FIXTURE))
        .filter(|path| !path.ends_with(transactions::FIXTURE) && !path.ends_with(security::FIXTURE))
        .filter(|path| !path.ends_with(settings::FIXTURE))
        .collect();
    assert!(!fixtures.is_empty());
    fixtures.iter().for_each(|fixture| assert_opens(fixture));
}
