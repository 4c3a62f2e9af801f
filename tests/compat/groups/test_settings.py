"""A group's own settings."""

import pytest
from kio.schema.errors import ErrorCode

from compat.support.groups import ConsumerMember, Group
from compat.support.settings import DELETE, FROM_GROUP, GROUP, SET, describe_configs, edit
from harness.wait import until

pytestmark = pytest.mark.groups

SESSION, HEARTBEAT = "consumer.session.timeout.ms", "consumer.heartbeat.interval.ms"


def test_a_group_has_its_own_heartbeat_until_that_is_deleted(cluster, topic):
    node, group = cluster.nodes[1], Group(cluster)

    def described():
        (config,) = describe_configs(node, GROUP, group.id, [HEARTBEAT]).configs
        return config.value, config.config_source == FROM_GROUP

    def is_listed():
        answer = node.call("list_config_resources", 1, resource_types=[GROUP])
        return group.id in {it.resource_name for it in answer.config_resources}

    def interval_ms():
        return member.acknowledge().heartbeat_interval.total_seconds() * 1000

    assert (described(), is_listed()) == (("300", False), False)
    assert edit(node, GROUP, group.id, (HEARTBEAT, SET, "700")) == ErrorCode.none
    until("it is described", lambda: described() == ("700", True))
    assert is_listed()
    member = ConsumerMember(group, topic)
    assert member.join().error_code == ErrorCode.none
    until("the member is told", lambda: interval_ms() == 700)

    assert edit(node, GROUP, group.id, (HEARTBEAT, DELETE, None)) == ErrorCode.none
    until("the broker's counts again", lambda: interval_ms() == 300)


@pytest.mark.parametrize(
    ("key", "value"),
    [(SESSION, "4999"), (SESSION, "60001"), (SESSION, "soon"), (HEARTBEAT, "6000"), ("no", "1")],
)
def test_a_bad_setting_of_a_group_is_refused(cluster, key, value):
    assert edit(cluster.nodes[1], GROUP, "refused", (key, SET, value)) == ErrorCode.invalid_config
