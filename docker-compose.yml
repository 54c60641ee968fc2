# Three controllers and three brokers: docker compose up
#
# Clients on this host connect to 127.0.0.1:9092, 9093 or 9094. Containers on the project's network
# connect to kafka1:9092, kafka2:9092 or kafka3:9092, as Apache Kafka's own tools do here:
#
#   docker compose run --rm tools kafka-topics.sh --bootstrap-server kafka1:9092 --list
#
# The highwater command needs no flags in any of the containers:
#
#   docker exec kafka1 highwater explain
#
# The page and the metrics are at http://127.0.0.1:9392 to 9394 for the controllers, and 9292 to 9294
# for the brokers.

x-node-settings: &node-settings
  KAFKA_CONTROLLER_QUORUM_VOTERS: 101@controller1:9093,102@controller2:9093,103@controller3:9093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,INTERNAL:PLAINTEXT,HOST:PLAINTEXT
  KAFKA_HTTP_LISTENER: ":8080"
  KAFKA_NUM_PARTITIONS: 3
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2

x-controller-settings: &controller-settings
  <<: *node-settings
  KAFKA_PROCESS_ROLES: controller
  KAFKA_LISTENERS: CONTROLLER://:9093

x-broker-settings: &broker-settings
  <<: *node-settings
  KAFKA_PROCESS_ROLES: broker
  KAFKA_LISTENERS: INTERNAL://:9092,HOST://:19092
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL

x-check-timing: &check-timing
  interval: 2s
  timeout: 5s
  retries: 5
  start_period: 30s

x-controller: &controller
  build: {context: ., target: highwater}
  healthcheck:
    <<: *check-timing
    test: [CMD, highwater, ready, "127.0.0.1:9093"]

x-broker: &broker
  build: {context: ., target: highwater}
  # Nodes start in any order. This makes brokers stop while the controllers can still answer.
  depends_on: [controller1, controller2, controller3]
  stop_grace_period: 30s
  healthcheck:
    <<: *check-timing
    test: [CMD, highwater, ready, "127.0.0.1:9092"]

services:
  controller1:
    <<: *controller
    container_name: controller1
    environment:
      <<: *controller-settings
      KAFKA_NODE_ID: 101
    ports: ["127.0.0.1:9392:8080"]
    volumes: ["controller1:/var/lib/highwater"]

  controller2:
    <<: *controller
    container_name: controller2
    environment:
      <<: *controller-settings
      KAFKA_NODE_ID: 102
    ports: ["127.0.0.1:9393:8080"]
    volumes: ["controller2:/var/lib/highwater"]

  controller3:
    <<: *controller
    container_name: controller3
    environment:
      <<: *controller-settings
      KAFKA_NODE_ID: 103
    ports: ["127.0.0.1:9394:8080"]
    volumes: ["controller3:/var/lib/highwater"]

  kafka1:
    <<: *broker
    container_name: kafka1
    environment:
      <<: *broker-settings
      KAFKA_NODE_ID: 1
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka1:9092,HOST://127.0.0.1:9092
    ports: ["127.0.0.1:9092:19092", "127.0.0.1:9292:8080"]
    volumes: ["kafka1:/var/lib/highwater"]

  kafka2:
    <<: *broker
    container_name: kafka2
    environment:
      <<: *broker-settings
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka2:9092,HOST://127.0.0.1:9093
    ports: ["127.0.0.1:9093:19092", "127.0.0.1:9293:8080"]
    volumes: ["kafka2:/var/lib/highwater"]

  kafka3:
    <<: *broker
    container_name: kafka3
    environment:
      <<: *broker-settings
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka3:9092,HOST://127.0.0.1:9094
    ports: ["127.0.0.1:9094:19092", "127.0.0.1:9294:8080"]
    volumes: ["kafka3:/var/lib/highwater"]

  tools:
    profiles: [tools]
    build: {context: ., target: with-tools}
    command: bash

volumes:
  controller1:
  controller2:
  controller3:
  kafka1:
  kafka2:
  kafka3:
