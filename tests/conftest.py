import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("helpers")

from helpers import MOSHI, serve  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["NO_TORCH_COMPILE"] = "1"  # the reference would otherwise need a compiler, and minutes
for variable in [name for name in os.environ if name.startswith("ANTIPHON_")]:
    if not variable.startswith("ANTIPHON_TEST_"):
        del os.environ[variable]


@pytest.fixture(scope="session")
def shared_servers():
    with serve(MOSHI, slots=8) as servers:
        yield servers


@pytest.fixture
def servers(shared_servers):
    """The Moshi case's services. Whatever a test does, it must leave every slot free."""
    yield shared_servers
    shared_servers.wait_until_empty()
