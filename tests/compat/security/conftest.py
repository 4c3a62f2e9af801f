"""One secured node takes the place of the shared cluster here."""

import pytest

from compat.security.support import clients
from compat.security.support.secured import Keys, secured
from compat.security.support.users import User
from harness import admin
from harness.products import Highwater


@pytest.fixture(scope="package")
def keys(tmp_path_factory):
    return Keys(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="package")
def cluster(product, keys):
    clients.install_all()
    with secured(product, keys) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def jvm(cluster):
    with clients.Jvm(cluster) as jvm:
        yield jvm


@pytest.fixture(scope="package")
def highwater(product):
    """Marks a case of what Kafka lacks, or does otherwise."""
    if not isinstance(product, Highwater):
        pytest.skip("for Highwater alone")
    return product


@pytest.fixture
def node(cluster):
    return cluster.brokers[0]


@pytest.fixture
def topic(cluster):
    return admin.create_topic(cluster, replicas=1)


@pytest.fixture
def user(cluster):
    return User.create(cluster)
