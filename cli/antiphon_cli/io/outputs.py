"""Where a command's results go: a file, standard output or the speaker."""

import asyncio
import contextlib
import sys
from pathlib import Path

from antiphon import InvalidInput
from antiphon.atomic_files import check_distinct
from antiphon.audio.devices import Speaker
from antiphon_cli.io.audio_writer import AudioSink, open_writer
from antiphon_cli.io.inputs import MICROPHONE, STANDARD_STREAM


def check_output(output: str | Path | None, *others: str | Path | None) -> None:
    """Refuses an output file that is also one of the command's other files."""
    if output not in (None, STANDARD_STREAM):
        files = (0 if other == STANDARD_STREAM else other for other in others)
        check_distinct(str(output), *(file for file in files if file != MICROPHONE))


def open_sinks(stack: contextlib.ExitStack, output: str | None, play: bool) -> list[AudioSink]:
    if output == STANDARD_STREAM and sys.stdout.isatty():
        raise InvalidInput("standard output is a terminal; redirect it, or name a file")
    sinks = [stack.enter_context(open_writer(output))] if output else []
    return [*sinks, stack.enter_context(Speaker()).write] if play else sinks


def save_on_interrupt(stack: contextlib.ExitStack) -> None:
    """Has the stack's files saved after Ctrl-C or SIGTERM, which is how a live call ends."""

    def on_exit(_kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, KeyboardInterrupt | SystemExit | asyncio.CancelledError):
            stack.close()

    stack.push(on_exit)
