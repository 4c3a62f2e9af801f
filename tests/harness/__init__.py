"""Starts clusters of Highwater or Apache Kafka and talks to them from outside."""
