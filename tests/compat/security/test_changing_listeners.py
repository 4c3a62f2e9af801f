"""A cluster that is half way to another inter-broker listener."""

import json

from harness.certificates import Authority
from harness.cluster import Access, Topology, formatted
from harness.process import output_of
from harness.wire import HOST


def test_every_node_finds_the_brokers_alive_whichever_listener_it_dials(highwater, tmp_path):
    authority = Authority(tmp_path)
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(authority.issue("/CN=node").store),
        "ssl.truststore.location": str(authority.certificate),
        "admin.security.protocol": "PLAINTEXT",
    }
    access = Access({"PLAINTEXT": "PLAINTEXT", "SSL": "SSL"})
    with formatted(highwater, Topology.split(1, 2), settings, access) as cluster:
        cluster.brokers[0].reconfigure({"inter.broker.listener.name": "SSL"})
        cluster.start()
        for node in cluster.nodes.values():
            asked = ["--wait", "--timeout", "1m", "--json", "--admin", f"{HOST}:{node.admin_port}"]
            health = json.loads(output_of([highwater.binary, "cluster", "health", *asked]))
            assert [it["reachable"] for it in health["data_plane"]["brokers"]] == [True, True]
