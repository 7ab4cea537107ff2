"""One long file: in one call, and cut into parts that run together."""

import difflib
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from antiphon import SAMPLE_RATE, Session, Word
from antiphon.calls.transcription_job import USUAL_PARTS
from antiphon.frames import Samples
from antiphon.hosting.local import LocalServices
from peers.timing import Job, peak_resident_bytes

_CLIPS = Path(__file__).parents[2] / "tests" / "clips"
_SLOTS = 2 * USUAL_PARTS  # as files leave some free for live calls
_ALONE = 20  # seconds that are timed in one call, which is at its fastest with little behind it


def report_speed(model: Path, audio: Path, seconds: float = 360) -> None:
    """Times a recording, repeated to this length, through the client and both services."""
    local = LocalServices.private({"model": model, "precision": "int8", "slots": _SLOTS})
    try:
        addresses = local.addresses()
        with Session(addresses["codec"], addresses["lm"]) as session:
            time_both(session, audio, seconds)
    finally:
        local.stop()


def time_both(session: Session, audio: Path, seconds: float) -> None:
    frames = Job(Path(), audio, streams=1, frames=1000).rounds()
    samples: Samples = np.resize(frames, round(seconds * SAMPLE_RATE))
    times: list[tuple[float, float]] = []  # on the wall, and in the audio

    def note(done: float) -> None:
        if 1 <= done < _ALONE:  # which leaves out what a call costs to start and to flush
            times.append((time.perf_counter(), done))

    list(session.transcribe(samples[: _ALONE * SAMPLE_RATE], on_progress=note))
    alone = (times[-1][1] - times[0][1]) / (times[-1][0] - times[0][0])
    print(f"long file, one call: {alone:.2f} times real time", flush=True)
    start = time.perf_counter()
    list(session.transcribe(samples, parallel=True))
    together = seconds / (time.perf_counter() - start)
    print(f"{seconds:g} s in parts: {together:.2f} times real time, {together / alone:.2f} of that")


def report_words(minutes: float = 60, seed: int = 0) -> None:
    """Compares the words that `demo-stt` gives for random digits, in parts and in one call."""
    with tempfile.TemporaryDirectory() as folder, Session(model="demo-stt") as session:
        heard = {}
        for length, parallel in ((minutes / 5, True), (minutes, True), (minutes, False)):
            said = _write_digits(path := Path(folder, "digits.flac"), length, seed)
            start = time.perf_counter()
            events = session.transcribe(path, parallel=parallel)
            heard[parallel] = [event.text for event in events if isinstance(event, Word)]
            print(
                f"{length:g} minutes, {said} digits, {parallel=}: {len(heard[parallel])} words in "
                f"{time.perf_counter() - start:.0f} s; the client's peak so far is "
                f"{peak_resident_bytes(os.getpid()) / 1e6:.0f} MB",
                flush=True,
            )
    edits = difflib.SequenceMatcher(None, heard[False], heard[True], autojunk=False).get_opcodes()
    same = sum(end - start for kind, start, end, _, _ in edits if kind == "equal")
    others = [kind for kind, *_ in edits if kind != "equal"]
    print(f"the parts give {same / len(heard[False]):.2%} of the call's words; edits: {others}")


def _write_digits(path: Path, minutes: float, seed: int) -> int:
    """Digits at an uneven pace and loudness, over faint noise. Gives how many there are."""
    clips = [soundfile.read(_CLIPS / f"{digit}.flac")[0] for digit in range(10)]
    loud = [np.flatnonzero(abs(clip) > 0.005) for clip in clips]
    clips = [clip[span[0] : span[-1]] for clip, span in zip(clips, loud, strict=True)]
    chance, count = np.random.default_rng(seed), 0
    with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
        while file.frames < 60 * minutes * SAMPLE_RATE:
            gap = chance.uniform(1, 3) if chance.random() < 0.05 else chance.uniform(0.03, 0.5)
            word = clips[chance.integers(10)] * chance.uniform(0.3, 1)
            take = np.pad(word, (round(gap * SAMPLE_RATE), 0))
            file.write(take + chance.normal(0, 0.001, len(take)))
            count += 1
    return count
