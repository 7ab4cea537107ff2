"""`antiphon talk`: a conversation with a dialogue model."""

import contextlib
import json
import sys
from typing import Annotated

from typer import Argument, Context, Option

from antiphon import Chunk, InvalidInput, Session
from antiphon.calls.session_options import CallOptions
from antiphon.printable import printable
from antiphon_cli.commands import options
from antiphon_cli.io.inputs import (
    INPUT_HELP,
    MICROPHONE,
    STANDARD_STREAM,
    Choices,
    default_input,
    is_live,
)
from antiphon_cli.io.outputs import check_output, open_sinks, save_on_interrupt
from antiphon_cli.io.terminal import note


def _sampling(help: str) -> object:
    return Option(help=help, rich_help_panel="Sampling")


def talk(
    context: Context,
    audio: Annotated[
        str | None, Argument(help=f"{INPUT_HELP} Default: a pipe if there is one, else `mic`.")
    ] = None,
    output: Annotated[
        str | None,
        Option("--output", "-o", help="Save the reply's audio here; `-` is standard output."),
    ] = None,
    play: Annotated[
        bool | None,
        Option("--play/--no-play", help="Play the reply. Default: only with the microphone."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each frame.")] = False,
    codec: options.CodecAddress = None,
    lm: options.LmAddress = None,
    lm_name: options.LmName = None,
    model: options.OwnModel = None,
    precision: options.OwnPrecision = None,
    voice: Annotated[
        str | None, Option(help="For PersonaPlex: a stored voice's name, or a recording.")
    ] = None,
    prompt: Annotated[str | None, Option(help="For PersonaPlex: the role to play.")] = None,
    one_way: Annotated[
        bool,
        Option("--one-way", help="Give no audio: the model talks until --max-frames or Ctrl-C."),
    ] = False,
    temperature: Annotated[float | None, _sampling("Of audio codes; 0 is greedy.")] = None,
    text_temperature: Annotated[float | None, _sampling("Of text; 0 is greedy.")] = None,
    top_k: Annotated[int | None, _sampling("Of audio codes; 0 admits all.")] = None,
    text_top_k: Annotated[int | None, _sampling("Of text; 0 admits all.")] = None,
    guidance: Annotated[float | None, _sampling("For Hibiki 1B and 2B; 1 is none.")] = None,
    pad_mult: Annotated[float | None, _sampling("Above 0 it talks less, and below, more.")] = None,
    repetition_penalty: Annotated[float | None, _sampling("Of recent text; 1 is none.")] = None,
    repetition_penalty_context: Annotated[int | None, _sampling("Tokens that are recent.")] = None,
    seed: Annotated[int | None, _sampling("Makes the reply repeatable.")] = None,
    max_frames: Annotated[int | None, _sampling("Stop after this many 80 ms frames.")] = None,
    raw: options.RawEncoding = None,
    sample_rate: options.RawSampleRate = None,
) -> None:
    """Talk to a dialogue or translation model. Its text is printed as it comes."""
    if one_way and audio:
        raise InvalidInput("--one-way takes no audio")
    audio = None if one_way else audio or default_input()
    check_output(output, audio, voice)
    play = audio == MICROPHONE if play is None else play
    text_stream = sys.stderr if output == STANDARD_STREAM else sys.stdout
    given = {name: context.params[name] for name in CallOptions.__annotations__}
    session = Session(codec, lm, model=model, precision=precision, **given)
    with contextlib.ExitStack() as stack:
        stack.callback(session.close)
        if audio is None:
            chunks = session.stream(None, model=lm_name)
        else:
            source = stack.enter_context(Choices(raw, sample_rate).open(audio))
            chunks = session.stream(
                source.pcm, source.sample_rate, encoding=source.encoding, model=lm_name
            )
        sinks = open_sinks(stack, output, play)
        for chunk in stack.enter_context(contextlib.closing(chunks)):
            if not len(chunk.audio):
                raise InvalidInput("this model does not speak; use `antiphon transcribe`")
            if chunk.index == 0 and audio == MICROPHONE:
                note("Listening. Wear headphones, or the model will hear itself. Ctrl-C ends.")
            if chunk.index == 0 and not as_json:
                stack.callback(print, file=text_stream)
            text_stream.write(_json_line(chunk) if as_json else printable(chunk.text))
            text_stream.flush()
            for sink in sinks:
                sink(chunk.audio)
            if chunk.index == 0 and (audio is None or is_live(audio)):
                save_on_interrupt(stack)
    if not sinks and not as_json:
        note("The reply's audio was not kept: add --output FILE or --play.")


def _json_line(chunk: Chunk) -> str:
    fields = {"index": chunk.index, "text": chunk.text, "text_token": chunk.text_token}
    return json.dumps(fields | {"codes": chunk.codes.tolist()}) + "\n"
