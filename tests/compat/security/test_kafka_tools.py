"""kafka-acls and kafka-configs, over SASL and TLS."""

import pytest

from compat.security.support import acls, users
from compat.security.support.acls import Acl, Kind, Operation, Pattern
from compat.security.support.clients import Caller, FailedError
from compat.security.support.secured import FOUNDER
from harness import admin, quotas, sasl
from harness.quotas import CLIENT, FETCH, MUTATIONS, PRODUCE, USER
from harness.sasl import Login
from harness.wait import until

ACLS, CONFIGS = "AclCommand", "ConfigCommand"


@pytest.fixture
def tool(cluster, keys, jvm, tmp_path):
    def tool(name, words, login=FOUNDER):
        caller = Caller(cluster, keys, "SASL_SSL", login)
        config = caller.properties(tmp_path / "client.properties")
        target = ["--bootstrap-server", caller.address, "--command-config", config]
        return jvm.run(f"org.apache.kafka.tools.{name}", *target, *words.split())

    return tool


def test_kafka_acls_adds_lists_and_removes(cluster, tool):
    name = admin.unique("holder")
    own, principal = Acl(f"User:{name}"), f"--allow-principal User:{name}"
    tool(ACLS, f"--add {principal} --consumer --topic {name} --group {name}")
    prefixed = f"--topic {name[:-2]} --resource-pattern-type prefixed --operation Write"
    tool(ACLS, f"--add --deny-principal User:{name} --deny-host 10.1.2.3 {prefixed}")
    denied = acls.deny(name, Operation.WRITE, Kind.TOPIC, name[:-2])
    denied = denied.but(pattern=Pattern.PREFIXED, host="10.1.2.3")
    consumer = {
        acls.allow(name, Operation.READ, Kind.TOPIC, name),
        acls.allow(name, Operation.DESCRIBE, Kind.TOPIC, name),
        acls.allow(name, Operation.READ, Kind.GROUP, name),
    }
    until("they are made", lambda: acls.described(cluster, own) == {denied, *consumer})

    listed = tool(ACLS, f"--list --topic {name} --resource-pattern-type match")
    assert f"(principal=User:{name}, host=10.1.2.3, operation=WRITE, permissionType=DENY)" in listed
    assert f"(principal=User:{name}, host=*, operation=READ, permissionType=ALLOW)" in listed

    tool(ACLS, f"--remove --force {principal} --consumer --topic {name} --group {name}")
    until("the denial is left", lambda: acls.described(cluster, own) == {denied})


def test_kafka_configs_manages_users(cluster, tool):
    login = Login(admin.unique("user"), "tool-secret", sasl.SCRAM_512)
    entity = f"--entity-type users --entity-name {login.user}"
    credential = f"SCRAM-SHA-512=[iterations=8192,password={login.password}]"
    tool(CONFIGS, f"--alter {entity} --add-config {credential}")
    until("the user can log in", lambda: users.can_log_in(cluster, login))
    assert "SCRAM-SHA-512=iterations=8192" in tool(CONFIGS, f"--describe {entity}")
    tool(CONFIGS, f"--alter {entity} --delete-config SCRAM-SHA-512")
    until("the user is refused", lambda: not users.can_log_in(cluster, login))


def test_kafka_configs_manages_quotas(cluster, node, tool):
    name = admin.unique("user")
    entity, flags = {USER: name, CLIENT: None}, f"--user {name} --client-defaults"
    tool(CONFIGS, f"--alter {flags} --add-config {PRODUCE}=1024,{FETCH}=2048,{MUTATIONS}=2.5")
    expected = {PRODUCE: 1024, FETCH: 2048, MUTATIONS: 2.5}
    until("they are set", lambda: quotas.held(node, entity) == expected)
    described = tool(CONFIGS, f"--describe {flags}")
    assert all(f"{key}={float(value)}" in described for key, value in expected.items())
    tool(CONFIGS, f"--alter {flags} --delete-config {PRODUCE},{MUTATIONS}")
    until("one is left", lambda: quotas.held(node, entity) == {FETCH: 2048})


def test_tool_reports_a_refusal(cluster, tool, user):
    with pytest.raises(FailedError, match="ClusterAuthorizationException"):
        tool(ACLS, f"--add --allow-principal User:{user.name} --cluster", user.login)
    assert not acls.described(cluster, Acl(f"User:{user.name}"))
