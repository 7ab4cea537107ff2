"""Processes that share every core take turns, and a frozen one stops nobody."""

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
            with own.taken():
                events.append(name)
                time.sleep(0.002)
                events.append(name)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, "abc"))
    assert len(events) == 120 and events[::2] == events[1::2]


def test_a_frozen_holder_is_waited_for_only_once(tmp_path):
    frozen, other = (Turns(tmp_path / "cpu") for _ in range(2))

    def has_to_wait():
        with patch.object(time, "sleep", wraps=time.sleep) as sleep, other.taken():
            return sleep.called

    for _ in range(2):
        with frozen.taken():
            assert [has_to_wait(), has_to_wait()] == [True, False]
        assert not has_to_wait()
