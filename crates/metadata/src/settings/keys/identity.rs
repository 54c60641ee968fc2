//! A node's identity, addresses and directories.

use super::prelude::*;

declare! {
    ROLES: Vec<String> = "process.roles", ListOf(&["broker", "controller"]),
        "Whether the node is a broker, a controller or both. Required.";
    NODE_ID: i32 = "node.id", Int(0),
        "The node's id, unique among brokers and controllers. Required.";
    BROKER_ID: i32 = "broker.id", Int(-1),
        "An older name for node.id.";
    CLUSTER_ID: String = "cluster.id", Text,
        "The cluster id that clients see. The variable CLUSTER_ID also sets it. If neither is \
         set, the cluster generates one.";
    INITIAL_FEATURE_LEVEL: String = "initial.feature.level", Choice(&["0", "1"]),
        "The feature level at which controllers found a new cluster. Without it, that is the \
         newest level that all of them support. Not a Kafka setting.";
    VOTERS: Vec<String> = "controller.quorum.voters", List,
        "Every controller, as ID@HOST:PORT. To found a cluster, the list must be the same on all \
         of them. Once a controller has been added or removed, it only gives addresses.";
    BOOTSTRAP_SERVERS: Vec<String> = "controller.quorum.bootstrap.servers", List,
        "Controllers, as HOST:PORT, through which the node finds the others. It can replace \
         controller.quorum.voters. New controllers found a cluster only if the list names all of \
         them and no other.";
    LISTENERS: Vec<String> = "listeners", List,
        "Where the node listens, as NAME://HOST:PORT. An empty host means all interfaces."
        .default("PLAINTEXT://:9092");
    ADVERTISED_LISTENERS: Vec<String> = "advertised.listeners", List,
        "The addresses at which clients and other brokers are told to connect. A listener that is \
         left out is advertised at the address it listens on, or under the host's name if it \
         listens on all interfaces.";
    PROTOCOL_MAP: Vec<String> = "listener.security.protocol.map", List,
        "Each listener's protocol, as NAME:PROTOCOL. A protocol is PLAINTEXT, SSL, SASL_PLAINTEXT \
         or SASL_SSL.";
    INTER_BROKER_LISTENER: String = "inter.broker.listener.name", Text,
        "The listener that followers fetch from."
        .default("PLAINTEXT");
    INTER_BROKER_PROTOCOL: String = "security.inter.broker.protocol",
        Choice(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]),
        "Chooses the inter-broker listener that is named after this protocol, if \
         inter.broker.listener.name is not set."
        .default("PLAINTEXT");
    CONTROLLER_LISTENERS: Vec<String> = "controller.listener.names", List,
        "The listeners that belong to the controller. Required on a controller.";
    HTTP_LISTENER: String = "http.listener", Text,
        "Where the node serves its console, metrics and health checks, as HOST:PORT or \
         https://HOST:PORT. If it is not set, the node serves no HTTP. Not a Kafka setting.";
    METRICS_SERIES_MAX: usize = "http.metrics.series.max", Int(0),
        "The most series that a metric by topic or by group may have on one node. Those with the \
         highest values are kept. Not a Kafka setting."
        .default("2000");
    HTTP_ANONYMOUS_RECORDS: bool = "http.records.anonymous.enable", Boolean,
        "Whether the console shows records without a login. With an authorizer, User:ANONYMOUS \
         still needs Read on the topic. Not a Kafka setting."
        .default("false");
    HTTP_HOST_NAMES: Vec<String> = "http.host.names", List,
        "The DNS names under which the console shows records without a login, besides localhost \
         and IP addresses. Not a Kafka setting.";
    LOG_DIRS: Vec<String> = "log.dirs", List,
        "The directories that hold the data. If it is not set, log.dir is used.";
    LOG_DIR: Vec<String> = "log.dir", List,
        "The data directory when log.dirs is not set."
        .default("/tmp/kafka-logs");
    METADATA_DIR: String = "metadata.log.dir", Text,
        "Where a controller keeps the metadata log. If it is not set, the first log directory is \
         used.";
    RACK: String = "broker.rack", Text,
        "The broker's rack. A partition's replicas are spread across racks.";
}
