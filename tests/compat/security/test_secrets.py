"""No password, key or verifier leaves a node, however much it logs."""

import base64
import subprocess
from contextlib import suppress
from dataclasses import replace

import pytest

from compat.security.support import users
from compat.security.support.acls import Kind, Operation
from compat.security.support.secured import FOUNDER, PLAIN_USER, secured
from compat.support import settings
from harness import sasl
from harness.cluster import Access, Topology, formatted
from harness.sasl import Login
from harness.wait import DEADLINE_SECONDS, until
from harness.wire import Connection

# Every password and token of these cases ends so.
MARK = "-secret"


@pytest.fixture(scope="module")
def cluster(highwater, keys):
    inline = {
        "listener.name.ssl.ssl.keystore.key": " ".join(keys.node.key.read_text().splitlines()),
        "listener.name.ssl.ssl.keystore.certificate.chain": " ".join(
            keys.node.certificate.read_text().splitlines()
        ),
        "ssl.key.password": f"key{MARK}",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIGHWATER_LOG", "trace")
        with secured(highwater, keys, inline) as cluster:
            patch.undo()
            yield cluster


def spellings(secret):
    """As text, and as a program might print its bytes."""
    listed = ", ".join(map(str, secret))
    return [secret.decode("latin-1"), secret.hex(), base64.b64encode(secret).decode()[:-4], listed]


def key_line(keys):
    """The part of the key's PEM that holds most of the private number."""
    return keys.node.key.read_text().splitlines()[1][-16:]


def test_logs_descriptions_and_refusals_hold_no_secret(cluster, node, keys):
    login = Login("talkative", f"stored{MARK}")
    credential = users.upsertion(login)
    users.alter(cluster, upsertions=[credential])
    until("the user can log in", lambda: users.can_log_in(cluster, login))
    told = []
    plain = replace(login, mechanism=sasl.PLAIN)
    for known, listener in ((login, ""), (plain, "UNLISTED"), (PLAIN_USER, "")):
        assert users.can_log_in(cluster, known, listener)
        with pytest.raises(sasl.RefusedError) as refused:
            users.connect(cluster, replace(known, password=f"wrong{MARK}"), listener=listener)
        told.append(refused.value.answer)
    # Tokens in the wrong form, and out of turn.
    for mechanism in (sasl.PLAIN, sasl.SCRAM_256, None):
        with Connection(node.port) as connection, suppress(ConnectionError):
            if mechanism:
                connection.call("sasl_handshake", 1, mechanism=mechanism)
            token = f"talkative\0stored{MARK}".encode()
            told.append(connection.call("sasl_authenticate", 2, auth_bytes=token))
    for key in ("ssl.key.password", "listener.name.brief.plain.sasl.jaas.config", "no.such.key"):
        edit = settings.resource(settings.BROKER, str(node.id), (key, settings.SET, f"new{MARK}"))
        told.append(
            node.call("incremental_alter_configs", 1, resources=[edit], validate_only=False)
        )
    described = settings.describe_configs(
        node, settings.BROKER, str(node.id), include_synonyms=True
    )
    assert {"ssl.key.password", "admin.metrics.token"} <= {it.name for it in described.configs}

    # Once this is in the audit log, so is all the rest.
    users.User(cluster, login).allow(Operation.READ, Kind.TOPIC, "last-words")
    audit = node.data / "audit.log"
    until("the audit log has caught up", lambda: "last-words" in audit.read_text())
    places = {
        "answers": repr([*told, described]),
        "log": node.log.read_text("latin-1"),
        "audit log": audit.read_text("latin-1"),
    }
    assert "DEBUG" in places["log"]
    assert "talkative" in places["audit log"]
    salted = credential["salted_password"]
    hidden = [login.password.encode(), salted, *sasl.verifier(login.mechanism, salted)]
    for text in (MARK, key_line(keys), *(it for secret in hidden for it in spellings(secret))):
        assert [place for place, said in places.items() if text in said] == [], text


def test_data_folder_holds_no_password(node):
    files = [path for path in node.data.rglob("*") if path.is_file()]
    assert any(FOUNDER.user.encode() in path.read_bytes() for path in files)
    assert [path for path in files if MARK.encode() in path.read_bytes()] == []


PLAIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule required"
MISTAKES = {
    "no semicolon": f'sasl.jaas.config={PLAIN_MODULE} username="a" password="a{MARK}"',
    "no closing quote": f'sasl.jaas.config={PLAIN_MODULE} username="a" password="a{MARK};',
    "no backslash": f'sasl.jaas.config={PLAIN_MODULE}\n username="a"\n password="a{MARK}";',
    "another module": f'sasl.jaas.config=com.example.Login required password="a{MARK}";',
    "a password alone": f"sasl.jaas.config=a{MARK}",
    "a misspelt key": f"ssl.key.pasword=a{MARK}",
    "a misspelt listener": f"listener.name.nowhere.ssl.key.password=a{MARK}",
    "a key for a path": "ssl.keystore.location={key}",
    "a key on many lines": "ssl.keystore.key={key_lines}",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistake_in_the_settings_stops_the_start_and_is_not_quoted(highwater, keys, mistake):
    key = keys.node.key.read_text()
    sound = {
        "ssl.keystore.location": str(keys.node.store),
        "sasl.enabled.mechanisms": sasl.PLAIN,
    }
    access = Access({"PLAINTEXT": "PLAINTEXT", "SASL_SSL": "SASL_SSL"})
    with formatted(highwater, Topology.combined(1), sound, access) as cluster:
        config = cluster.brokers[0].config
        lines = MISTAKES[mistake].format(key=" ".join(key.splitlines()), key_lines=key)
        config.write_text(f"{config.read_text()}{lines}\n")
        command = highwater.server_command(config)
        done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    said = done.stdout + done.stderr
    assert done.returncode == 1
    assert lines.partition("=")[0] in said
    assert MARK not in said
    assert key_line(keys) not in said
