"""`antiphon encode` and `antiphon decode`: audio to Mimi codes and back."""

import contextlib
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer
from typer import Argument, Option

from antiphon import FRAME_RATE, AsyncCodec, Codec, InvalidInput
from antiphon.atomic_files import is_stream
from antiphon.frames import Codes
from antiphon_cli.batch.coding import Decoding, EncodingToDataset, EncodingToFiles
from antiphon_cli.batch.inputs import Input, find_inputs, is_folder, is_recording
from antiphon_cli.batch.outputs import Kind, Output, names_a_folder, plan_outputs
from antiphon_cli.batch.runner import Batch
from antiphon_cli.commands import options
from antiphon_cli.io import audio_writer
from antiphon_cli.io.code_file import SUFFIXES, CodeFile
from antiphon_cli.io.inputs import STANDARD_STREAM, Choices, is_live
from antiphon_cli.io.terminal import note
from antiphon_runtime.serving.signals import run_until_terminated

_SkipFinished = Annotated[
    bool, Option("--skip-finished", help="Skip inputs whose result is in --output.")
]
_Jobs = Annotated[int | None, Option(min=1, help="Files at once. Default: 16 for each replica.")]


def encode(
    audio: Annotated[list[str], Argument(help="Files, folders, `-` or `mic`.")],
    output: Annotated[
        str | None,
        Option("--output", "-o", help="NAME.codes, NAME.npy, a folder of those, or SET.parquet."),
    ] = None,
    format: Annotated[
        Literal["codes", "npy"] | None,
        Option("--format", "-f", help="In a folder. Default: codes."),
    ] = None,
    codebooks: Annotated[
        int | None, Option(min=1, help="In each frame. Default: as many as the model's LM uses.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one recording's codes as JSON.")] = False,
    skip_finished: _SkipFinished = False,
    jobs: _Jobs = None,
    track: options.Track = None,
    channel: options.Channel = None,
    split: Annotated[bool, options.part("--split", help="Encode each channel apart.")] = False,
    codec: options.CodecAddress = None,
    model: options.OwnCodec = None,
    raw: options.RawEncoding = None,
    sample_rate: options.RawSampleRate = None,
) -> None:
    """Turn audio into Mimi codes. Without --output they are printed, a frame to a line."""
    choices = Choices(raw, sample_rate, track, channel, split or None)
    is_batch = len(audio) > 1 or is_folder(audio[0])
    output = None if output == STANDARD_STREAM else output
    if not output and (is_batch or skip_finished):
        raise InvalidInput("give the --output: a folder, or SET.parquet")
    if not (output or as_json) and split:
        raise InvalidInput("the channels cannot be printed as lines; add --output or --json")
    suffix = _chosen_suffix(output, format, is_batch, [*SUFFIXES, ".parquet"])
    if as_json and (is_batch or suffix == ".parquet"):
        raise InvalidInput("--json is for one recording, and not with Parquet")
    client, wanted = AsyncCodec(codec, model=model), partial(is_recording, is_raw=raw is not None)

    if output and suffix == ".parquet":
        from antiphon_cli.batch.dataset import Dataset

        rows = EncodingToDataset(client, codebooks, choices, skip_finished)
        rows.dataset = Dataset(Path(output), find_inputs(audio, wanted, rows.fail), choices.summary)
        return _run(rows, rows.dataset.plan, jobs, lambda: f"{rows.dataset.rows} rows", output)

    batch = EncodingToFiles(client, codebooks, choices, skip_finished)
    batch.suffix, batch.prints_json = suffix, as_json
    kind = Kind("codes", suffix, SUFFIXES, indexes_one_file=skip_finished)
    plan = plan_outputs(
        find_inputs(audio, wanted, batch.fail), output, kind, is_batch, choices.summary
    )
    if not (is_batch or split) and (is_live(audio[0]) or not (output or as_json)):
        with contextlib.closing(Codec(codec, model=model)) as blocking:
            return _encode_as_it_comes(blocking, *plan[0], codebooks, choices, suffix, as_json)

    def result() -> str:
        frames = sum(frames for _, frames in batch.finished)
        return f"{frames} frames of {batch.codebooks} codebooks" * bool(frames)

    return _run(batch, plan, jobs, result, output)


