"""Each way to install gives a `highwater` that needs nothing of the checkout."""

import hashlib
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

from deployment.support.client import RECORDS, Client
from deployment.support.hosts import Launch, shell
from deployment.support.machines import DOWNLOADS, install, machine
from deployment.support.tools import DEPLOY, documented
from harness.paths import REPOSITORY
from harness.process import output_of

NOBODY = 65534
SHORT_DRILL = """
[topology]
combined_nodes = 1

[[phase]]
name = "steady"
expect = { writes = "flow" }
"""


def as_nobody(*command):
    return Launch(command, {}, NOBODY, NOBODY, "/tmp")


def runs_dev_and_the_console(host):
    dev = host.start(as_nobody("highwater", "dev", "--ephemeral"))
    host.run(as_nobody("highwater", "probe", "ready", "--wait", "--timeout", "90s"))
    client = Client(host, as_nobody("highwater"))
    client.fill_topic()
    client.expect(RECORDS)
    _, page = host.http("127.0.0.1", 9644, "/")
    files = re.findall(r'(?:src|href)="(console/[^"]+)"', page)
    assert "console/main.js" in files
    for file in files:
        status, text = host.http("127.0.0.1", 9644, f"/{file}")
        assert status == 200
        assert text not in ("", page)
    dev.stop()


def runs_a_drill(host, name):
    drill = f"highwater drill run {name} --mode combined --json"
    (report,) = json.loads(host.run(as_nobody(*drill.split())))
    assert report["verdict"] == "pass"
    assert report["records"]["acknowledged"] > 0
    assert "<svg" in host.path("/tmp/highwater-drills/report.html").read_text()


def completed(host, script, *words):
    ask = f"""
        source {script}
        COMP_WORDS=(highwater {" ".join(words)}) COMP_CWORD={len(words)}
        _highwater highwater "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """
    return host.run(Launch(["bash", "-c", ask], {})).split()


@pytest.mark.parametrize(("form", "prefix"), [("deb", "/usr"), ("archive", "/usr/local")])
def test_a_release_runs_dev_the_console_a_drill_and_completions(network, release, form, prefix):
    host = machine(network, "laptop")
    install(host, release, form)
    runs_dev_and_the_console(host)
    host.path("/tmp/short.toml").write_text(SHORT_DRILL)
    runs_a_drill(host, "short.toml")
    script = f"{prefix}/share/bash-completion/completions/highwater"
    assert completed(host, script, "cluster", "can") == ["can-stop"]
    assert completed(host, script, "topic", "create", "--repl") == ["--replication-factor"]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["deb", "archive"])
def test_a_release_runs_a_built_in_drill(network, release, form):
    host = machine(network, "laptop")
    install(host, release, form)
    runs_a_drill(host, "data-leader")


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_cargo_installs_from_a_git_url(network):
    """Builds the last commit for release, from nothing."""
    host = machine(network, "laptop")
    with tempfile.TemporaryDirectory() as elsewhere:
        variables = [f"URL=file://{REPOSITORY}", f"CARGO_INSTALL_ROOT={elsewhere}"]
        command = ["env", *variables, "bash", "-euc", documented("With cargo")]
        subprocess.run(command, cwd=elsewhere, check=True)
        output_of(["install", f"{elsewhere}/bin/highwater", host.path("/usr/local/bin")])
    # Cargo's own clone is gone too.
    clones = host.path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo") / "git"
    if clones.exists():
        host.mount(network.new_folder(), "/" / clones.relative_to(host.root))
    runs_dev_and_the_console(host)
    runs_a_drill(host, "data-leader")


def test_an_upgrade_keeps_settings_and_a_purge_keeps_data(network, release):
    host = machine(network, "node-1")
    install(host, release, "deb")
    settings, data = (
        host.path("/etc/highwater/broker.properties"),
        host.path("/var/lib/highwater/a"),
    )
    settings.write_text("node.id=7\n")
    data.touch()
    host.run(shell(documented("The Debian package"), DOWNLOADS))
    assert settings.read_text() == "node.id=7\n"
    assert host.attempt(as_nobody("cat", "/etc/highwater/broker.properties")).returncode == 1
    host.run(shell("dpkg --purge highwater"))
    assert not settings.exists()
    assert not host.path("/usr/bin/highwater").exists()
    assert data.exists()


def test_the_checksums_are_those_of_both_files(release):
    sums = dict(line.split()[::-1] for line in (release / "SHA256SUMS").read_text().splitlines())
    files = [*release.glob("*.deb"), *release.glob("*.tar.gz")]
    assert len(files) == 2
    assert sums == {it.name: hashlib.sha256(it.read_bytes()).hexdigest() for it in files}


@pytest.mark.slow
def test_packaging_again_gives_the_same_bytes(binary, release, tmp_path):
    output_of([DEPLOY / "package", "--binary", binary, "--out", tmp_path, "--level", "1"])
    assert (tmp_path / "SHA256SUMS").read_text() == (release / "SHA256SUMS").read_text()


@pytest.mark.parametrize(
    ("arguments", "status", "why"),
    [
        ("--binary /missing", 1, "/missing is not a program"),
        ("--binary /bin/true", 1, "is not highwater"),
        ("--binary", 2, "--binary needs a value"),
        ("--level 0", 2, "expected 1 to 9"),
        ("--rpm", 2, "unknown argument --rpm"),
    ],
)
def test_packaging_names_what_is_wrong(arguments, status, why):
    command = [DEPLOY / "package", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status
    assert why in done.stderr
