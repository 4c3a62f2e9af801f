"""Cases that Highwater must pass and that Apache Kafka does pass."""

import pytest

pytest.register_assert_rewrite("compat.support")
