"""`antiphon transcribe`: speech to text, from many files at once or from live audio."""

from functools import partial
from typing import Annotated, Any

import typer
from typer import Argument, Option

from antiphon import AsyncSession, InvalidInput, TurnRule
from antiphon.calls.split_channels import checked_names
from antiphon.transcription.formats import FormatName
from antiphon_cli.commands import options
from antiphon_cli.io.inputs import MICROPHONE, STANDARD_STREAM, default_input
from antiphon_cli.io.transcript_batch import Batch, Choices
from antiphon_cli.io.transcript_inputs import find_inputs, is_folder
from antiphon_cli.io.transcript_outputs import choose_format, plan_outputs
from antiphon_runtime.serving.signals import run_until_terminated


def _turn(help: str) -> object:
    return Option(help=help, rich_help_panel="End of turn")


_part = partial(Option, rich_help_panel="Tracks and channels")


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
    track: Annotated[int | None, _part(help="The audio track, counted from 1.", min=1)] = None,
    channel: Annotated[int | None, _part(help="1 is the left. Default: a mix.", min=1)] = None,
    split: Annotated[bool, _part("--split", help="Label each channel as a speaker.")] = False,
    speakers: Annotated[str | None, _part(help="--split, with names: `Agent,Caller`.")] = None,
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
    if channel and (split or speakers):
        raise InvalidInput("either choose a --channel or --split the channels, not both")
    if parallel and MICROPHONE in arguments:
        raise InvalidInput("--parallel is for recordings: it would hold live words back")
    if skip_finished and output in (None, STANDARD_STREAM):
        raise InvalidInput("--skip-finished needs the --output that holds the transcripts")
    if as_json and format not in (None, "json"):
        raise InvalidInput(f"give either --json or --format {format}, not both")
    names = speakers.split(",") if speakers else split
    checked_names(names)
    rule: dict[str, Any] = {"head": turn_head, "threshold": turn_threshold, "hold": turn_hold}
    rule = {name: value for name, value in rule.items() if value is not None}
    turn_rule = TurnRule(**rule) if rule and turns is not False else turns
    choices = Choices(raw, sample_rate, track, channel, names, turn_rule)
    chosen_format = choose_format("json" if as_json else format, output)
    session = AsyncSession(codec, lm, model=model, precision=precision)
    batch = Batch(session, lm_name, chosen_format, choices, parallel, skip_finished)

    inputs = find_inputs(arguments, raw is not None, batch.fail)
    is_batch = len(arguments) > 1 or is_folder(arguments[0])
    plan = plan_outputs(inputs, output, chosen_format, is_batch, choices.summary)
    run_until_terminated(batch.run([(one.name, to) for one, to in plan], jobs))
    if batch.failures:
        raise typer.Exit(1)
