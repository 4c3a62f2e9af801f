"""A consumer reads from the replica in its own rack (KIP-392)."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log
from harness import admin
from harness.wait import until


@pytest.fixture(scope="module")
def topic(cluster):
    """Led by broker 1, followed by 2, and not on 3."""
    topic = admin.place_topic(cluster, [1, 2])
    log.append(topic, batches.batch(b"a", b"b"))
    return topic


def fetch(topic, node_id, rack, offset=0, version=12):
    request = log.fetch_request(topic, log.position(offset), rack_id=rack)
    return log.fetched(topic.cluster.nodes[node_id].call("fetch", version, **request))


@pytest.mark.parametrize("version", [11, 12, 13, 18])
def test_the_leader_sends_a_consumer_to_its_rack_and_the_follower_serves_it(topic, version):
    def sent_on():
        answer = fetch(topic, 1, "rack-2", version=version)
        return answer if answer.preferred_read_replica == 2 else None

    answer = until("the leader names the follower", sent_on)
    assert (answer.error_code, answer.records or b"") == (ErrorCode.none, b"")
    until("the follower serves", lambda: fetch(topic, 2, "rack-2", version=version).records)
    answer = fetch(topic, 2, "rack-2", version=version)
    assert (answer.high_watermark, answer.preferred_read_replica) == (2, -1)
    assert batches.base_offsets(answer.records) == [0]


@pytest.mark.parametrize("rack", ["", "rack-1", "rack-3", "no-such-rack"])
def test_the_leader_serves_where_no_follower_is_nearer(topic, rack):
    answer = fetch(topic, 1, rack)
    assert (answer.preferred_read_replica, batches.base_offsets(answer.records)) == (-1, [0])


def test_a_follower_refuses_old_clients_and_offsets_past_its_end(topic):
    assert fetch(topic, 2, "", version=10).error_code == ErrorCode.not_leader_or_follower
    assert fetch(topic, 3, "rack-3").error_code == ErrorCode.not_leader_or_follower
    assert fetch(topic, 2, "rack-2", offset=9).error_code == ErrorCode.offset_out_of_range
