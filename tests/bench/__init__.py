"""Measures Highwater beside Apache Kafka."""
