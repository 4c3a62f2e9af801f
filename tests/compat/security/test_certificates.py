"""Where a node's keys and its trust come from, and changing them while it runs."""

import re
import ssl
import subprocess
from contextlib import contextmanager

import pytest

from compat.security.support.secured import client_subject, secured
from compat.security.support.users import answers_versions
from compat.support import settings
from harness import certificates
from harness.certificates import Authority
from harness.cluster import Access, Topology, formatted
from harness.process import output_of
from harness.wait import DEADLINE_SECONDS, until
from harness.wire import Connection

PASSWORD = "store-secret"


@pytest.fixture(scope="module")
def files(tmp_path_factory, keys):
    """The SSL listener's own, by their keys."""
    folder = tmp_path_factory.mktemp("listener")
    store, trust = folder / "keystore.pem", folder / "truststore.pem"
    store.write_text(keys.node.store.read_text())
    trust.write_text(keys.authority.certificate.read_text())
    return store, trust


@pytest.fixture(scope="module")
def locations(files):
    names = (f"listener.name.ssl.ssl.{kind}.location" for kind in ("keystore", "truststore"))
    return dict(zip(names, map(str, files), strict=True))


@pytest.fixture(scope="module")
def cluster(product, keys, locations):
    with secured(product, keys, locations) as cluster:
        yield cluster


def replace_text(file, text):
    fresh = file.with_suffix(".new")
    fresh.write_text(text)
    fresh.replace(file)


def ask_to_reload(node, locations):
    """Kafka reads a file again when its location is set again."""
    edits = [(key, settings.SET, path) for key, path in locations.items()]
    settings.edit(node, settings.BROKER, str(node.id), *edits)


def shows(node, keys, identity):
    with Connection(node.ports["SSL"], keys.authority.trusted(keys.node)) as connection:
        shown = connection.socket.getpeercert(binary_form=True)
    return shown == ssl.PEM_cert_to_DER_cert(identity.certificate.read_text())


def lets_in(node, keys, identity):
    try:
        with Connection(node.ports["SSL"], keys.authority.trusted(identity)) as connection:
            return answers_versions(connection)
    except (ssl.SSLError, ConnectionError):
        return False


def test_new_certificate_is_shown_and_connections_stay(node, keys, files, locations):
    renewed = keys.authority.issue(client_subject("node"))
    with Connection(node.ports["SSL"], keys.authority.trusted(keys.node)) as earlier:
        assert not shows(node, keys, renewed)
        replace_text(files[0], renewed.store.read_text())
        ask_to_reload(node, locations)
        until("the new one is shown", lambda: shows(node, keys, renewed))
        assert answers_versions(earlier)


def test_authority_is_trusted_and_then_no_longer(node, keys, files, locations, tmp_path):
    other, own = Authority(tmp_path), keys.authority.certificate.read_text()
    client = other.issue(client_subject("till"))
    assert not lets_in(node, keys, client)
    for trusted, expected in ((own + other.certificate.read_text(), True), (own, False)):
        replace_text(files[1], trusted)
        ask_to_reload(node, locations)
        until("the trust has changed", lambda it=expected: lets_in(node, keys, client) == it)
        assert lets_in(node, keys, keys.node)


def test_pinned_certificate_is_trusted_and_may_not_sign_others(
    node, keys, files, locations, tmp_path
):
    pinned = certificates.self_signed(tmp_path, client_subject("till"))
    replace_text(files[1], keys.authority.certificate.read_text() + pinned.certificate.read_text())
    ask_to_reload(node, locations)
    until("it is trusted", lambda: lets_in(node, keys, pinned))
    assert not lets_in(node, keys, certificates.issue(pinned, client_subject("node")))


