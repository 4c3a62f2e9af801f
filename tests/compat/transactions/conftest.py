import pytest

from compat.support.groups import Group
from compat.support.transactions import Producer


@pytest.fixture
def group(cluster):
    return Group(cluster)


@pytest.fixture(params=["bumping", "verified"])
def producer(request, cluster):
    """One of each generation of the protocol."""
    return Producer(cluster, bumps=request.param == "bumping")
