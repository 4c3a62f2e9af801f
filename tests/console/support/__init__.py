import pytest

pytest.register_assert_rewrite("console.support.browser")
