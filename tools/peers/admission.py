"""Servers with default flags under too many callers, against the best fixed `--slots`."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from antiphon.frames import frames_covering
from antiphon.hosting.local import LocalServices
from antiphon_cli.checkpoints.random_model import kept_checkpoint
from antiphon_cli.io.inputs import sample_frames
from antiphon_cli.load import report as table
from antiphon_cli.load.callers import Load
from antiphon_cli.load.trials import Trial, run_trial

_SECONDS, _DEADLINE_MS = 20, 160


@contextlib.contextmanager
def _trials(
    model: object, codec_only: bool = False, **flags: object
) -> Iterator[Callable[..., Trial]]:
    local = LocalServices.private({"model": model, **flags}, ("codec", "lm")[: 2 - codec_only])
    try:
        at, frames = local.addresses(), frames_covering(_SECONDS)
        load = Load(at["codec"], at.get("lm"), sample_frames(None), frames, codec_only)

        def run(name: str, callers: int, **changes: Any) -> Trial:
            time.sleep(1)  # for the services to tell each other that they are idle
            trial = run_trial(replace(load, **changes), callers, _DEADLINE_MS)
            print(f"{name:24}{table.table_row(trial)}", flush=True)
            return trial

        yield run
    finally:
        local.stop()


def report(folder: Path) -> None:
    for model, codec_only in (("kyutai/mimi", True), (kept_checkpoint("stt-1b", folder), False)):
        print(f"{Path(model).name:24}{table.HEADING}")
        with _trials(model, codec_only, slots=32, **{"full-window": not codec_only}) as run:
            counts = itertools.count(1)
            best = next(count - 1 for count in counts if not run("fixed slots", count).real_time)
        with _trials(model, codec_only) as run:
            run("at once", 3 * max(best, 1))
            run("spread out", 3 * max(best, 1), spread=_SECONDS / 2)
            run("alone", 1)
            run("beside 4 unpaced", 1, beside=4)
    print(f"{'pocket-tts':24}{table.HEADING}")
    with _trials(kept_checkpoint("pocket-tts", folder)) as run:
        for name, beside in [
            ("first, to load its voice", 0),
            *[("alone", 0), ("beside 32 long", 32)] * 3,
        ]:
            run(name, 1, beside=beside, frames=frames_covering(5))
