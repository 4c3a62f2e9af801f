"""Every library's producer, and Java's consumer outside a group."""

import pytest

from compat.support import batches, log, workers
from harness.paths import REPOSITORY

LINES = (REPOSITORY / "LICENSE").read_text().splitlines()


@pytest.mark.parametrize("library", workers.LIBRARIES)
def test_library_produces_with_its_defaults(topic, library):
    workers.produce(library, topic, map(str, range(100)))
    assert sum(stored.count for stored in log.stored(topic)) == 100


def test_java_reads_back_what_it_wrote_with_each_codec(cluster, topic):
    # Enough for one batch to span several blocks of Java's Snappy framing.
    lines = LINES * 8
    one_batch = {"batch.size": 1_000_000, "linger.ms": 60_000}
    for codec in batches.CODECS:
        workers.produce("java", topic, lines, {"compression.type": codec, **one_batch})
    stored = {each.codec: each for each in log.stored(topic)}
    assert list(stored) == list(batches.CODECS)
    assert stored["snappy"].body.startswith(batches.JAVA_SNAPPY_MAGIC)
    assert all(each.producer.producer_id >= 0 for each in stored.values())

    expected = lines * len(batches.CODECS)
    with workers.Consumer.start("java", cluster, topic.name, {}) as consumer:
        received = consumer.await_records(len(expected))
    assert [(record.offset, record.value) for record in received] == list(enumerate(expected))
