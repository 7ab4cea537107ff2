"""`antiphon say` and `antiphon clone`: text to speech, and voices for it."""

import contextlib
import json
import sys
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from antiphon import FRAME_RATE, Chunk, InvalidInput, Session
from antiphon.audio.files import open_for_reading
from antiphon.audio.source import is_pipe
from antiphon.calls.speech_call import SpeechOptions, check_text, speech_config
from antiphon.options import check_speech_length
from antiphon.printable import printable
from antiphon.threads import run_blocking
from antiphon.v1.lm_pb2 import SpeechPiece
from antiphon_cli.commands import options
from antiphon_cli.io.captions import open_captions
from antiphon_cli.io.inputs import STANDARD_STREAM, is_live, standard_input
from antiphon_cli.io.outputs import check_output, open_sinks, save_on_interrupt
from antiphon_cli.io.speech_preview import preview_locally, preview_on_server
from antiphon_cli.io.terminal import note
from antiphon_cli.io.text_input import read_text

_text_option = partial(Option, rich_help_panel="Text")
_kyutai_option = partial(Option, rich_help_panel="Kyutai TTS")


def say(
    context: Context,
    text: Annotated[str | None, Argument(help="What to say. Default: standard input.")] = None,
    file: Annotated[Path | None, Option("--file", "-f", help="Read the text from here.")] = None,
    output: Annotated[
        str | None, Option("--output", "-o", help="Save the audio here; `-` is standard output.")
    ] = None,
    play: Annotated[
        bool | None, Option("--play/--no-play", help="Play the audio. Default: if it is not saved.")
    ] = None,
    voice: Annotated[
        str | None, Option(help="A predefined voice's name, a voice file, or a recording.")
    ] = None,
    temperature: Annotated[float | None, Option(help="The variance of the noise.")] = None,
    seed: Annotated[int | None, Option(help="Makes the speech repeatable.")] = None,
    steps: Annotated[int | None, Option(help="Of the flow head, for each frame.")] = None,
    spell_numbers: Annotated[
        bool, _text_option(help="Put English numbers, dates, units and addresses into words.")
    ] = True,
    as_json: Annotated[
        bool, Option("--json", help="Print a line of JSON for each piece, or each timed word.")
    ] = False,
    codec: options.CodecAddress = None,
    lm: options.LmAddress = None,
    lm_name: options.LmName = None,
    model: options.OwnSpeaker = None,
    precision: options.OwnPrecision = None,
    subtitles: Annotated[
        Path | None, Option(help="Save the timed text here, as .srt, .vtt, .json or .jsonl.")
    ] = None,
    clean: Annotated[
        bool, _text_option(help="Drop Markdown's marks, emoji and control codes.")
    ] = True,
    language: Annotated[
        str | None, _text_option(help="The text's, such as cs or en-GB. Default: the model's.")
    ] = None,
    dry_run: Annotated[
        bool, _text_option("--dry-run", help="Only print each piece as the model would get it.")
    ] = False,
    guidance: Annotated[
        float | None, _kyutai_option(help="How strongly it keeps to its voice.")
    ] = None,
    padding_bonus: Annotated[
        float | None, _kyutai_option(help="Slows it down, or if negative, speeds it up.")
    ] = None,
    codebooks: Annotated[
        int | None, _kyutai_option(help="How many it generates. Fewer are faster, and sound worse.")
    ] = None,
    second_voice: Annotated[
        str | None, _kyutai_option(help="The other voice of a dialogue, which `<turn/>` passes to.")
    ] = None,
) -> None:
    """Speak a text. Text from a pipe is spoken as it comes."""
    if text is not None and file is not None:
        raise InvalidInput("give either a text or --file, not both")
    origin = str(file or STANDARD_STREAM) if text in (None, STANDARD_STREAM) else None
    check_output(output, origin, voice)
    check_output(subtitles, origin, voice, output)
    session = Session(
        codec, lm, model=model, precision=precision, voice=voice, temperature=temperature, seed=seed
    )
    with contextlib.ExitStack() as stack:
        stack.callback(session.close)
        source = _read(stack, file) if text is None or text == STANDARD_STREAM else text
        wording: Any = {name: context.params[name] for name in SpeechOptions.__annotations__}
        if dry_run:
            config = speech_config(wording)
            check_text(whole := _whole(source))
            pieces = (
                preview_locally(model, config, whole)
                if model
                else run_blocking(preview_on_server(lm, lm_name, config, whole))
            )
            _print_pieces(pieces, as_json)
            return
        is_saved = output or as_json or subtitles
        sinks = open_sinks(stack, output, plays := not is_saved if play is None else play)
        captions = subtitles and stack.enter_context(open_captions(subtitles, output or "", clean))
        by_word = as_json and session.find_model("speak", lm_name).speech.times_words
        chunks = session.speak(source, bulk=False if plays else None, model=lm_name, **wording)
        for chunk in stack.enter_context(contextlib.closing(chunks)):
            for line in _json_lines(chunk, by_word) if as_json else ():
                print(line, file=sys.stderr if output == STANDARD_STREAM else None, flush=True)
            if captions:
                captions.add(chunk)
            for sink in sinks:
                sink(chunk.audio)
            if chunk.index == 0 and origin and is_live(origin):
                save_on_interrupt(stack)


def _json_lines(chunk: Chunk, by_word: bool) -> list[str]:
    if by_word:
        return [json.dumps(asdict(word)) for word in chunk.words]
    return [json.dumps({"start": chunk.index / FRAME_RATE, "text": chunk.text})] * bool(chunk.text)


def _print_pieces(pieces: list[SpeechPiece], as_json: bool) -> None:
    for piece in pieces:
        fields = {"text": piece.text, "source": piece.source, "pause": piece.pause_seconds}
        print(json.dumps(fields) if as_json else printable(piece.text))


def _read(stack: contextlib.ExitStack, file: Path | None) -> str | Iterable[str]:
    """The text to speak. A pipe is streamed; a file is read whole, so a fault shows up front."""
    if file is None or str(file) == STANDARD_STREAM:
        return read_text(standard_input(), "standard input")
    parts = read_text(stack.enter_context(open_for_reading(file)), str(file))
    return parts if is_pipe(file) else _whole(parts)


def _whole(source: str | Iterable[str]) -> str:
    text = ""
    for part in [source] if isinstance(source, str) else source:
        check_speech_length(len(text := text + part))
    return text


def clone(
    recording: Annotated[Path, Argument(help="Speech to clone. Its first 30 s are used.")],
    output: Annotated[Path, Option("--output", "-o", help="The voice file, NAME.safetensors.")],
    codec: options.CodecAddress = None,
    lm: options.LmAddress = None,
    lm_name: options.LmName = None,
    model: options.OwnSpeaker = None,
) -> None:
    """Make a Pocket TTS voice from a recording of someone who has agreed to it."""
    with contextlib.closing(Session(codec, lm, model=model, voice=recording)) as session:
        session.save_voice(output, model=lm_name)
    note(f"Wrote {output}; use it with --voice")
