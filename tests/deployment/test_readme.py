"""The README's commands, as they are printed, on a machine that has only the binary."""

import re

from deployment.support.hosts import Launch, shell
from deployment.support.machines import machine
from harness.paths import REPOSITORY
from harness.process import output_of

README = (REPOSITORY / "README.md").read_text()
READY = shell("highwater probe ready --wait --timeout 90s")


def laptop(network, binary):
    host = machine(network, "laptop")
    output_of(["install", binary, host.path("/usr/local/bin/highwater")])
    return host


def test_the_first_screen_writes_reads_and_describes_a_topic(network, binary):
    host = laptop(network, binary)
    start, use = re.findall(r"```sh\n(.*?)```", README, re.DOTALL)
    (arguments,) = re.findall(r"^cargo run --release -- ([^#]*)", start, re.MULTILINE)
    dev = host.start(Launch(["highwater", *arguments.split()], {}, folder="/tmp"))
    host.run(READY)
    printed = host.run(shell(use))
    assert {"1", "2"} <= set(printed.splitlines())
    assert "billing" in printed
    assert host.path("/tmp/highwater-data").is_dir()
    dev.stop()


def test_the_replicated_cluster_starts(network, binary):
    host = laptop(network, binary)
    (command,) = re.findall(r"`(highwater dev --[^`]*)`", README)
    dev = host.start(Launch(command.split(), {}, folder="/tmp"))
    host.run(READY)
    host.run(shell("highwater topic create orders --replication-factor 3"))
    dev.stop()


def test_the_commands_in_the_text_exist(network, binary):
    host = laptop(network, binary)
    commands = re.findall(r"`(highwater [^`]*)`", README)
    assert len(commands) >= 3
    for command in commands:
        assert "Usage: highwater" in host.run(shell(f"{command} --help"))


def test_ci_runs_the_test_command():
    (command,) = re.findall(r"^cargo test[^#\n]*", README, re.MULTILINE)
    assert command.strip() in (REPOSITORY / ".ci/run").read_text().splitlines()
