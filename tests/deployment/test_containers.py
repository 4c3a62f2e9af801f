"""The image and the Compose files, run in the image's own file system and as its user."""

import pytest

from deployment.support.client import RECORDS, Client
from deployment.support.containers import Project, publish_ports
from deployment.support.hosts import Host, Launch
from deployment.support.machines import machine
from deployment.support.tools import compose_model


@pytest.fixture
def laptop(network, image):
    """The engine's machine, which knows no container's name."""
    host = machine(network, "laptop")
    names = network.new_folder() / "hosts"
    names.write_text("127.0.0.1 localhost\n")
    host.mount(names, "/etc/hosts")
    host.mount(image.root / "usr/bin/highwater", "/usr/local/bin/highwater")
    return Client(host, Launch(["highwater"], {}))


def test_the_image_runs_dev_by_default_and_not_as_root(network, image, laptop):
    container = Host(network, "container", image.root)
    launch = image.launch(None, {})
    assert launch.user != 0
    dev = container.start(launch)
    publish_ports(laptop.host, container, {9092: 9092, 9644: 9644})
    laptop.run("probe ready --wait")
    laptop.fill_topic()
    laptop.expect(RECORDS)
    dev.stop()


@pytest.mark.parametrize(
    ("file", "inside", "brokers"),
    [("single.yaml", "highwater:19092", [1]), ("split.yaml", "broker-101:19092", [101, 102, 103])],
)
def test_compose_serves_the_host_and_other_services(network, image, laptop, file, inside, brokers):
    project = Project(compose_model(file), image, network, laptop.host)
    project.up()
    laptop.fill_topic()
    assert laptop.isrs() == [brokers] * 3
    # What the console sends.
    status, _ = laptop.host.http("127.0.0.1", 9644, "/api/v1/topics", '{"name": "audit"}')
    assert status in (200, 201)

    project.down()
    project.up()
    laptop.run("cluster health --wait --admin 127.0.0.1:9644")
    service = Host(network, "application", image.root)
    Client(service, image.launch(["--bootstrap-server", inside], {})).expect(RECORDS)
