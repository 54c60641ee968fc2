# Gives the brokers a shell, and Apache Kafka's tools in /opt/kafka/bin:
#
#   docker compose -f docker-compose.yml -f docker-compose.tools.yml up --build
#   docker exec kafka1 /opt/kafka/bin/kafka-topics.sh --bootstrap-server localhost:9092 --list

x-with-tools: &with-tools
  build:
    context: .
    target: with-tools

services:
  kafka1: *with-tools
  kafka2: *with-tools
  kafka3: *with-tools
