"""Real clients and Kafka's tools, unchanged, without consumer groups."""
