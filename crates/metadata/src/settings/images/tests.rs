use std::io::ErrorKind;
use std::path::Path;

use highwater_security::sasl::{ClientLogin, ListenerLogins};

use crate::settings::{Loaded, Settings, Sources, keys, unknown_client_settings};

const BITNAMI: &str = "KAFKA_CFG_NODE_ID=0 KAFKA_CFG_PROCESS_ROLES=controller,broker \
    KAFKA_CFG_LISTENERS=INSIDE://:9092,CONTROLLER://:9093,OUT_SIDE://:9094 \
    KAFKA_CFG_CONTROLLER_QUORUM_VOTERS=0@kafka:9093 KAFKA_CFG_CONTROLLER_LISTENER_NAMES=CONTROLLER \
    KAFKA_CFG_INTER_BROKER_LISTENER_NAME=INSIDE KAFKA_LOG_DIRS=/var/lib/highwater";

/// `variables` are apart by spaces, and `files` are paths with their text.
fn load(variables: &str, files: &[(&str, &str)]) -> Result<Loaded, String> {
    let pairs = variables
        .split_whitespace()
        .filter_map(|it| it.split_once('='));
    let environment = Vec::from_iter(pairs.map(|(name, value)| (name.into(), value.into())));
    let sources = Sources {
        file: None,
        environment: &environment,
        host_name: "box",
    };
    let read = |path: &Path, _: usize| {
        let file = files.iter().find(|(name, _)| Path::new(name) == path);
        Ok(file.ok_or(ErrorKind::NotFound)?.1.as_bytes().to_vec())
    };
    Settings::load_with_files(sources, &read).map_err(|error| error.to_string())
}

fn bitnami(protocols: [&str; 3], more: &str, files: &[(&str, &str)]) -> Result<Loaded, String> {
    let [inside, controller, outside] = protocols;
    let map = format!("INSIDE:{inside},CONTROLLER:{controller},OUT_SIDE:{outside}");
    load(
        &format!("{BITNAMI} KAFKA_CFG_LISTENER_SECURITY_PROTOCOL_MAP={map} {more}"),
        files,
    )
}

const OPEN: [&str; 3] = ["PLAINTEXT"; 3];

#[test]
fn bitnamis_variables_are_read_with_its_defaults() {
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let more = format!(
        "KAFKA_CFG_AUTHORIZER_CLASS_NAME={authorizer} KAFKA_KRAFT_CLUSTER_ID=ours \
         ALLOW_PLAINTEXT_LISTENER=yes KAFKA_ENABLE_KRAFT=yes"
    );
    let Loaded {
        settings, warnings, ..
    } = bitnami(OPEN, &more, &[]).unwrap();
    assert_eq!(
        (settings.node_id.0, settings.cluster_id.as_deref()),
        (0, Some("ours"))
    );
    assert!(settings.acl_policy().is_some());
    assert_eq!(settings.get(&keys::OFFSETS_REPLICATION_FACTOR), 1);
    assert_eq!(warnings, [""; 0]);

    let both = bitnami(
        OPEN,
        "KAFKA_NUM_PARTITIONS=2 KAFKA_CFG_NUM_PARTITIONS=4",
        &[],
    )
    .unwrap();
    assert_eq!(both.settings.get(&keys::NUM_PARTITIONS), 4);
    assert!(both.warnings[0].starts_with("KAFKA_NUM_PARTITIONS is ignored"));

    let initial = "KAFKA_CFG_NODE_ID=0 KAFKA_CFG_PROCESS_ROLES=broker,controller \
        KAFKA_INITIAL_CONTROLLERS=0@a:9093:AAAA,1@b:9093:BBBB";
    let Loaded {
        settings, warnings, ..
    } = load(initial, &[]).unwrap();
    assert_eq!(settings.voters.len(), 2);
    assert!(
        warnings[0].contains("offsets.topic.replication.factor"),
        "{warnings:?}"
    );
}

#[test]
fn a_lone_controller_of_bitnamis_is_the_service_that_it_names() {
    let voters = |more: &str| {
        let variables = format!(
            "KAFKA_CFG_PROCESS_ROLES=broker,controller KAFKA_CFG_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS=kafka:9093 {more}"
        );
        load(&variables, &[]).unwrap().settings.voters.len()
    };
    assert_eq!(voters("KAFKA_CFG_NODE_ID=0"), 1);
    assert_eq!(voters("KAFKA_CFG_NODE_ID=2"), 0);
    assert_eq!(
        voters("KAFKA_CFG_NODE_ID=0 KAFKA_CFG_DEFAULT_REPLICATION_FACTOR=3"),
        0
    );
}

