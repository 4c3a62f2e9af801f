"""The StatefulSets, as kustomize renders them."""

import pytest

from deployment.support.client import RECORDS, Client
from deployment.support.hosts import Host
from deployment.support.kubernetes import NAMESPACE, Kubernetes
from deployment.support.tools import kubernetes_objects
from harness.process import output_of
from harness.wait import until


@pytest.fixture
def cluster(network, image, binary):
    cluster_id = output_of([binary, "random-id"]).decode().strip()
    own = {
        "kind": "ConfigMap",
        "metadata": {"name": "highwater-cluster"},
        "data": {"id": cluster_id},
    }
    cluster = Kubernetes([*kubernetes_objects(), own], image, network)
    cluster.apply()
    return cluster


@pytest.fixture
def client(cluster):
    bootstrap = ["--bootstrap-server", f"highwater-broker.{NAMESPACE}.svc:9092"]
    host = Host(cluster.network, "application", cluster.image.root)
    client = Client(host, cluster.image.launch(bootstrap, {}))
    client.fill_topic()
    return client


@pytest.mark.slow
def test_a_rollout_waits_until_each_node_is_in_sync(cluster, client):
    records = list(RECORDS)
    for name in cluster.sets:
        for ordinal in reversed(cluster.ordinals(name)):
            cluster.pods[ordinal].delete()
            missed = [f"{record} while {ordinal} is away" for record in RECORDS]
            client.produce(missed)
            records += missed
            pod = cluster.create(name, ordinal)
            pod.wait_until_ready()
            own = Client(pod.host, pod.exec("highwater", "--admin", "127.0.0.1:9644"))
            assert ordinal < 100 or own.isrs() == [[101, 102, 103]] * 3
    client.expect(records)


def test_a_pod_stays_while_another_is_out_of_sync(cluster, client):
    assert sorted(cluster.pods) == [1, 2, 3, 101, 102, 103]
    assert all(pod.passes("livenessProbe") for pod in cluster.pods.values())
    cluster.pods[101].delete()
    hook = cluster.pods[103].pre_stop()
    until("the hook waits", lambda: hook.has_printed("Waiting: "))

    # Cut off from the other brokers' names, it serves but cannot catch up.
    client.produce(RECORDS)
    others = [cluster.pods[ordinal].host for ordinal in (102, 103)]
    names = {f"{it.name}.highwater-broker.{NAMESPACE}.svc": it.address for it in others}
    for name in names:
        cluster.network.publish(name, None)
    pod = cluster.create("highwater-broker", 101)
    pod.host.run(pod.exec("highwater", "probe", "ready", "--wait", "--timeout", "90s"))
    assert pod.passes("livenessProbe")
    assert not pod.passes("readinessProbe")
    assert pod.host.attempt(pod.exec("highwater", "probe", "in-sync")).returncode == 1
    hook.require_running()

    for name, address in names.items():
        cluster.network.publish(name, address)
    pod.wait_until_ready()
    hook.finish()
    assert client.isrs() == [[101, 102, 103]] * 3
    client.expect(RECORDS * 2)
