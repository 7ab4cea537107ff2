"""Times Antiphon beside its peers on the CPU, at full size, with random weights.

python tools/benchmark.py mimi stt moshi persona tts transport --audio speech.wav

Three time nothing. `rounding` and `codec-rounding` measure what each precision costs on trained
weights, and `operations` counts what one step would launch on a GPU.
"""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from antiphon.options import Precision
from antiphon_cli.checkpoints.random_model import kept_checkpoint
from peers import (
    admission,
    agent_latency,
    codec_rounding,
    kyutai_tts,
    llama_cpp,
    long_file,
    one_recording,
    onnx_mimi,
    ours,
    personas,
    references,
    rounding,
    speech,
    tokenising,
    transport,
)
from peers.floor import Machine, floor_milliseconds
from peers.text_model import SMOL_LM
from peers.timing import Job, Result, run_alone

EAGER = {"NO_TORCH_COMPILE": "1"}


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[Job], Result]
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Setting:
    precision: Precision | None  # None runs Mimi alone
    full_window: bool = False
    codec: Precision = "auto"

    def __str__(self) -> str:
        parts = [self.precision, f"{self.codec} codec", "full window" * self.full_window]
        return ", ".join(filter(None, parts))


@dataclass(frozen=True)
class Contest:
    shape: str
    settings: dict[int, list[Setting]]  # ours, for each stream count
    peers: list[Contender]
    frames: int
    peer_frames: int  # the peers attend over their whole window from the first frame


def moshi_settings(name: str, run: Callable[[Job], Result]) -> list[Contender]:
    return [Contender(f"{name}, eager", run, EAGER), Contender(f"{name}, compiled", run)]


def pipeline_settings(dtype: str) -> list[Contender]:
    return moshi_settings(f"moshi {dtype}", partial(references.moshi_pipeline, dtype=dtype))


INT8 = [Setting("int8"), Setting("int8", full_window=True)]
MIMI = [Setting(None), Setting(None, codec="float32"), Setting(None, codec="int16")]
STT = [*INT8, Setting("int8", codec="int16")]
CONTESTS = {
    "mimi": Contest(
        "moshi-7b",
        settings={1: MIMI, 16: MIMI},
        peers=[
            *moshi_settings("moshi float32", references.moshi_codec),
            Contender("rustymimi float32", references.rustymimi_codec),
            Contender("ONNX Runtime float32", onnx_mimi.codec),
        ],
        frames=250,
        peer_frames=12,
    ),
    "moshi": Contest(
        "moshi-7b",
        settings={1: [*INT8, Setting("int4")]},
        peers=pipeline_settings("bfloat16"),  # in float32 it would need 31 GB
        frames=30,
        peer_frames=4,
    ),
    "stt": Contest(
        "stt-1b",
        settings={1: [*STT, Setting("bfloat16")], 4: STT, 16: STT},
        peers=[*pipeline_settings("bfloat16"), *pipeline_settings("float32")],
        frames=60,
        peer_frames=6,
    ),
}


def run_contest(name: str, audio: Path, folder: Path, *, peers: bool) -> None:
    contest, machine = CONTESTS[name], Machine.measure()
    model = kept_checkpoint(contest.shape, folder, codec_only=name == "mimi")
    print(machine)
    if name == "mimi" and peers:
        onnx_mimi.prepare(model, audio)

    def measure(contender: Contender, job: Job) -> float:
        result = run_alone(contender.run, job, contender.environment)
        figures = f"{result.milliseconds:8.1f} ms {result.peak_bytes / 1e9:6.2f} GB"
        print(f"{name:6}{job.streams:3} streams  {contender.name:42}{figures}", end="", flush=True)
        return result.milliseconds

    rivals = contest.peers if peers else []
    for streams, settings in contest.settings.items():
        peer_times = []
        for peer in rivals:
            peer_times.append(measure(peer, Job(model, audio, streams, contest.peer_frames)))
            print()
        # Of a peer's eager and compiled forms, the faster goes on to the next stream count.
        slowest_first = sorted(zip(peer_times, rivals, strict=True), key=lambda pair: -pair[0])
        rivals = list({peer.run: peer for _, peer in slowest_first}.values())
        for setting in settings:
            job = Job(model, audio, streams, contest.frames, setting.full_window, setting.codec)
            precision = setting.precision
            run = partial(ours.services, precision=precision) if precision else ours.codec_engines
            time = measure(Contender(f"Antiphon {setting}", run), job)
            ratio = f", {min(peer_times) / time:.2f} times the fastest peer" if peers else ""
            print(
                f"  floor {floor_milliseconds(machine, job, precision):.1f} ms{ratio}", flush=True
            )
        print()


def _count_operations() -> None:
    from peers import operations  # which needs Triton

    operations.report()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--audio", type=Path, help="a recording of speech")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="kept for reuse")
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="time only Antiphon")
    parser.add_argument("--llama-bench", type=Path, help="llama.cpp's llama-batched-bench")
    parser.add_argument("--text-model", default=SMOL_LM, help="a Llama on the hub, for rounding")

    def given(flag: str) -> Path:
        path: Path | None = getattr(options, flag.replace("-", "_"))
        return path or parser.error(f"this contest needs --{flag}")

    def against_moshi(name: str) -> None:
        run_contest(name, given("audio"), options.models, peers=options.peers)

    contests: dict[str, Callable[[], None]] = {
        **{name: partial(against_moshi, name) for name in CONTESTS},
        "llama.cpp": lambda: llama_cpp.report(options.models, given("llama-bench")),
        "persona": lambda: personas.report(kept_checkpoint("moshi-7b", options.models)),
        "kyutai-tts": lambda: kyutai_tts.report(options.models, peers=options.peers),
        "tts": lambda: speech.report(options.models, given("audio"), peers=options.peers),
        "long-file": lambda: long_file.report_speed(
            kept_checkpoint("stt-1b", options.models), given("audio")
        ),
        "long-file-words": long_file.report_words,
        "one-recording": lambda: one_recording.report(options.models, given("audio")),
        "admission": lambda: admission.report(options.models),
        "agent": agent_latency.report,
        "tokenise": tokenising.report,
        "transport": transport.report,
        "rounding": lambda: rounding.report(options.text_model),
        "codec-rounding": codec_rounding.report,
        "operations": _count_operations,
    }
    parser.add_argument("contests", nargs="+", choices=contests)
    options = parser.parse_args()
    for name in options.contests:
        contests[name]()


if __name__ == "__main__":
    main()
