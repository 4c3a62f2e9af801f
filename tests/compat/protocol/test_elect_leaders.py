"""ElectLeaders."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support.versions import SERVED
from harness import admin
from harness.wait import until

PREFERRED, UNCLEAN = 0, 1


def elect(cluster, version, name, partitions, election=PREFERRED):
    fields = {"election_type": election} if version else {}
    topics = [{"topic": name, "partitions": partitions}]
    answer = cluster.call("elect_leaders", version, topic_partitions=topics, **fields)
    (entry,) = answer.replica_election_results
    return {result.partition_id: result.error_code for result in entry.partition_result}


@pytest.mark.parametrize("version", SERVED["elect_leaders"])
def test_each_partition_gets_its_own_answer(topic, version):
    assert elect(topic.cluster, version, topic.name, [0, 99]) == {
        0: ErrorCode.election_not_needed,
        99: ErrorCode.unknown_topic_or_partition,
    }


def test_unknown_topic(cluster):
    answer = elect(cluster, 2, admin.unique("absent"), [0])
    assert answer == {0: ErrorCode.unknown_topic_or_partition}


def test_partition_with_a_leader_needs_no_unclean_election(topic):
    assert elect(topic.cluster, 2, topic.name, [0], UNCLEAN) == {0: ErrorCode.election_not_needed}


@pytest.mark.disruptive
def test_preferred_leader_takes_over_once_it_is_back_in_sync(topic):
    cluster, preferred = topic.cluster, topic.leader()
    preferred.process.terminate()
    preferred.kill()
    unavailable = {0: ErrorCode.preferred_leader_not_available}
    until("it is unavailable", lambda: elect(cluster, 2, topic.name, [0]) == unavailable)
    cluster.start()
    admin.await_topic(cluster, topic.name)
    assert elect(cluster, 2, topic.name, [0]) == {0: ErrorCode.none}
    until("it leads again", lambda: topic.leader() is preferred)
