"""What clients see while a follower is stopped with SIGSTOP."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log
from harness import admin
from harness.wait import until

pytestmark = pytest.mark.disruptive


def test_record_is_unreadable_until_enough_replicas_have_it(cluster):
    # With all three required, it does not matter how soon the follower leaves the ISR.
    topic = admin.create_topic(cluster, settings={"min.insync.replicas": 3})
    leader = topic.leader()
    # Never the first broker, which answers the harness's own questions.
    follower = next(node for node in cluster.brokers[1:] if node is not leader)
    request = log.produce_request(topic, batches.batch(b"a"), acks=1)
    follower.process.pause()
    try:
        assert log.produced(leader.call("produce", 9, **request)).error_code == ErrorCode.none
        partition = log.fetch(topic)
        assert (partition.high_watermark, partition.records) == (0, b"")
        assert log.end_offset(topic) == 0
        assert log.list_offset(topic, 0).offset == -1
    finally:
        follower.process.resume()
    until("the record is readable", lambda: log.end_offset(topic) == 1)
    admin.await_topic(cluster, topic.name)
