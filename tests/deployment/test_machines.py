"""Clusters of the installed properties and unit, set up by the manual's commands."""

import json

from deployment.support.client import RECORDS, Client
from deployment.support.hosts import Launch, shell
from deployment.support.machines import Unit, install, machine
from deployment.support.tools import documented
from harness.wait import until


def three_machines(network, release, form):
    hosts = [machine(network, f"node-{number}") for number in (1, 2, 3)]
    for host in hosts:
        install(host, release, form)
    return hosts, hosts[0].run(Launch(["highwater", "random-id"], {})).strip()


def set_up(host, role, node, cluster_id):
    *steps, start = documented("Machines with systemd").splitlines()
    host.run(shell("\n".join(steps), ROLE=role, NODE=str(node), CLUSTER_ID=cluster_id))
    assert start == 'systemctl enable --now "highwater@$ROLE"'
    unit = Unit(host, role)
    unit.start()
    return unit


def probe(host, line):
    return host.attempt(Launch(["highwater", "probe", *line.split()], {}))


def test_a_combined_cluster_from_the_archive_restarts_node_by_node(network, release):
    hosts, cluster_id = three_machines(network, release, "archive")
    units = [set_up(host, "combined", node, cluster_id) for node, host in enumerate(hosts, 1)]
    client = Client(hosts[0], Launch(["highwater"], {}))
    client.run("cluster health --wait")
    client.fill_topic()

    before, restart, after = documented("Rolling restarts").splitlines()
    assert restart == 'systemctl restart "highwater@$ROLE"'
    for node, unit in enumerate(units, 1):
        unit.host.run(shell(before, NODE=str(node), ADMIN="127.0.0.1:9644"))
        unit.stop()
        unit.start()
        unit.host.run(shell(after, ADMIN="127.0.0.1:9644"))
        assert all(node in isr for isr in Client(unit.host, client.base).isrs())
    client.expect(RECORDS)


def test_a_split_cluster_from_the_debian_package_shares_three_machines(network, release):
    hosts, cluster_id = three_machines(network, release, "deb")

    # Alone it has no quorum, and still its start returns.
    first = set_up(hosts[0], "controller", 1, cluster_id)
    assert first.told("STATUS").startswith("Not ready: ")
    answer = probe(hosts[0], "ready --admin 127.0.0.1:9645 --json --wait --timeout 1s")
    assert (answer.returncode, json.loads(answer.stdout)["ok"]) == (1, False)
    assert "the node is not ready: " in answer.stderr
    assert probe(hosts[0], "ready --admin node-1:9645,node-2:9645").returncode == 2

    units = [first, *(set_up(hosts[node - 1], "controller", node, cluster_id) for node in (2, 3))]
    units += [set_up(host, "broker", node, cluster_id) for node, host in enumerate(hosts, 101)]
    until("all are in sync", lambda: {it.told("STATUS") for it in units} == {"Ready and in sync"})
    client = Client(hosts[1], Launch(["highwater", "--bootstrap-server", "node-1:9092"], {}))
    client.fill_topic()
    client.expect(RECORDS)
    assert client.isrs() == [[101, 102, 103]] * 3
    client.run("cluster doctor")