def decode(
    codes: Annotated[list[str], Argument(help="Files that `antiphon encode` wrote, or folders.")],
    output: Annotated[
        str, Option("--output", "-o", help="A file, a folder, or `-` for standard output.")
    ],
    format: Annotated[
        Literal["wav", "flac", "aiff", "mp3", "ogg", "opus"] | None,
        Option("--format", "-f", help="In a folder. Default: wav."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each file.")] = False,
    skip_finished: _SkipFinished = False,
    jobs: _Jobs = None,
    channel: Annotated[int | None, Option(min=1, help="Of split codes. Default: all.")] = None,
    codec: options.CodecAddress = None,
    model: options.OwnCodec = None,
) -> None:
    """Turn Mimi codes back into audio. One bad file does not stop the others."""
    is_batch = len(codes) > 1 or is_folder(codes[0])
    target = None if output == STANDARD_STREAM else output
    if not target and (as_json or is_batch or skip_finished):
        raise InvalidInput("standard output takes one file's audio, with no --json")
    if any(name.lower().endswith(".parquet") for name in codes):
        raise InvalidInput("decode a data set's rows in Python, with `Codec.decode_many`")
    suffix = _chosen_suffix(target, format, is_batch, list(audio_writer.FORMATS))
    batch = Decoding(AsyncCodec(codec, model=model), skip_finished)
    batch.channel = channel
    inputs = find_inputs(
        codes, lambda f: f.suffix.lower() in SUFFIXES, batch.fail, "files of codes"
    )
    kind = Kind("audio", suffix, audio_writer.FORMATS, indexes_one_file=skip_finished)

    def result() -> str:
        for name, frames in batch.finished if as_json else ():
            print(json.dumps({"output": name, "frames": frames, "seconds": frames / FRAME_RATE}))
        seconds = sum(frames for _, frames in batch.finished) / FRAME_RATE
        return "" if as_json or not seconds else f"{seconds:.2f} s of audio"

    plan = plan_outputs(inputs, target, kind, is_batch, json.dumps({"channel": channel}))
    _run(batch, plan, jobs, result, target)


def _chosen_suffix(output: str | None, format: str | None, is_batch: bool, known: list[str]) -> str:
    """That of a file's name, or for a folder or a stream, that of `format`."""
    suffix = Path(output or "").suffix.lower()
    if not output or names_a_folder(output) or is_stream(Path(output)) or (is_batch and not suffix):
        return f".{format}" if format else known[0]
    if suffix not in known:
        ends = ", ".join(known) + ", or for a folder, in /" * is_batch
        raise InvalidInput(f"cannot write {output}: its name must end in {ends}")
    if format and suffix != f".{format}":
        raise InvalidInput(f"--format {format} does not go with {output}")
    return suffix


def _run(
    batch: Batch[Any],
    plan: Sequence[tuple[Input, Any]],
    jobs: int | None,
    result: Callable[[], str],
    output: str | None,
) -> None:
    run_until_terminated(batch.run(plan, jobs))
    if batch.fingerprint and (written := result()) and output:
        note(f"Wrote {written} to {output}")
    if batch.failures:
        raise typer.Exit(1)


def _encode_as_it_comes(
    client: Codec,
    audio: Input,
    output: Output | None,
    codebooks: int | None,
    choices: Choices,
    suffix: str,
    as_json: bool,
) -> None:
    """Prints each frame at once, or keeps the frames of live audio, whose end is Ctrl-C."""
    frames: list[Codes] = []
    with (
        output.open("") if output else contextlib.nullcontext() as file,
        choices.open(audio.name) as source,
    ):
        try:
            for codes in client.encode_stream(
                source.pcm, codebooks, sample_rate=source.sample_rate, encoding=source.encoding
            ):
                if output or as_json:
                    frames.append(codes)
                else:
                    print(*codes, flush=True)
        except KeyboardInterrupt:
            if not frames:
                raise
        if file:
            CodeFile(np.stack(frames), client.info().codec).write(file, suffix)
    if output:
        note(f"Wrote {len(frames)} frames of {len(frames[0])} codebooks to {output.path}")
    if as_json:
        print(json.dumps({"codes": np.stack(frames).tolist()}))
