import contextlib
import functools
import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("helpers")

from helpers import HIBIKI, MOSHI, PERSONAPLEX, POCKET_TTS, STT_PREFIX, STT_VAD, serve  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["NO_TORCH_COMPILE"] = "1"  # the reference would otherwise need a compiler, and minutes
for variable in [name for name in os.environ if name.startswith("ANTIPHON_")]:
    if not variable.startswith("ANTIPHON_TEST_"):
        del os.environ[variable]


@pytest.fixture(scope="session")
def running():
    """Starts a model's services on first use, and keeps them for the other tests."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda model: stack.enter_context(serve(model, slots=8)))


def services_fixture(model):
    @pytest.fixture
    def fixture(running):
        """Whatever a test does with the services, it must leave every slot free."""
        yield running(model)
        running(model).wait_until_empty()

    return fixture


servers = services_fixture(MOSHI)
personaplex = services_fixture(PERSONAPLEX)
hibiki = services_fixture(HIBIKI)
tts = services_fixture(POCKET_TTS)
stt = services_fixture(STT_VAD)
stt_with_prefix = services_fixture(STT_PREFIX)
