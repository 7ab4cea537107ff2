"""`antiphon bench`: how many live callers a deployment holds."""

import contextlib
import json
import os
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from antiphon import Codec, InvalidInput, Session
from antiphon.frames import frames_covering
from antiphon.hosting.local import LocalServices
from antiphon_cli.commands import options
from antiphon_cli.io.inputs import sample_frames
from antiphon_cli.io.outputs import check_output
from antiphon_cli.io.terminal import note
from antiphon_cli.load import report
from antiphon_cli.load.callers import Load
from antiphon_cli.load.trials import capacity, run_trial, search

_SHAPES = (
    "moshi-7b, personaplex-7b, stt-1b, stt-2.6b, hibiki-1b, hibiki-2b, hibiki-zero-3b, "
    "pocket-tts, pocket-tts-24l, tts-1.6b, tts-0.75b"
)


def bench(
    callers: Annotated[
        str | None, Option(help="Counts to try, as 1,8,32. Default: search for the most.")
    ] = None,
    seconds: Annotated[float, Option(min=0.4, max=86_400, help="Of each trial.")] = 10,
    spread: Annotated[float, Option(min=0, max=86_400, help="Seconds over which they come.")] = 0,
    beside: Annotated[
        int, Option(min=0, help="Senders with no pacing, or long texts, to run meanwhile.")
    ] = 0,
    codec_only: Annotated[
        bool, Option("--codec-only", help="Encode and decode each frame, with no LM.")
    ] = False,
    deadline: Annotated[float, Option(min=1, help="A frame is late after this many ms.")] = 160,
    audio: Annotated[Path | None, Option(help="What the callers say. Default: digits.")] = None,
    as_json: options.AsJson = False,
    plot: Annotated[Path | None, Option(help="Draw latency against callers here.")] = None,
    codec: options.CodecAddress = None,
    lm: options.LmAddress = None,
    model: options.OwnModel = None,
    random: Annotated[
        str | None, Option(metavar="SHAPE", help=f"Run random weights of a real shape: {_SHAPES}.")
    ] = None,
    precision: options.OwnPrecision = None,
    slots: Annotated[int | None, Option(help="Of the services that this command runs.")] = None,
    full_window: Annotated[
        bool, Option("--full-window", help="Start each call with a full attention window.")
    ] = False,
) -> None:
    """Drive callers in real time, and report their latency and the most that keep up."""
    counts, frames = _parse_counts(callers), sample_frames(audio)
    if plot:
        check_output(plot, audio)
        report.check_plot_path(plot)
    if sum(map(bool, (model, random, codec or lm))) > 1:
        raise InvalidInput("give only one of --model, --random and the addresses of services")
    if not (model or random) and (precision or slots or full_window):
        raise InvalidInput("--precision, --slots and --full-window need --model or --random")
    if codec_only and lm:
        raise InvalidInput("--codec-only calls no LM, so leave out --lm")
    with contextlib.ExitStack() as stack:
        if model or random:
            flags = {"model": model or _random_checkpoint(str(random)), "precision": precision}
            more = {"slots": slots, "full-window": full_window}
            local = LocalServices.private(flags | more, ("codec", "lm")[: 2 - codec_only])
            stack.callback(local.stop)
            codec, lm = local.addresses()["codec"], local.addresses().get("lm")
        load = Load(codec, lm, frames, frames_covering(seconds), codec_only, spread, beside)
        info, room = _describe(load)
        run = partial(run_trial, load, deadline_ms=deadline)
        trials, table = [], sys.stderr if as_json else sys.stdout
        print(report.HEADING, file=table)
        for trial in map(run, counts) if counts else search(run, room):
            trials.append(trial)
            print(report.table_row(trial), file=table, flush=True)

    title = f"{info.model}, {info.precision} on {info.device}" + ", full window" * full_window
    limit = ", which is all the slots" * (capacity(trials) == room)
    print(f"{title}: {capacity(trials)} callers stayed in real time{limit}", file=table)
    if as_json:
        summary = {"model": info.model, "precision": info.precision, "device": info.device}
        results = {"real_time_callers": capacity(trials), "trials": list(map(asdict, trials))}
        print(json.dumps(summary | {"full_window": full_window} | results, indent=2))
    if plot:
        report.draw_plot(plot, title, trials, deadline)


def _parse_counts(text: str | None) -> list[int]:
    parts = [] if text is None else [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise InvalidInput(f"--callers takes counts above 0, as 1,8,32, not {text!r}")
    return list(map(int, parts))


def _random_checkpoint(shape: str) -> Path:
    from antiphon_cli.checkpoints.random_model import kept_checkpoint

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "antiphon"
    folder = kept_checkpoint(shape, cache)
    note(f"The random weights are kept in {folder}")
    return folder


def _describe(load: Load) -> tuple[Any, int]:
    """The model's description, and for how many callers there are slots."""
    if load.codec_only:
        codec = Codec(load.codec).info()
        return codec, min(codec.encode_slots.free, codec.decode_slots.free)
    codec, lm = Session(load.codec, load.lm).info()
    slots = min(lm.slots.free, codec.decode_slots.free, codec.encode_slots.free or lm.slots.free)
    return lm, max(1, slots)
