"""Sends the same requests to Highwater and to Apache Kafka, and compares the answers."""
