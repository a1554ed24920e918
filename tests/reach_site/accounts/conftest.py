import pytest
from django.test import override_settings


@pytest.fixture(autouse=True)
def _quick_hashes():
    with override_settings(
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"], REACH_REFUSALS_PER_MINUTE=100_000
    ):
        yield
