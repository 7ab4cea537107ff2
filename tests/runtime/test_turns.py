"""Processes that share every core take turns, and a frozen one stops nobody."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

from antiphon_runtime.scheduling import turns
from antiphon_runtime.scheduling.turns import Turns


def test_turns_never_overlap(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "_LONGEST_WAIT", 60)
    events = []

    def work(name):
        own = Turns(tmp_path / "cpu")
        for _ in range(20):
            with own.taken(lambda: False):
                events.append(name)
                time.sleep(0.002)
                events.append(name)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, "abc"))
    assert len(events) == 120 and events[::2] == events[1::2]


def test_a_frozen_holder_is_waited_for_only_once(tmp_path):
    frozen, other = (Turns(tmp_path / "cpu") for _ in range(2))

    def has_to_wait():
        with patch.object(time, "sleep", wraps=time.sleep) as sleep, other.taken(lambda: True):
            return sleep.called

    for _ in range(2):
        with frozen.taken(lambda: True):
            assert [has_to_wait(), has_to_wait()] == [True, False]
        assert not has_to_wait()


def test_a_slow_holder_gives_way_to_one_that_stopped_waiting_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "_LONGEST_LIVE_WAIT", 0.01)
    slow, other = (Turns(tmp_path / "cpu") for _ in range(2))
    with contextlib.ExitStack() as step:
        step.enter_context(slow.taken(lambda: True))
        with other.taken(lambda: True):
            step.close()
            with slow.taken(lambda: True) as had_to_wait:
                assert had_to_wait


def test_a_long_wait_ends_when_a_live_stream_comes(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "_LONGEST_WAIT", 600)
    monkeypatch.setattr(turns, "_LONGEST_LIVE_WAIT", 0)
    holder, other = (Turns(tmp_path / "cpu") for _ in range(2))
    is_live = iter([False, False, False, True])
    with holder.taken(lambda: False), other.taken(lambda: next(is_live)):
        assert not list(is_live)
