"""`antiphon transcribe`: speech to text, from many files at once or from live audio."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from antiphon import AsyncSession, InvalidInput, TurnRule
from antiphon.calls.split_channels import checked_names
from antiphon.transcription.formats import BY_SUFFIX, FORMATS, Format, FormatName, Subtitles, Text
from antiphon_cli.batch.inputs import find_inputs, is_folder, is_recording
from antiphon_cli.batch.outputs import Kind, plan_outputs
from antiphon_cli.batch.transcribing import Transcribing, TurnChoices
from antiphon_cli.commands import options
from antiphon_cli.io.inputs import MICROPHONE, STANDARD_STREAM, default_input
from antiphon_runtime.serving.signals import run_until_terminated


def _turn(help: str) -> object:
    return Option(help=help, rich_help_panel="End of turn")


def transcribe(
    audio: Annotated[
        list[str] | None,
        Argument(help="Files, folders, `-` or `mic`. Default: a pipe if there is one, else `mic`."),
    ] = None,
    output: Annotated[
        str | None,
        Option("--output", "-o", help="A file, or a folder to hold a file for each input."),
    ] = None,
    format: Annotated[
        FormatName | None, Option("--format", "-f", help="Default: by --output, else text.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Short for --format json.")] = False,
    skip_finished: Annotated[
        bool, Option("--skip-finished", help="Skip recordings whose transcript is in --output.")
    ] = False,
    parallel: Annotated[
        bool, Option("--parallel", help="Cut long files in pauses, and run the parts together.")
    ] = False,
    jobs: Annotated[int, Option(min=1, help="Files or parts at once, as slots allow.")] = 16,
    track: options.Track = None,
    channel: options.Channel = None,
    split: Annotated[
        bool, options.part("--split", help="Label each channel as a speaker.")
    ] = False,
    speakers: Annotated[
        str | None, options.part(help="--split, with names: `Agent,Caller`.")
    ] = None,
    codec: options.CodecAddress = None,
    lm: options.LmAddress = None,
    lm_name: options.LmName = None,
    model: options.OwnTranscriber = None,
    precision: options.OwnPrecision = None,
    turns: Annotated[bool | None, _turn("Default: on if the model has pause heads.")] = None,
    turn_head: Annotated[int | None, _turn("0 to 3: pauses of 0.5, 1, 2, 3 s. Default 2.")] = None,
    turn_threshold: Annotated[
        float | None, _turn("Of the pause's probability. Default 0.5.")
    ] = None,
    turn_hold: Annotated[float | None, _turn("Seconds above the threshold. Default 0.24.")] = None,
    raw: options.RawEncoding = None,
    sample_rate: options.RawSampleRate = None,
) -> None:
    """Turn speech into text, JSON or subtitles. One bad file does not stop the others."""
    arguments = audio or [default_input()]
    output = None if output == STANDARD_STREAM else output
    if parallel and MICROPHONE in arguments:
        raise InvalidInput("--parallel is for recordings: it would hold live words back")
    if skip_finished and not output:
        raise InvalidInput("--skip-finished needs the --output that holds the transcripts")
    if as_json and format not in (None, "json"):
        raise InvalidInput(f"give either --json or --format {format}, not both")
    names = speakers.split(",") if speakers else split
    checked_names(names)
    rule: dict[str, Any] = {"head": turn_head, "threshold": turn_threshold, "hold": turn_hold}
    rule = {name: value for name, value in rule.items() if value is not None}
    if rule and turns is False:
        raise InvalidInput(f"give either --no-turns or --turn-{min(rule)}, not both")
    turn_rule = TurnRule(**rule) if rule else turns
    choices = TurnChoices(raw, sample_rate, track, channel, names, turn_rule)
    chosen_format = _choose_format("json" if as_json else format, output)
    session = AsyncSession(codec, lm, model=model, precision=precision)
    batch = Transcribing(session, lm_name, chosen_format, choices, parallel, skip_finished)

    inputs = find_inputs(arguments, partial(is_recording, is_raw=raw is not None), batch.fail)
    if not output and len(inputs) > 1 and issubclass(chosen_format, Subtitles):
        raise InvalidInput("each input needs a subtitle file of its own; add --output FOLDER")
    kind = Kind("transcript", chosen_format.suffix, BY_SUFFIX)
    is_batch = len(arguments) > 1 or is_folder(arguments[0])
    plan = plan_outputs(inputs, output, kind, is_batch, choices.summary)
    batch.has_several_inputs = len(plan) > 1
    run_until_terminated(batch.run(plan, jobs))
    if batch.failures:
        raise typer.Exit(1)


def _choose_format(name: FormatName | None, output: str | None) -> type[Format]:
    """The format that was named, else the one of the output's extension, else text."""
    return FORMATS[name] if name else BY_SUFFIX.get(Path(output or "").suffix.lower(), Text)
