import contextlib

import pytest

from browsing import Tab, open_browser
from chat_server import chat_server
from helpers import POCKET_TTS, STT_VAD, gateway, serve
from wire import joined


@pytest.fixture(scope="session")
def everything(running):
    """The URL of one gateway before a model of each kind."""
    with gateway(joined(*map(running, ("demo", "demo-stt", POCKET_TTS)))) as (url, _):
        yield url


@pytest.fixture(scope="session")
def rivals(running):
    """The URL of a gateway before two speech-to-text models."""
    with gateway(joined(running(STT_VAD), running("demo-stt"))) as (url, _):
        yield url


@pytest.fixture(scope="session")
def impatient():
    """A gateway's URL, and its services, which free a quiet caller's only slot after a second."""
    with (
        serve("demo-stt", slots=1, idle_timeout=1) as stt,
        serve("demo", only=["lm"], slots=1, idle_timeout=1) as dialogue,
    ):
        dialogue.codec = stt.codec
        with gateway(joined(stt, dialogue)) as (url, _):
            yield url, stt, dialogue


@pytest.fixture(scope="session")
def cascade(running):
    return joined(running("demo-stt"), running("demo-tts"))


@pytest.fixture(scope="session")
def chat():
    with chat_server() as server:
        yield server


@pytest.fixture(scope="session")
def assistant(cascade, chat):
    """The URL of a gateway that answers with the scripted chat server."""
    flags = {"chat_url": chat.url, "chat_model": "tiny", "chat_timeout": 2}
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ANTIPHON_CHAT_KEY", "chat-secret")
            url, _ = stack.enter_context(gateway(cascade, **flags))
        yield url


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with open_browser(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def visit(browser):
    tabs = []
    yield lambda url, **options: tabs.append(Tab(browser, url, **options)) or tabs[-1]
    for tab in tabs:
        tab.context.close()
        assert not tab.problems
