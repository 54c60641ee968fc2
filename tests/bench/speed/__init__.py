"""Highwater's speed and footprint beside Apache Kafka's."""
