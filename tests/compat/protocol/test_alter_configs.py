"""Changing the settings of topics and brokers while they run."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support import batches, log, settings
from compat.support.settings import (
    APPEND,
    BROKER,
    DELETE,
    FROM_ALL_BROKERS,
    FROM_BROKER,
    FROM_DEFAULT,
    FROM_FILE,
    FROM_TOPIC,
    SET,
    SUBTRACT,
    TOPIC,
    await_overrides,
    describe_configs,
    edit,
    for_brokers,
    resource,
)
from compat.support.versions import SERVED
from harness import admin
from harness.wait import until

AT_FIRST = {"min.insync.replicas": "2"}


@pytest.fixture(scope="module")
def untouched(cluster):
    """A topic for changes that must not take effect."""
    topic = admin.create_topic(cluster)
    yield topic
    # This change comes after every refused one, on each broker.
    settings.change(topic, {"segment.ms": 7})
    await_overrides(topic, AT_FIRST | {"segment.ms": 7})


@pytest.mark.parametrize("version", SERVED["incremental_alter_configs"])
def test_an_edit_leaves_the_other_settings(topic, version):
    def apply(*edits):
        assert edit(topic.follower(), TOPIC, topic.name, *edits, version=version) == ErrorCode.none

    apply(("retention.ms", SET, "5000000"), ("segment.ms", SET, "6000000"))
    await_overrides(topic, AT_FIRST | {"retention.ms": 5000000, "segment.ms": 6000000})
    apply(("segment.ms", DELETE, None), ("flush.ms", DELETE, None))
    await_overrides(topic, AT_FIRST | {"retention.ms": 5000000})


@pytest.mark.parametrize("version", SERVED["alter_configs"])
def test_the_older_api_replaces_all_settings(topic, version):
    configs = [{"name": "retention.ms", "value": "5000000"}]
    entry = {"resource_type": TOPIC, "resource_name": topic.name, "configs": configs}
    answer = topic.cluster.call("alter_configs", version, resources=[entry], validate_only=False)
    (result,) = answer.responses
    assert (result.error_code, result.resource_name) == (ErrorCode.none, topic.name)
    await_overrides(topic, {"retention.ms": 5000000})


def test_a_list_gains_and_loses_items_starting_from_its_default(topic):
    for operation, item, expected in [
        (APPEND, "compact", "delete,compact"),
        (APPEND, "delete", "delete,compact"),
        (SUBTRACT, "delete", "compact"),
    ]:
        code = edit(topic.leader(), TOPIC, topic.name, ("cleanup.policy", operation, item))
        assert code == ErrorCode.none
        await_overrides(topic, AT_FIRST | {"cleanup.policy": expected})


def test_values_are_read_back_in_their_plain_form(topic):
    edits = [("cleanup.policy", SET, " compact , delete"), ("preallocate", SET, "FALSE")]
    assert edit(topic.leader(), TOPIC, topic.name, *edits) == ErrorCode.none
    await_overrides(topic, AT_FIRST | {"cleanup.policy": "compact,delete", "preallocate": "false"})


def test_the_tuning_that_tools_send_is_accepted_and_read_back(cluster):
    tuning = {
        "segment.index.bytes": 52428800,
        "file.delete.delay.ms": 1000,
        "preallocate": "true",
        "compression.lz4.level": 12,
        "remote.storage.enable": "false",
        "local.retention.ms": -2,
        "local.retention.bytes": -2,
    }
    topic = admin.create_topic(cluster, settings=tuning)
    await_overrides(topic, AT_FIRST | tuning)
    assert log.append(topic, batches.batch(b"a")) == 0


def test_validation_alone_changes_nothing(untouched):
    def validate(value):
        change = ("retention.ms", SET, value)
        return edit(untouched.leader(), TOPIC, untouched.name, change, validate_only=True)

    assert (validate("5"), validate("soon")) == (ErrorCode.none, ErrorCode.invalid_config)


BAD_VALUES = {
    "no.such": "1",
    "cleanup.policy": "shred",
    "compression.type": "none",
    "compression.gzip.level": "0",
    "compression.zstd.level": "23",
    "delete.retention.ms": "-1",
    "flush.messages": "0",
    "flush.ms": "-1",
    "leader.replication.throttled.replicas": "0-1",
    "max.compaction.lag.ms": "0",
    "max.message.bytes": "-1",
    "message.timestamp.type": "createtime",
    "min.cleanable.dirty.ratio": "1.5",
    "min.insync.replicas": "0",
    "remote.storage.enable": "true",
    "retention.bytes": "1G",
    "retention.ms": "-2",
    "segment.bytes": "1024",
    "segment.ms": "0",
    "unclean.leader.election.enable": "yes",
}
GOOD = ("index.interval.bytes", SET, "100")
BAD_EDITS = {
    **{key: ([(key, SET, value)], ErrorCode.invalid_config) for key, value in BAD_VALUES.items()},
    "lags out of order": (
        [("min.compaction.lag.ms", SET, "9"), ("max.compaction.lag.ms", SET, "8")],
        ErrorCode.invalid_config,
    ),
    "append to a number": ([("retention.ms", APPEND, "1")], ErrorCode.invalid_config),
    "no value": ([("retention.ms", SET, None)], ErrorCode.invalid_request),
    "a key twice": ([GOOD], ErrorCode.invalid_request),
}


@pytest.mark.parametrize("case", BAD_EDITS)
def test_one_bad_edit_refuses_them_all(untouched, case):
    edits, expected = BAD_EDITS[case]
    assert edit(untouched.leader(), TOPIC, untouched.name, GOOD, *edits) == expected


def test_each_resource_has_its_own_outcome(topic, untouched):
    names = ["never-created", untouched.name, topic.name, untouched.name]
    resources = [*(resource(TOPIC, name, GOOD) for name in names), resource(99, "x", GOOD)]
    answer = topic.cluster.call(
        "incremental_alter_configs", 1, resources=resources, validate_only=False
    )
    assert [result.error_code for result in answer.responses] == [
        ErrorCode.unknown_topic_or_partition,
        ErrorCode.invalid_request,
        ErrorCode.none,
        ErrorCode.invalid_request,
        ErrorCode.invalid_request,
    ]


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("", "log.retention.ms", "soon"),
        ("", "log.retention.ms", "0"),
        ("", "log.retention.hours", "1"),
        ("1", "node.id", "7"),
        ("one", "message.max.bytes", "5000"),
    ],
)
def test_a_bad_setting_of_brokers_is_refused(cluster, name, key, value):
    assert edit(cluster.nodes[1], BROKER, name, (key, SET, value)) == ErrorCode.invalid_request


def test_the_size_of_a_thread_pool_is_accepted_and_read_back(cluster):
    node, key = cluster.nodes[1], "background.threads"
    assert edit(node, BROKER, "1", (key, SET, "many")) == ErrorCode.invalid_request
    with for_brokers(cluster, node, {key: 9}):
        (config,) = describe_configs(node, BROKER, "1", [key]).configs
        assert (config.value, config.config_source) == ("9", FROM_BROKER)


def test_a_topic_lies_over_its_broker_and_that_over_all_brokers(cluster, topic):
    leader, key = topic.leader(), "message.max.bytes"

    def await_limit(limit):
        def holds():
            sizes = (limit - 200, limit + 200)
            codes = [log.produce(topic, batches.batch(bytes(size))).error_code for size in sizes]
            return codes == [ErrorCode.none, ErrorCode.message_too_large]

        until(f"the limit is {limit}", holds)

    with for_brokers(cluster, None, {key: 3000}):
        await_limit(3000)
        (shared,) = describe_configs(leader, BROKER, "", [key]).configs
        assert (shared.value, shared.config_source) == ("3000", FROM_ALL_BROKERS)
        with for_brokers(cluster, leader, {key: 2000}):
            await_limit(2000)
            settings.change(topic, {"max.message.bytes": 4000})
            await_limit(4000)
            (config,) = describe_configs(
                leader, TOPIC, topic.name, ["max.message.bytes"], include_synonyms=True
            ).configs
            assert [(layer.value, layer.source) for layer in config.synonyms] == [
                ("4000", FROM_TOPIC),
                ("2000", FROM_BROKER),
                ("3000", FROM_ALL_BROKERS),
                ("1048588", FROM_DEFAULT),
            ]
    assert describe_configs(leader, BROKER, "", [key]).configs == ()


def test_retention_in_hours_is_a_topics_default_in_milliseconds(untouched):
    (config,) = describe_configs(
        untouched.leader(), TOPIC, untouched.name, ["retention.ms"]
    ).configs
    assert config.value == str(1_000_000 * 3_600_000)


def test_only_what_cannot_change_is_read_only(cluster):
    configs = {it.name: it for it in describe_configs(cluster.nodes[1], BROKER, "1").configs}
    fixed, live = (
        ["node.id", "log.dirs", "log.retention.hours"],
        ["log.retention.ms", "log.roll.ms"],
    )
    assert [configs[key].read_only for key in fixed + live] == [True] * 3 + [False] * 2
    assert configs["log.retention.hours"].config_source == FROM_FILE


def test_list_config_resources(cluster, untouched):
    def listed(*kinds, version=1):
        return cluster.call("list_config_resources", version, resource_types=[*kinds])

    def names(*kinds):
        return {(it.resource_type, it.resource_name) for it in listed(*kinds).config_resources}

    assert names(BROKER) == {(BROKER, str(node.id)) for node in cluster.brokers}
    assert (TOPIC, untouched.name) in names(TOPIC)
    assert names() >= names(BROKER) | {(TOPIC, untouched.name)}
    assert listed(99).error_code == ErrorCode.unsupported_version
    assert (listed(version=0).error_code, listed(version=0).config_resources) == (
        ErrorCode.none,
        (),
    )
