"""Stops a forked process from using gRPC that its parent had started, which would hang for ever."""

import contextlib
import os
from collections.abc import Iterator

from antiphon.errors import Error

_SETTINGS = {"GRPC_ENABLE_FORK_SUPPORT": "0", "GRPC_VERBOSITY": "ERROR"}

_started_in: int | None = None  # a process id


@contextlib.contextmanager
def starting_grpc() -> Iterator[None]:
    """Surrounds the making of a channel. gRPC reads its settings as it makes its first.

    Its own support for forks does not work with asyncio, and now and then aborts the child, even
    one that has no use for gRPC. So that is turned off, unless the user has set it. So are the
    lines that it prints whenever a server goes away.
    """
    global _started_in
    ours = [name for name in _SETTINGS if _started_in is None and name not in os.environ]
    _started_in = os.getpid()
    os.environ.update({name: _SETTINGS[name] for name in ours})
    try:
        yield
    finally:
        for name in ours:
            os.environ.pop(name, None)


def is_forked() -> bool:
    return _started_in not in (None, os.getpid())


def check_not_forked() -> None:
    if is_forked():
        raise Error(
            "this process is a fork of one that had already called Antiphon, and gRPC does not "
            'survive a fork. Start workers with multiprocessing.get_context("spawn"), or fork '
            "before the first call"
        )
