import pytest

from compat.support.groups import Group


@pytest.fixture
def group(cluster):
    return Group(cluster)