def test_files_are_read_again_unasked_and_a_bad_one_is_passed_over(highwater, node, keys, files):
    renewed, later = (keys.authority.issue(client_subject("node")) for _ in range(2))
    files[0].write_text(renewed.store.read_text())
    until("the new one is shown", lambda: shows(node, keys, renewed))
    # What a tool leaves that has written the key and not yet the certificate.
    replace_text(files[0], later.key.read_text() + renewed.certificate.read_text())
    until("the node complains", lambda: "not its first certificate's" in node.log.read_text())
    assert shows(node, keys, renewed)
    replace_text(files[0], later.store.read_text())
    until("the mended one is shown", lambda: shows(node, keys, later))


@contextmanager
def unstarted(product, own):
    """One node with a listener that asks for certificates."""
    access = Access({"PLAINTEXT": "PLAINTEXT", "SSL": "SSL"})
    shared = {"ssl.client.auth": "required", "admin.security.protocol": "PLAINTEXT", **own}
    with formatted(product, Topology.combined(1), shared, access) as cluster:
        yield cluster, cluster.brokers[0]


def complaint(product, node):
    command = product.server_command(node.config)
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    assert done.returncode == 1
    assert PASSWORD not in done.stdout + done.stderr
    return done.stderr


def test_keys_may_be_encrypted_and_stand_in_the_settings(highwater, keys):
    encrypt = ["openssl", "pkcs8", "-topk8", "-v2", "aes256", "-passout", f"pass:{PASSWORD}"]
    texts = {
        "ssl.keystore.key": output_of([*encrypt, "-in", keys.node.key]).decode(),
        "ssl.keystore.certificate.chain": keys.node.certificate.read_text(),
        "ssl.truststore.certificates": keys.authority.certificate.read_text(),
    }
    lines = {key: " ".join(text.splitlines()) for key, text in texts.items()}
    with unstarted(highwater, {**lines, "ssl.key.password": f"{PASSWORD}?"}) as (cluster, node):
        assert "ssl.key.password" in complaint(highwater, node)
        node.reconfigure({"ssl.key.password": PASSWORD})
        cluster.start()
        assert shows(node, keys, keys.node)


def java_stores(keys, folder, kind):
    """A key store and a trust store, as `keytool` makes them."""
    bundle, store, trust = (folder / name for name in ("own.p12", "key store", "trust store"))
    export = ["openssl", "pkcs12", "-export", "-passout", f"pass:{PASSWORD}"]
    output_of([*export, "-in", keys.node.store, "-out", bundle])
    keytool = ["keytool", "-J-XX:TieredStopAtLevel=1", "-noprompt", "-storepass", PASSWORD]
    keytool += ["-storetype", kind]
    source = ["-srckeystore", bundle, "-srcstorepass", PASSWORD]
    output_of([*keytool, "-importkeystore", *source, "-destkeystore", store])
    output_of([*keytool, "-importcert", "-file", keys.authority.certificate, "-keystore", trust])
    return {"keystore": store, "truststore": trust}


@pytest.mark.parametrize("kind", ["JKS", "PKCS12"])
def test_java_store_gets_a_command_that_converts_it(highwater, keys, tmp_path, kind):
    stores, own = java_stores(keys, tmp_path, kind), {}
    for name, path in stores.items():
        own |= {f"ssl.{name}.location": str(path), f"ssl.{name}.type": kind}
        own[f"ssl.{name}.password"] = PASSWORD
    with unstarted(highwater, own) as (cluster, node):
        for name in stores:
            said = complaint(highwater, node)
            command, made = re.search(r"convert it with: (.* -out (\S+))", said).groups()
            assert f"ssl.{name}.location" in said
            # Without a terminal, each program reads the passwords from its input.
            for step in command.split(" && "):
                subprocess.run(
                    step,
                    shell=True,
                    cwd=tmp_path,
                    input=f"{PASSWORD}\n".encode() * 3,
                    start_new_session=True,
                    timeout=DEADLINE_SECONDS,
                    check=True,
                )
            node.reconfigure({f"ssl.{name}.location": str(tmp_path / made)})
        cluster.start()
        assert shows(node, keys, keys.node)
        assert lets_in(node, keys, keys.node)
        assert not lets_in(node, keys, None)
