use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use highwater_protocol::{ErrorCode, NodeId};

use super::*;
use crate::Configs;

const CLEAN: &str = "\
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@localhost:9093
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://:9092,CONTROLLER://:9093
unclean.leader.election.enable=true
log.dirs=/data/café
";

fn load(file: Option<&[u8]>, variables: &[(&str, &str)]) -> Result<Loaded, SettingsError> {
    let environment = Vec::from_iter(configs(variables));
    Settings::load(Sources {
        file: file.map(|bytes| ("node.properties", bytes)),
        environment: &environment,
        host_name: "box",
    })
}

/// The extra lines start at line 8, and override the ones before.
fn load_with(extra: &str) -> Result<Loaded, SettingsError> {
    load(Some(format!("{CLEAN}{extra}").as_bytes()), &[])
}

fn configs(pairs: &[(&str, &str)]) -> Configs {
    pairs
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect()
}

#[test]
fn every_default_is_normalised_and_every_name_is_unique() {
    let mut names = BTreeSet::new();
    for setting in keys::catalogue() {
        assert!(names.insert(setting.name));
        assert!(!foreign::matches(foreign::WITHOUT_EFFECT, setting.name));
        if let Some(default) = setting.default {
            assert_eq!(setting.kind.normalise(default).as_deref(), Ok(default));
        }
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let marked = format!("\u{feff}{CLEAN}");
    let texts = [
        marked.clone(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('=', ": "),
        CLEAN.replace('=', " "),
        CLEAN.replace('=', "\u{a0}=\u{a0}"),
        CLEAN.replace('=', " = ").replace('\n', " \t\n  "),
        CLEAN.replace("true", "TRUE").replace("=1\n", "=01\n"),
        CLEAN.replace(',', ", \\ \r\n    "),
        CLEAN.replace('é', "\\u00e9"),
        format!("# a comment \\\n{CLEAN}! another\n"),
        format!("node.id=wrong\n{}", CLEAN.trim_end()),
    ];
    let mut files: Vec<_> = texts.map(String::into_bytes).into();
    for text in [CLEAN, &marked] {
        files.push(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
        files.push(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
    }
    files.push(CLEAN.chars().map(|letter| letter as u8).collect());

    let clean = load_with("").unwrap().settings;
    assert_eq!(clean.log_dirs, [Path::new("/data/café")]);
    for file in files {
        let shown = String::from_utf8_lossy(&file);
        let loaded = load(Some(&file), &[]).unwrap_or_else(|error| panic!("{shown:?}: {error}"));
        assert_eq!(loaded.settings.explicit, clean.explicit, "{shown:?}");
        assert!(loaded.warnings.is_empty(), "{shown:?}");
    }
}

#[test]
fn an_error_names_the_line_and_the_cause() {
    for (line, cause) in [
        ("num.partitions=three", "whole number from 1"),
        ("default.replication.factor=40000", "to 32767"),
        ("delete.topic.enable=yes", "true or false"),
        ("log.dirs=/data # fast disk", "a line of its own"),
        ("broker.rack=\"a\"", "without quotes"),
        ("log.dirs=C:\\users", "backslash"),
        ("log.dirs=/a,/a/", "twice"),
        ("\0\u{1}", "not text"),
        ("broker.id=2", "node.id is 1"),
        ("listeners=localhost:9092", "NAME://HOST:PORT"),
        ("listeners=PLAINTEXT://:9092", "controller's listener"),
        (
            "listeners=PLAINTEXT://:9093,CONTROLLER://:9093",
            "port 9093",
        ),
        ("advertised.listeners=PLAINTEXT://0.0.0.0:9092", "no client"),
        ("advertised.listeners=OTHER://box:9092", "not in listeners"),
        ("inter.broker.listener.name=CONTROLLER", "must be PLAINTEXT"),
        ("controller.quorum.voters=localhost:9093", "ID@HOST:PORT"),
        (
            "controller.quorum.voters=2@box:9093",
            "must list this controller",
        ),
        ("controller.quorum.voters=1@a:1,1@b:1", "same id"),
        ("replica.lag.time.max.ms=100", "replica.fetch.wait.max.ms"),
        (
            "listener.security.protocol.map=CONTROLLER:TLS",
            "NAME:SASL_SSL",
        ),
        ("security.inter.broker.protocol=SSL", "is PLAINTEXT"),
        ("listener.name.a.principal.builder.class=A", "Java classes"),
        ("authorizer.class.name=Acls", "cannot run Java classes"),
    ] {
        let error = load_with(line).expect_err(line).to_string();
        assert!(
            error.starts_with("node.properties, line 8: ") && error.contains(cause),
            "{line}: {error}"
        );
    }
}

#[test]
fn an_error_names_the_line_that_an_editor_shows() {
    let continued = CLEAN.replace(',', ",\\\n  ");
    let text = format!("\u{feff}# a comment\n\n{continued}num.partitions: three \n");
    for ending in ["\n", "\r\n", "\r"] {
        let file = text.replace('\n', ending);
        let error = load(Some(file.as_bytes()), &[]).unwrap_err().to_string();
        assert!(error.starts_with("node.properties, line 12: "), "{error}");
    }
}

#[test]
fn files_in_the_shape_of_kafkas_own_load() {
    let load_as = |role: &str, listeners: &str| {
        let file = format!(
            "controller.quorum.bootstrap.servers=localhost:9093\n\
             process.roles={role}\nnode.id=1\nlisteners={listeners}\n\
             controller.listener.names=CONTROLLER\nlog.dirs=/data\n\
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL\n\
             share.coordinator.state.topic.min.isr=1\ntransaction.state.log.min.isr=1"
        );
        load(Some(file.as_bytes()), &[])
    };
    for (role, listeners) in [
        ("broker,controller", "PLAINTEXT://:9092,CONTROLLER://:9093"),
        ("controller", "CONTROLLER://:9093"),
    ] {
        assert!(load_as(role, listeners).unwrap().warnings.is_empty());
    }
    let broker = load_as("broker", "PLAINTEXT://:9092").unwrap().settings;
    assert!(broker.voters.is_empty());
    assert_eq!(broker.bootstrap_servers()[0].to_string(), "localhost:9093");
}

#[test]
fn a_missing_setting_points_at_its_misspelling() {
    let error = load(Some(CLEAN.replace("roles", "role").as_bytes()), &[]).unwrap_err();
    assert!(
        error.to_string().contains("is process.role a misspelling"),
        "{error}"
    );
}

#[test]
fn settings_that_do_nothing_are_reported_and_not_described() {
    let extra = "num.io.threads=8\nnum.network.threads=3\nremote.log.storage.system.enable=true\nnum.partition=2\nzookeeper.ssl.keystore.password=secret";
    let Loaded {
        settings,
        notices,
        warnings,
    } = load_with(extra).unwrap();
    assert!(
        matches!(&notices[..], [notice] if notice.ends_with("num.io.threads, num.network.threads"))
    );
    assert!(warnings[0].contains("line 10") && warnings[0].contains("no tiered storage"));
    assert!(warnings[1].contains("did you mean num.partitions?"));
    assert!(!warnings[2].contains("secret"));
    assert_eq!(settings.explicit, load_with("").unwrap().settings.explicit);
}

#[test]
fn an_authorizer_that_is_half_set_up_is_pointed_out() {
    let idle = load_with("super.users=User:admin").unwrap();
    assert!(idle.settings.acl_policy().is_none());
    assert!(matches!(&idle.warnings[..], [only] if only.contains("everyone may do everything")));

    let with = |more: &str| {
        let class = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        let loaded = load_with(&format!("authorizer.class.name={class}\n{more}"));
        loaded.map_err(|error| error.to_string())
    };
    assert!(with("").unwrap().settings.acl_policy().is_some());
    let error = with("super.users=User:a,User:b").unwrap_err();
    assert!(error.contains("semicolons"), "{error}");
    let error = with("controller.quorum.voters=1@a:9093,2@b:9093").unwrap_err();
    assert!(error.contains("super.users must list"), "{error}");
}

#[test]
fn a_bootstrap_address_stands_for_the_voters_only_when_it_is_this_controller() {
    let with = |servers: &str| {
        load_with(&format!(
            "controller.quorum.voters=\ncontroller.quorum.bootstrap.servers={servers}"
        ))
    };
    assert_eq!(
        with("localhost:9093").unwrap().settings.voters[&NodeId(1)].to_string(),
        "localhost:9093"
    );
    for servers in ["elsewhere:9093", "localhost:9094", "box:9093,other:9093"] {
        let settings = with(servers).unwrap().settings;
        assert!(settings.voters.is_empty() && settings.has_fellow_controllers());
        let found = settings.bootstrap_servers();
        let found = Vec::from_iter(found.iter().map(ToString::to_string));
        assert_eq!(found.join(","), servers);
    }
    for (servers, cause) in [("1@box:9093", "without an id"), (":9093", "write a host")] {
        let error = with(servers).unwrap_err().to_string();
        assert!(error.contains("line 9") && error.contains(cause), "{error}");
    }
}

#[test]
fn variables_override_the_file_and_are_named_in_errors() {
    let variables = [
        ("KAFKA_NUM_PARTITIONS", "6"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("CLUSTER_ID", "ours"),
        ("HOME", "/"),
    ];
    let loaded = load(
        Some(format!("{CLEAN}num.partitions=2").as_bytes()),
        &variables,
    )
    .unwrap();
    assert_eq!(loaded.settings.get(&keys::NUM_PARTITIONS), 6);
    assert_eq!(loaded.settings.cluster_id.as_deref(), Some("ours"));
    assert_eq!(
        loaded.settings.broker_listeners[0].advertised.to_string(),
        "box:9092"
    );
    assert!(loaded.warnings.is_empty());

    let error = load(None, &[("KAFKA_NODE_ID", "one")]).unwrap_err();
    assert!(
        error
            .to_string()
            .starts_with("KAFKA_NODE_ID: node.id must be")
    );
}

#[test]
fn with_no_file_a_node_is_a_cluster_by_itself() {
    let Loaded {
        settings, notices, ..
    } = load(None, &[("KAFKA_LOG_DIRS", "/volume")]).unwrap();
    assert!(settings.is_broker && settings.is_controller);
    assert_eq!(
        Vec::from_iter(settings.voters.values()),
        [&settings.controller_listeners[0]]
    );
    assert_eq!(settings.get(&keys::OFFSETS_REPLICATION_FACTOR), 1);
    assert!(notices[0].ends_with("data in /volume"));
}

#[test]
fn minus_one_keeps_its_kafka_meaning() {
    let settings = load_with("queued.max.request.bytes=-1\nconnections.max.idle.ms=-1")
        .unwrap()
        .settings;
    assert_eq!(settings.get(&keys::QUEUED_REQUEST_BYTES), 256 << 20);
    assert!(settings.get(&keys::CONNECTION_IDLE_MAX) > Duration::from_secs(365 * 86_400));
}

#[test]
fn the_offsets_topic_gets_only_a_segment_size_that_a_topic_may_have() {
    for size in ["1024", "1048575", "1048576"] {
        assert_eq!(
            load_with(&format!("offsets.topic.segment.bytes={size}")).is_ok(),
            check_topic_setting("segment.bytes", size).is_ok(),
            "{size}"
        );
    }
}

#[test]
fn a_topic_setting_is_normalised_or_refused_with_the_cause() {
    assert_eq!(
        check_topic_setting("message.timestamp.type", " logappendtime").unwrap(),
        "LogAppendTime"
    );
    assert_eq!(
        check_topic_setting("cleanup.policy", "delete, delete").unwrap(),
        "delete"
    );
    assert_eq!(
        check_cluster_setting("log.segment.bytes", "1024").unwrap(),
        "1024"
    );
    assert!(check_cluster_setting("node.id", "1").is_err());
    let lists = ["cleanup.policy", "log.cleanup.policy", "retention.ms"].map(default_list);
    assert_eq!(lists, [Some("delete"), Some("delete"), None]);

    for (name, value, cause) in [
        ("segment.bytes", "1024", "from 1048576"),
        ("compression.gzip.level", "0", "-1 or a whole number from 1"),
        ("min.cleanable.dirty.ratio", "NaN", "from 0 to 1"),
        ("remote.storage.enable", "true", "no tiered storage"),
        (
            "min.insync.replica",
            "2",
            "did you mean min.insync.replicas?",
        ),
        ("message.max.bytes", "2", "called max.message.bytes"),
    ] {
        let refusal = check_topic_setting(name, value).unwrap_err();
        assert!(
            refusal.is(ErrorCode::InvalidConfig) && refusal.to_string().contains(cause),
            "{refusal}"
        );
    }
}

#[test]
fn the_topic_wins_over_the_cluster_and_the_cluster_over_the_node() {
    let topic = configs(&[("max.message.bytes", "1")]);
    let cluster = configs(&[("message.max.bytes", "2"), ("log.segment.bytes", "2000")]);
    let node = configs(&[
        ("message.max.bytes", "3"),
        ("log.segment.bytes", "3000"),
        ("log.index.interval.bytes", "3"),
        ("min.insync.replicas", "3"),
    ]);

    let resolved = TopicSettings::resolve(&topic, &cluster, &node);
    assert_eq!(
        (
            resolved.batch_bytes_max,
            resolved.segment_bytes,
            resolved.index_interval_bytes
        ),
        (1, 2000, 3)
    );

    let described = describe_topic(&topic, &cluster, &node);
    let find = |name| {
        described
            .iter()
            .find(|setting| setting.name == name)
            .unwrap()
    };
    let sources: Vec<_> = find("max.message.bytes")
        .synonyms
        .iter()
        .map(|synonym| synonym.2)
        .collect();
    assert_eq!(sources, [1, 3, 4, 5]);
    assert_eq!(find("min.insync.replicas").value.as_deref(), Some("1"));
    assert_eq!(describe_cluster(&cluster).len(), 2);
}

#[test]
fn the_finest_unit_of_a_time_wins() {
    let retention = |lines| load_with(lines).unwrap().settings.get(&keys::RETENTION_MS);
    assert_eq!(retention("log.retention.hours=2"), 7_200_000);
    assert_eq!(retention("log.retention.hours=-1"), -1);
    assert_eq!(
        retention("log.retention.hours=2\nlog.retention.minutes=1"),
        60_000
    );
    assert_eq!(retention("log.retention.minutes=1\nlog.retention.ms=5"), 5);
}
