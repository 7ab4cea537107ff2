"""Ends a process at once, without waiting for threads that cannot be unwound."""

import os
from collections.abc import Callable
from typing import NoReturn

clean_ups: set[Callable[[], None]] = set()  # that `exit_now` runs, as it skips those of `atexit`


def exit_now(status: int) -> NoReturn:
    try:
        for clean_up in list(clean_ups):
            clean_up()
    finally:
        os._exit(status)
