"""One stored recording through both services, with speculative decoding and without.

Random weights never pad. So the LM's service is this module, which runs the real one but overrules
the kind of each token that it draws. It does so after the pass, so no guess can know of it.
"""

import asyncio
import contextlib
import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from antiphon import AsyncSession
from antiphon.frames import FRAME_SAMPLES, Samples
from antiphon.hosting.local import LocalServices
from antiphon_cli.checkpoints.random_model import kept_checkpoint
from peers.timing import Job

# The kinds of token that STT 2.6B wrote for four LibriSpeech sentences, by the expected results of
# the `transformers` package's tests: padding (.), a boundary (|), or part of a word (w).
_SENTENCES = (
    "|ww..|www|w.|w|wwwww|w.|w|ww|www...|w|w|w|w.|w.|ww.|w..|wwwww",
    "|ww|w.|ww..|wwwww|ww.|w...|ww....|w..|w...|www",
    "|w|ww.|w...|w.|w.|w.|www..|ww...|w.|w|ww......|w.|ww....|w.|wwwwww.|www.|ww..|ww..........."
    "|www..|ww.|w.|ww.|w..|ww|www|w....|w..|www.|w..|w|ww",
    "|w|w..|ww|ww...|ww...|ww.|wwwwwwwww.|w|w...|ww.|www..|w....|ww........|w|w.|ww..|w.|w|w.|ww.."
    "|w....|ww..|wwww",
)
_PAUSE = "." * 13  # a second
_SPEECH = "".join(sentence + _PAUSE for sentence in _SENTENCES)
_SILENCE = 10 * _PAUSE
_PATTERN = _PAUSE + _SPEECH + _SILENCE  # the first pause, in which the call starts, is not timed
_BOUNDARY, _PADDING, _FIRST_WORD = 0, 3, 4  # tokens
_ROUNDS = 5  # which alternate, as a shared host's speed drifts


class _Run(NamedTuple):
    tokens: list[int | None]
    speech: float  # milliseconds a frame
    silence: float


def report(models: Path, audio: Path) -> None:
    model = kept_checkpoint("stt-1b", models)
    frames = Job(Path(), audio, streams=1, frames=len(_PATTERN)).rounds()
    samples = np.resize(frames, len(_PATTERN) * FRAME_SAMPLES)
    with _services(model, "plain") as first, _services(model, "guessing") as second:
        runs = [asyncio.run(_transcribe(at, samples)) for at in (first, second) * _ROUNDS]
    plain, guessing = _median(runs[::2]), _median(runs[1::2])
    for name, share in (("read speech", 1), ("half silence", 0.5), ("silence", 0)):
        before, after = (share * r.speech + (1 - share) * r.silence for r in (plain, guessing))
        padding = 1 - share + share * _SPEECH.count(".") / len(_SPEECH)
        print(
            f"{name:13}{padding:4.0%} padding: {before:5.1f} ms a frame with a step for each, "
            f"{after:5.1f} ms with guesses, {before / after:.2f} times as fast"
        )
    same = sum(a == b for a, b in zip(plain.tokens, guessing.tokens, strict=True))
    print(f"{same} of {len(plain.tokens)} tokens are the same")


def _median(runs: list[_Run]) -> _Run:
    speech, silence = zip(*((run.speech, run.silence) for run in runs), strict=True)
    return _Run(runs[0].tokens, statistics.median(speech), statistics.median(silence))


@contextlib.contextmanager
def _services(model: Path, mode: str) -> Iterator[dict[str, str]]:
    command = [sys.executable, "-m", __name__, mode]
    with (
        patch("antiphon.hosting.local.antiphon_command", return_value=command),
        patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)),
    ):
        local = LocalServices.private(
            {"model": model, "precision": "int8", "device": "cpu", "slots": 4}
        )
    try:
        yield local.addresses()
    finally:
        local.stop()


async def _transcribe(addresses: dict[str, str], samples: Samples) -> _Run:
    tokens, times = [], []
    async with AsyncSession(addresses["codec"], addresses["lm"]) as session:
        async for chunk, _, _ in session.transcribe_frames(samples):
            if chunk:
                tokens.append(chunk.text_token)
                times.append(1000 * time.perf_counter())
    start, middle, end = (times[n - 1] for n in np.cumsum([*map(len, (_PAUSE, _SPEECH, _SILENCE))]))
    return _Run(tokens, (middle - start) / len(_SPEECH), (end - middle) / len(_SILENCE))


def _impose_pattern() -> None:
    """Makes each position's token the pattern's. For a word, it is the model's likeliest."""
    import torch

    from antiphon_lm.backbone.sampling import Samplers
    from antiphon_runtime.kernels.attention import Attention, AttentionCache
    from antiphon_runtime.scheduling.rows import Rows

    kinds = {"|": _BOUNDARY, ".": _PADDING, "w": _FIRST_WORD}
    pattern = torch.tensor([kinds[kind] for kind in "." + _PATTERN])  # after the priming step
    advance, wanted = AttentionCache.advance, pattern[:0]

    def note_positions(cache: AttentionCache, rows: Rows, steps: int) -> Attention:
        nonlocal wanted
        positions = cache.positions[rows.slots, None] + torch.arange(steps)
        wanted = pattern[positions.flatten().clamp(max=len(pattern) - 1)]
        return advance(cache, rows, steps)

    def overrule(stream: int, logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        return wanted + (wanted == _FIRST_WORD) * logits[:, _FIRST_WORD:].argmax(1)

    patch.object(AttentionCache, "advance", note_positions).start()
    Samplers.observe = staticmethod(overrule)


if __name__ == "__main__":
    from antiphon_cli.main import main

    mode = sys.argv.pop(1)
    if sys.argv[1:3] == ["serve", "lm"]:
        _impose_pattern()
        if mode == "plain":
            patch("antiphon_lm.families.moshi.engine.MAX_ROWS", 1).start()
    main()
