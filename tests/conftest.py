import contextlib
import functools
import gc
import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("helpers")

import forking  # noqa: E402
from helpers import HIBIKI, MOSHI, PERSONAPLEX, POCKET_TTS, STT_PREFIX, STT_VAD, gateway, serve  # noqa: E402

SLOWEST_FILES = [
    *("test_demo", "test_conversation", "test_resume", "test_deploy", "test_stand_in_gpu"),
    *("test_page", "test_gpu_kernels", "test_processes", "test_hub_faults", "test_operations"),
    *("test_gateway_limits", "test_hub", "test_linear"),
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["NO_TORCH_COMPILE"] = "1"  # the reference would otherwise need a compiler, and minutes
os.environ["OMP_NUM_THREADS"] = "1"  # many small servers share the cores
os.environ["OMP_WAIT_POLICY"] = "passive"  # or a thread spins on a core that its partner needs
for variable in [name for name in os.environ if name.startswith("ANTIPHON_")]:
    if not variable.startswith("ANTIPHON_TEST_"):
        del os.environ[variable]
if hasattr(os, "SCHED_BATCH"):
    # Inherited by every server. A thread that wakes then waits for the running one to block, which
    # saves a quarter of a call's time where processes outnumber cores.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
forking.install()
gc.set_threshold(50_000)  # imports make millions of objects that never die


def pytest_collection_modifyitems(items):
    """Starts the slowest files first, so that no worker is left with one of them at the end."""
    ranks = {name: rank for rank, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))
    gc.freeze()  # so that each collection does not walk all that has been imported


@pytest.fixture(scope="session")
def running():
    """Starts a model's services on first use, and keeps them for the other tests."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda model: stack.enter_context(serve(model, slots=8)))


@pytest.fixture(scope="session")
def web(running):
    """Gives the URL of a gateway before a model's services, started on first use."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda model: stack.enter_context(gateway(running(model)))[0])


@pytest.fixture
def two_threads():
    """For the kernels that share their work out."""
    import torch

    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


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
