"""Real consumers in groups whose members come, go and die."""

from contextlib import ExitStack

import pytest

from compat.support import batches, log, workers
from harness import admin
from harness.wait import until

pytestmark = pytest.mark.groups

PARTITIONS = 3
CLASSIC = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 200}
KIP_848 = {"group.protocol": "consumer"}
STRATEGY = "partition.assignment.strategy"
JAVA_COOPERATIVE = "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"
CLIENTS = {
    **{library: (library, CLASSIC) for library in workers.LIBRARIES},
    "java-kip848": ("java", KIP_848),
    "java-cooperative": ("java", CLASSIC | {STRATEGY: JAVA_COOPERATIVE}),
    "confluent-kafka-kip848": ("confluent-kafka", KIP_848),
    "confluent-kafka-cooperative": ("confluent-kafka", CLASSIC | {STRATEGY: "cooperative-sticky"}),
}


@pytest.fixture
def start(cluster, group):
    """Starts a member of the case's group."""
    with ExitStack() as started:

        def start(client, topic_name, extra=None):
            library, settings = CLIENTS[client]
            settings = {"group.id": group.id, **settings, **(extra or {})}
            consumer = workers.Consumer.start(library, cluster, topic_name, settings)
            return started.enter_context(consumer)

        yield start


def send_to_each_partition(topic, label):
    values = [f"{label}-{index}" for index in range(len(topic.partitions()))]
    for index, value in enumerate(values):
        log.append(topic, batches.batch(value.encode()), index)
    return set(values)


def await_values(members, values):
    def all_seen():
        for member in members:
            member.process.require_running()
        return values <= {value for member in members for value in member.values()}

    until(f"the members have printed {sorted(values)}", all_seen)


def assert_shared(group, topic, members):
    """Once stable, every member gets records, and every record goes to one member."""
    group.await_state("Stable", len(members))

    def shared():
        # A stable group may still be between the two rounds of a cooperative rebalance.
        values = send_to_each_partition(topic, admin.unique("probe"))
        await_values(members, values)
        shares = [values.intersection(member.values()) for member in members]
        return all(shares) and sum(map(len, shares)) == len(values)

    until("the members share the partitions", shared)


@pytest.mark.parametrize("client", CLIENTS)
def test_no_record_is_missed_while_members_join_leave_and_die(cluster, group, start, client):
    topic = admin.create_topic(cluster, PARTITIONS)
    sent = {f"own-{number}" for number in range(30)}
    workers.produce(CLIENTS[client][0], topic, sent)
    leaver, victim = start(client, topic.name), start(client, topic.name)
    await_values([leaver, victim], sent)

    survivor = start(client, topic.name)
    members = [leaver, victim, survivor]
    sent |= send_to_each_partition(topic, "during-join")
    assert_shared(group, topic, members)

    leaver.process.terminate()
    sent |= send_to_each_partition(topic, "after-leave")
    assert_shared(group, topic, [victim, survivor])

    victim.process.kill()
    sent |= send_to_each_partition(topic, "after-kill")
    assert_shared(group, topic, [survivor])
    assert sent <= {value for member in members for value in member.values()}


@pytest.mark.parametrize("client", ["java", "confluent-kafka"])
def test_static_member_is_replaced_without_waiting_for_its_session(group, topic, start, client):
    # Beyond the case's deadline, and within the poll interval, as librdkafka demands.
    static = {"group.instance.id": "instance", "session.timeout.ms": 300_000}
    member_ids = []
    for label in ("first", "second"):
        with start(client, topic.name, static) as member:
            await_values([member], send_to_each_partition(topic, label))
            (described,) = group.await_state("Stable", 1).members
            assert described.group_instance_id == "instance"
            member_ids.append(described.member_id)
    assert member_ids[0] != member_ids[1]


@pytest.mark.parametrize("client", ["java-kip848", "confluent-kafka-kip848", "confluent-kafka"])
def test_pattern_subscribes_to_the_topics_it_matches(cluster, start, client):
    first, second, unmatched = (admin.create_topic(cluster) for _ in range(3))
    send_to_each_partition(unmatched, "unmatched")
    wanted = send_to_each_partition(first, "first") | send_to_each_partition(second, "second")
    member = start(client, f"^({first.name}|{second.name})")
    await_values([member], wanted)
    assert set(member.values()) == wanted


@pytest.mark.parametrize(
    ("client", "automatic", "resumes_at"),
    [
        # Java commits inside poll, so the unfinished batch is not covered: 10 to 15 repeat.
        ("java", "true", 10),
        # librdkafka commits in the background whatever it has handed over: 15 is skipped.
        ("confluent-kafka", "true", 16),
        # A commit after each record repeats only the one that was cut short.
        ("java", "false", 15),
        ("confluent-kafka", "false", 15),
    ],
)
def test_consumer_killed_while_processing_resumes_at_its_last_commit(
    group, topic, start, client, automatic, resumes_at
):
    settings = {"enable.auto.commit": automatic, "auto.commit.interval.ms": 100}
    ten_records = batches.batch(*[b"v"] * 10)
    log.append(topic, ten_records)
    victim = start(client, topic.name, settings | {"stall.at": 15})
    until("the first ten are committed", lambda: group.committed(topic) == 10)
    log.append(topic, ten_records)
    assert victim.await_records(16)[-1].offset == 15
    until("the last commit is in", lambda: group.committed(topic) == resumes_at)
    victim.process.kill()

    received = start(client, topic.name, settings).await_records(20 - resumes_at)
    assert [record.offset for record in received] == list(range(resumes_at, 20))
