#!/bin/sh
# Starts the node in the with-tools image, where it is /etc/kafka/docker/run. Testcontainers' Kafka
# module runs that path, and waits until the log has these words of Apache Kafka's.
exec highwater server --say-when-ready 'Transitioning from RECOVERY to RUNNING' "$@"
