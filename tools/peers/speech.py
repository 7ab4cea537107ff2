"""Pocket TTS at full size: ours through its services, and the peers' with no network."""

import os
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeAlias

from antiphon import SAMPLE_RATE, Session
from antiphon.frames import FRAME_SAMPLES
from antiphon.hosting.local import LocalServices
from peers import pocket_reference, ptts_engine

TEXT = "The quick brown fox jumps over a lazy dog."
_ROUNDS = {1: 3, 8: 1}  # by the utterances at once
_VOICE_SECONDS = 10

_Speak: TypeAlias = Callable[[], Iterable[int]]  # says the text, and gives each chunk's samples


@dataclass(frozen=True)
class Spoken:
    start: float
    first_audio: float
    end: float
    seconds: float  # of audio


def report(folder: Path, audio: Path, *, peers: bool) -> None:
    model = folder / "pocket-tts-upstream" / "english"
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        process.submit(_prepare, model, audio, peers).result()
    for lm, codec in (("auto", "auto"), ("int8", "auto")):
        flags = {"model": model, "precision": lm, "codec-precision": codec, "slots": 8}
        local = LocalServices.private(flags)
        addresses = local.addresses()
        session = Session(addresses["codec"], addresses["lm"], voice="voice")
        for count in (1, 8):
            with ThreadPoolExecutor(count) as pool:
                run = partial(_round, pool.submit, partial(_speak, session))
                _print(f"Antiphon {lm}, {codec}", count, run)
        local.stop()
    for name, load in _PEERS.items() if peers else ():
        for count in (1, 8):
            # Neither has a batch, so for many utterances a process on each core is its best.
            workers = min(count, cores := os.cpu_count() or 1)
            arguments = (load, model, cores // workers)
            with ProcessPoolExecutor(workers, get_context("spawn"), _start, arguments) as processes:
                _print(name, count, partial(_round, processes.submit, _speak_as_peer))


def _round(submit: Callable[..., Any], speak: Callable[[], Spoken], count: int) -> list[Spoken]:
    return [future.result() for future in [submit(speak) for _ in range(count)]]


def _speak(session: Session) -> Spoken:
    return _time(lambda: (len(chunk.audio) for chunk in session.speak(TEXT)))


def _time(speak: _Speak) -> Spoken:
    start = time.monotonic()
    times, sizes = zip(*((time.monotonic(), samples) for samples in speak()), strict=True)
    return Spoken(start, times[0], times[-1], sum(sizes) / SAMPLE_RATE)


def _print(name: str, count: int, run: Callable[[int], list[Spoken]]) -> None:
    speeds, waits = [], []
    run(min(count, os.cpu_count() or 1))  # to warm each worker up
    for results in [run(count) for _ in range(_ROUNDS[count])]:
        start = min(result.start for result in results)
        speeds.append(sum(r.seconds for r in results) / (max(r.end for r in results) - start))
        waits.append(statistics.median(result.first_audio - start for result in results))
    speed, wait = statistics.median(speeds), 1000 * statistics.median(waits)
    print(
        f"tts {count} at once  {name:26}{speed:6.1f} times real time, first audio {wait:5.0f} ms",
        flush=True,
    )


def _prepare(model: Path, audio: Path, peers: bool) -> None:
    import soundfile
    import soxr
    import torch
    from pocket_tts import export_model_state

    if not (model / "voice.safetensors").exists():
        pocket_reference.write_checkpoint(model, "english", full_size=True)
        samples, rate = soundfile.read(audio, dtype="float32", always_2d=True)
        voice = soxr.resample(samples.mean(1), rate, SAMPLE_RATE)[: _VOICE_SECONDS * SAMPLE_RATE]
        state = pocket_reference.load_reference(model).get_state_for_audio_prompt(
            torch.tensor(voice)[None]
        )
        export_model_state(state, model / "voice.safetensors")
    if peers:
        ptts_engine.convert(model, _VOICE_SECONDS * SAMPLE_RATE // FRAME_SAMPLES)


def _load_upstream(model: Path, threads: int, *, quantized: bool) -> _Speak:
    """It chooses its threads itself."""
    from pocket_tts.quantization import RECOMMENDED_CONFIG, apply_dynamic_int8

    reference = pocket_reference.load_reference(model)
    if quantized:
        apply_dynamic_int8(reference.flow_lm, RECOMMENDED_CONFIG)
    voice = reference.get_state_for_audio_prompt(model / "voice.safetensors")
    return lambda: map(len, reference.generate_audio_stream(voice, TEXT))


def _load_ptts(model: Path, threads: int) -> _Speak:
    engine = ptts_engine.load(model, threads)
    return lambda: map(len, engine.stream(TEXT))


_PEERS: dict[str, Callable[[Path, int], _Speak]] = {
    "pocket-tts float32": partial(_load_upstream, quantized=False),
    "pocket-tts int8": partial(_load_upstream, quantized=True),
    "ptts q8_0": _load_ptts,
}
_loaded: list[_Speak] = []  # a worker's peer


def _start(load: Callable[[Path, int], _Speak], model: Path, threads: int) -> None:
    from antiphon_runtime.devices.memory import tune_allocator_for_steps

    _loaded.append(load(model, threads))
    tune_allocator_for_steps()


def _speak_as_peer() -> Spoken:
    return _time(_loaded[0])
