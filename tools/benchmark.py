"""Times Antiphon beside Kyutai's packages on the CPU, at full size, with random weights.

python tools/benchmark.py mimi moshi stt --audio speech.wav
"""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import random_model
from peers import ours, personas, references, speech
from peers.timing import Job, Result, run_alone

EAGER = {"NO_TORCH_COMPILE": "1"}


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[Job], Result]
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Contest:
    preset: str
    streams: tuple[int, ...]
    ours: Contender
    peers: list[Contender]
    frames: int  # enough for ours to fill much of a window, whose length it pays for
    peer_frames: int  # the peers attend over their whole window from the first frame
    codec_only: bool = False


def moshi_settings(name: str, run: Callable[[Job], Result]) -> list[Contender]:
    return [Contender(f"{name}, eager", run, EAGER), Contender(f"{name}, compiled", run)]


def pipeline_settings(dtype: str) -> list[Contender]:
    return moshi_settings(f"moshi {dtype}", partial(references.moshi_pipeline, dtype=dtype))


CONTESTS = {
    "mimi": Contest(
        "moshi-7b",
        streams=(1, 16),
        ours=Contender("Antiphon float32", ours.codec_engines),
        peers=[
            *moshi_settings("moshi float32", references.moshi_codec),
            Contender("rustymimi float32", references.rustymimi_codec),
        ],
        frames=250,
        peer_frames=20,
        codec_only=True,
    ),
    "moshi": Contest(
        "moshi-7b",
        streams=(1,),
        ours=Contender("Antiphon int8, gRPC", partial(ours.services, precision="int8")),
        peers=pipeline_settings("bfloat16"),  # in float32 it would need 31 GB
        frames=100,
        peer_frames=5,
    ),
    "stt": Contest(
        "stt-1b",
        streams=(1, 4, 16),
        ours=Contender("Antiphon int8, gRPC", partial(ours.services, precision="int8")),
        peers=[*pipeline_settings("bfloat16"), *pipeline_settings("float32")],
        frames=125,
        peer_frames=8,
    ),
}


def kept_model(folder: Path, preset: str, codec_only: bool = False) -> Path:
    model = folder / (preset + ("-codec" if codec_only else ""))
    if not (model / "complete").exists():
        random_model.write_checkpoint(model, *random_model.PRESETS[preset], codec_only=codec_only)
        (model / "complete").touch()
    return model


def run_contest(name: str, audio: Path, folder: Path, *, peers: bool) -> None:
    if name == "persona":
        personas.report(kept_model(folder, "personaplex-7b"))
        return
    if name == "tts":
        speech.report(folder, audio, peers=peers)
        return
    contest = CONTESTS[name]
    model = kept_model(folder, contest.preset, contest.codec_only)

    def measure(contender: Contender, streams: int, frames: int) -> float:
        result = run_alone(contender.run, Job(model, audio, streams, frames), contender.environment)
        figures = f"{result.milliseconds:9.1f} ms {result.peak_bytes / 1e9:6.2f} GB"
        print(f"{name:6}{streams:3} streams  {contender.name:26}{figures}", flush=True)
        return result.milliseconds

    for streams in contest.streams:
        own_time = measure(contest.ours, streams, contest.frames)
        if peers:
            best = min(measure(peer, streams, contest.peer_frames) for peer in contest.peers)
            print(f"{name:6}{streams:3} streams  {best / own_time:.2f} times the fastest peer\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("contests", nargs="+", choices=[*CONTESTS, "persona", "tts"])
    parser.add_argument("--audio", type=Path, required=True, help="a recording of speech")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="kept for reuse")
    parser.add_argument("--no-peers", action="store_true", help="time only Antiphon")
    arguments = parser.parse_args()
    for contest_name in arguments.contests:
        run_contest(contest_name, arguments.audio, arguments.models, peers=not arguments.no_peers)