#[test]
fn a_controller_of_bitnamis_that_names_its_sibling_founds_nothing() {
    let voters = |host: &str| {
        let variables = format!(
            "KAFKA_CFG_PROCESS_ROLES=broker,controller KAFKA_CFG_NODE_ID=1 \
             KAFKA_CFG_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS=kafka-0:9093 \
             KAFKA_CFG_ADVERTISED_LISTENERS=PLAINTEXT://{host}:9092"
        );
        load(&variables, &[]).unwrap().settings.voters.len()
    };
    assert_eq!(["kafka-1", "kafka-0", "localhost"].map(voters), [0, 1, 1]);
}

#[test]
fn replication_factors_are_lowered_only_for_bitnamis_files_and_never_silently_among_several() {
    let broker = |roles: &str| {
        let variables = format!(
            "{roles}=broker KAFKA_NODE_ID=1 KAFKA_CONTROLLER_QUORUM_VOTERS=9@c:1 KAFKA_CFG_NUM_PARTITIONS=2"
        );
        let loaded = load(&variables, &[]).unwrap();
        let factor = loaded.settings.get(&keys::OFFSETS_REPLICATION_FACTOR);
        let is_told = loaded.warnings.iter().any(|it| it.contains("default to 1"));
        (factor, is_told)
    };
    assert_eq!(broker("KAFKA_PROCESS_ROLES"), (3, false));
    assert_eq!(broker("KAFKA_CFG_PROCESS_ROLES"), (1, true));
}

#[test]
fn an_applications_variable_is_not_taken_for_bitnamis() {
    let warnings = load("KAFKA_TLS_ENABLED=false", &[]).unwrap().warnings;
    assert!(warnings[0].starts_with("KAFKA_TLS_ENABLED: unknown setting"));
}

#[test]
fn a_data_directory_that_the_images_own_overrides_is_named() {
    let variables = "KAFKA_LOG_DIRS=/var/lib/highwater KAFKA_LOG_DIR=/data";
    let warnings = load(variables, &[]).unwrap().warnings;
    assert!(warnings[0].starts_with("log.dir is ignored, and the data is in /var/lib/highwater"));
}

#[test]
fn no_node_falls_back_to_a_cluster_of_one_against_any_sign_of_others() {
    for sign in [
        "KAFKA_CONTROLLER_QUORUM_VOTERS=1@a:9093,2@b:9093",
        "KAFKA_CFG_CONTROLLER_QUORUM_BOOTSTRAP_SERVERS=a:9093",
        "KAFKA_INITIAL_CONTROLLERS=1@a:9093:A,2@b:9093:B",
        "KAFKA_ZOOKEEPER_CONNECT=zookeeper:2181",
        "KAFKA_BROKER_ID=2",
        "KAFKA_CFG_NODE_ID=3",
        "KAFKA_DEFAULT_REPLICATION_FACTOR=3",
        "KAFKA_MIN_INSYNC_REPLICAS=2",
        "KAFKA_PROCESS_ROLE=broker",
        "KAFKA_CONFIG_PROCESS_ROLES=broker",
        "KAFKA_CLIENT_PASSWORDS=secret",
        "KAFKA_TLS_CLIENT_AUTH=required",
        "KAFKA_SSL_KEYSTORE_FILENAME=a.jks",
        "ALLOW_PLAINTEXT_LISTENER=no",
    ] {
        let error = load(sign, &[]).expect_err(sign);
        let variable = sign
            .split('=')
            .next()
            .unwrap()
            .replace("PASSWORDS", "USERS");
        assert!(error.starts_with(&format!("{variable}: ")), "{error}");
    }
    assert!(load("KAFKA_NODE_ID=1 KAFKA_DEFAULT_REPLICATION_FACTOR=1", &[]).is_ok());
}

