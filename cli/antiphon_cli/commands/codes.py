"""`antiphon encode` and `antiphon decode`: audio to Mimi codes and back."""

import contextlib
import json
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from antiphon import FRAME_RATE, Codec, InvalidInput
from antiphon.atomic_files import atomic_file
from antiphon.frames import Codes
from antiphon.transport.identity import check_codec
from antiphon_cli.commands import options
from antiphon_cli.io.audio_writer import open_writer
from antiphon_cli.io.code_file import CodeFile
from antiphon_cli.io.inputs import INPUT_HELP, STANDARD_STREAM, is_live, open_input
from antiphon_cli.io.outputs import check_output
from antiphon_cli.io.terminal import note


def encode(
    audio: Annotated[str, Argument(help=INPUT_HELP)],
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", dir_okay=False, help="Save the codes here, for `antiphon decode`."
        ),
    ] = None,
    codebooks: Annotated[
        int | None, Option(help="Codes in each frame. Default: as many as the model's LM uses.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the codes as JSON.")] = False,
    codec: options.CodecAddress = None,
    model: options.OwnCodec = None,
    raw: options.RawEncoding = None,
    sample_rate: options.RawSampleRate = None,
) -> None:
    """Turn audio into Mimi codes. Without --output they are printed, a frame to a line."""
    check_output(output, audio)
    frames: list[Codes] = []
    with (
        atomic_file(output) if output else contextlib.nullcontext() as file,
        contextlib.closing(Codec(codec, model=model)) as client,
        open_input(audio, raw, sample_rate) as source,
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
            if not (is_live(audio) and frames):  # for live audio, Ctrl-C is the end
                raise
        if file:
            CodeFile(np.stack(frames), client.info().codec).write(file)
    if output:
        note(f"Wrote {len(frames)} frames of {len(frames[0])} codebooks to {output}")
    if as_json:
        print(json.dumps({"codes": np.stack(frames).tolist()}))


def decode(
    codes: Annotated[Path, Argument(help="A file that `antiphon encode` wrote.")],
    output: Annotated[
        str, Option("--output", "-o", help="Save the audio here; `-` is standard output.")
    ],
    as_json: Annotated[bool, Option("--json", help="Print a summary as JSON.")] = False,
    codec: options.CodecAddress = None,
    model: options.OwnCodec = None,
) -> None:
    """Turn Mimi codes back into audio."""
    if as_json and output == STANDARD_STREAM:
        raise InvalidInput("--json and the audio cannot both go to standard output")
    check_output(output, codes)
    stored = CodeFile.load(codes)
    with open_writer(output) as writer, Codec(codec, model=model) as client:
        check_codec(client.info().codec, stored.codec, "the codec service", str(codes))
        for samples in client.decode_stream([stored.codes]):
            writer.write(samples)
    frames = len(stored.codes)
    if as_json:
        print(json.dumps({"output": output, "frames": frames, "seconds": frames / FRAME_RATE}))
    elif output != STANDARD_STREAM:
        note(f"Wrote {frames / FRAME_RATE:.2f} s of audio to {output}")
