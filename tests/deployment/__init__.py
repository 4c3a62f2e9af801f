import pytest

pytest.register_assert_rewrite("deployment.support")