#[test]
fn bitnamis_users_can_log_in_and_its_default_passwords_never_do() {
    let nodes = "KAFKA_CFG_SASL_MECHANISM_INTER_BROKER_PROTOCOL=SCRAM-SHA-512 \
        KAFKA_CFG_SASL_MECHANISM_CONTROLLER_PROTOCOL=PLAIN KAFKA_CONTROLLER_PASSWORD=c-word";
    let brokers = "KAFKA_INTER_BROKER_USER=broker KAFKA_INTER_BROKER_PASSWORD_FILE=/word";
    let clients = "KAFKA_CLIENT_USERS=ann,bob KAFKA_CLIENT_PASSWORDS=a-word;b-word";
    let with = |more: String| {
        bitnami(
            ["SASL_PLAINTEXT"; 3],
            &more,
            &[("/word", "\u{feff}i-word\r\n")],
        )
    };

    let Loaded {
        settings, warnings, ..
    } = with(format!("{nodes} {brokers} {clients}")).unwrap();
    assert_eq!(warnings, [""; 0]);
    let no_files = |_: &Path, _: usize| Err(ErrorKind::NotFound.into());
    let logins = ListenerLogins::read(&settings.listener_channel("CONTROLLER"), &no_files, &|| 7);
    assert_eq!(logins.unwrap().mechanisms.len(), 1);
    for channel in [
        settings.channel_to_brokers(),
        settings.channel_to_controllers(),
    ] {
        let login = ClientLogin::read(&channel, &no_files).unwrap();
        login.check_needs_no_metadata(&channel).unwrap();
    }
    let plain = &settings.explicit["listener.name.out_side.plain.sasl.jaas.config"];
    assert!(plain.ends_with(r#"required "user_ann"="a-word" "user_bob"="b-word";"#));
    assert!(
        settings
            .get(&keys::SASL_SCRAM_USERS)
            .contains(r#""broker",password="i-word"]"#)
    );

    for (more, variable) in [
        (format!("{nodes} {clients}"), "KAFKA_INTER_BROKER_USER"),
        (format!("{nodes} {brokers}"), "KAFKA_CLIENT_USERS"),
        (
            format!("{nodes} {brokers} KAFKA_CLIENT_USERS=ann"),
            "KAFKA_CLIENT_PASSWORDS",
        ),
    ] {
        let error = with(more).unwrap_err();
        assert!(
            error.starts_with(variable) && !error.contains("-word"),
            "{error}"
        );
    }
    let idle = bitnami(OPEN, clients, &[]).unwrap().warnings;
    assert!(idle[0].starts_with("KAFKA_CLIENT_USERS: it protects nothing"));
}

#[test]
fn bitnamis_stores_are_found_and_certificates_are_required_unless_it_is_told_otherwise() {
    let protocols = ["SSL", "PLAINTEXT", "SSL"];
    let certs = [
        ("/opt/bitnami/kafka/config/certs/kafka.keystore.jks", ""),
        ("/bitnami/kafka/config/certs/kafka.truststore.jks", ""),
    ];
    let more = "KAFKA_CERTIFICATE_PASSWORD=word KAFKA_TLS_OUT_SIDE_CLIENT_AUTH=none";
    let settings = bitnami(protocols, more, &certs).unwrap().settings;
    let of = |listener, name| {
        settings
            .listener_channel(listener)
            .get(name)
            .map(str::to_owned)
    };
    assert_eq!(of("INSIDE", "ssl.keystore.location").unwrap(), certs[0].0);
    assert_eq!(of("INSIDE", "ssl.truststore.location").unwrap(), certs[1].0);
    assert_eq!(of("INSIDE", "ssl.truststore.password").unwrap(), "word");
    assert_eq!(of("INSIDE", "ssl.client.auth").unwrap(), "required");
    assert_eq!(of("OUT_SIDE", "ssl.client.auth").unwrap(), "none");

    assert!(
        bitnami(protocols, "", &[])
            .unwrap_err()
            .contains(certs[0].0)
    );
    let error = bitnami(protocols, "KAFKA_TLS_CLIENTAUTH=required", &certs).unwrap_err();
    assert!(error.starts_with("KAFKA_TLS_CLIENTAUTH: "), "{error}");
}

#[test]
fn apaches_variables_name_files_among_the_secrets() {
    let variables = "KAFKA_NODE_ID=4 KAFKA_PROCESS_ROLES=broker KAFKA_CONTROLLER_QUORUM_VOTERS=1@c:1 \
        KAFKA_CONTROLLER_LISTENER_NAMES=CONTROLLER KAFKA_INTER_BROKER_LISTENER_NAME=SSL-INTERNAL \
        KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=SSL:SSL,CONTROLLER:PLAINTEXT,SSL-INTERNAL:SSL \
        KAFKA_ADVERTISED_LISTENERS=SSL://localhost:9093,SSL-INTERNAL://b:19093 \
        KAFKA_LISTENER_NAME_SSL_INTERNAL_SSL_CLIENT_AUTH=required \
        KAFKA_SSL_KEYSTORE_FILENAME=b.jks KAFKA_SSL_KEY_CREDENTIALS=word";
    let loaded = load(variables, &[("/etc/kafka/secrets/word", "secret\r\n")]).unwrap();
    let settings = loaded.settings;
    assert_eq!(loaded.warnings, [""; 0]);
    assert_eq!(
        settings.get(&keys::SSL_KEYSTORE_LOCATION),
        "/etc/kafka/secrets/b.jks"
    );
    assert_eq!(settings.get(&keys::SSL_KEY_PASSWORD), "secret");
    assert_eq!(
        settings.get(&keys::LISTENERS),
        ["SSL://:9093", "SSL-INTERNAL://:19093"]
    );
    assert_eq!(
        settings.channel_to_brokers().get("ssl.client.auth"),
        Some("required")
    );

    let error = load(variables, &[]).unwrap_err();
    assert!(error.starts_with("KAFKA_SSL_KEY_CREDENTIALS: cannot read /etc/kafka/secrets/word"));
}

#[test]
fn a_mounted_file_is_read_and_its_replication_factors_are_not_lowered() {
    let file = "process.roles=broker\ncontroller.quorum.voters=9@c:1\nlog.dirs=/volume";
    for path in [
        "/mnt/shared/config/server.properties",
        "/bitnami/kafka/config/server.properties",
    ] {
        let variables = "KAFKA_CFG_NODE_ID=5 KAFKA_LOG_DIRS=/var/lib/highwater";
        let settings = load(variables, &[(path, file)]).unwrap().settings;
        assert_eq!(settings.log_dirs, [Path::new("/volume")]);
        assert_eq!(settings.get(&keys::OFFSETS_REPLICATION_FACTOR), 3);

        let files = [(path, file), ("/var/lib/highwater/highwater.identity", "")];
        let upgraded = load(variables, &files).unwrap().settings;
        assert_eq!(upgraded.log_dirs, [Path::new("/var/lib/highwater")]);
    }
}

#[test]
fn data_goes_to_the_mounted_volume_unless_there_is_some_already() {
    let directory = |files: &[_]| bitnami(OPEN, "", files).unwrap().settings.metadata_dir;
    let mounts = (
        "/proc/self/mounts",
        "overlay / overlay rw\n/dev/sda /bitnami/kafka ext4 rw\n",
    );
    let own = Path::new("/var/lib/highwater");
    assert_eq!(directory(&[mounts]), Path::new("/bitnami/kafka/data"));
    assert_eq!(directory(&[]), own);
    assert_eq!(
        directory(&[mounts, ("/var/lib/highwater/highwater.identity", "")]),
        own
    );
}

#[test]
fn a_cluster_of_one_listens_on_all_interfaces_only_in_the_image_and_unless_protection_was_meant() {
    let hosts = |variables: &str| {
        let listener = load(variables, &[])
            .unwrap()
            .settings
            .broker_listeners
            .remove(0);
        [listener.bind.host, listener.advertised.host]
    };
    let image = "KAFKA_LOG_DIRS=/var/lib/highwater";
    assert_eq!(hosts(image), ["", "localhost"]);
    assert_eq!(hosts(""), ["localhost"; 2]);
    assert_eq!(
        hosts(&format!("{image} KAFKA_SSL_CLIENT_AUTH=required")),
        ["localhost"; 2]
    );
}

#[test]
fn a_clients_misspelt_setting_is_named_and_a_stray_line_of_a_key_is_not() {
    let lines = [
        ("security.protocl", "SSL"),
        ("linger.ms", "1"),
        ("MIIEvQIBADANBg", ""),
    ];
    let warnings = unknown_client_settings(&lines.map(|(a, b)| (a.into(), b.into())).into());
    assert!(
        warnings.len() == 2 && !warnings[0].contains("MII"),
        "{warnings:?}"
    );
    assert!(warnings[1].ends_with("(did you mean security.protocol?)"));
}
