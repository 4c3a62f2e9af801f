"""Command-line programs that people point at a Kafka cluster."""

from pathlib import Path

from harness import install
from harness.cluster import Cluster
from harness.process import output_of
from harness.products import java

# The classes behind the scripts in Kafka's `bin` folder.
_TOOLS = {
    "kafka-topics": "TopicCommand",
    "kafka-configs": "ConfigCommand",
    "kafka-delete-records": "DeleteRecordsCommand",
    "kafka-reassign-partitions": "reassign.ReassignPartitionsCommand",
    "kafka-leader-election": "LeaderElectionCommand",
    "kafka-get-offsets": "GetOffsetShell",
    "kafka-metadata-quorum": "MetadataQuorumCommand",
    "kafka-log-dirs": "LogDirsCommand",
    "kafka-consumer-groups": "consumer.group.ConsumerGroupCommand",
    "kafka-console-consumer": "consumer.ConsoleConsumer",
    "kafka-transactions": "TransactionsCommand",
    "kafka-dump-log": "DumpLogSegments",
}


def offline_tool(name: str, *arguments: str | Path) -> str:
    return output_of([*java(f"org.apache.kafka.tools.{_TOOLS[name]}"), *arguments]).decode()


def tool(name: str, cluster: Cluster, *arguments: str | Path) -> str:
    return offline_tool(name, "--bootstrap-server", cluster.bootstrap, *arguments)


def table(printed: str) -> list[dict[str, str]]:
    """Reads columns that are set apart by spaces, under one line of headings."""
    headings, *rows = (line.split() for line in printed.splitlines() if line.strip())
    return [dict(zip(headings, row, strict=True)) for row in rows]


def kcat(cluster: Cluster, *arguments: str | Path, stdin: bytes = b"") -> bytes:
    return output_of([install.kcat(), "-b", cluster.bootstrap, *arguments], stdin)
