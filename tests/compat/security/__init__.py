"""TLS, SASL, ACLs and quotas, on a secured cluster of their own."""

import pytest

pytest.register_assert_rewrite("compat.security.support")
