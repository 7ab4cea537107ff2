"""The entry point: it lists the commands, and turns failures into one line and a status."""

import contextlib
import functools
import signal
import sys
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from antiphon import __version__
from antiphon.errors import Error, StartupError
from antiphon_cli.commands import (
    bench,
    codes,
    convert,
    gateway,
    info,
    keys,
    say,
    serve,
    talk,
    transcribe,
    verify,
)
from antiphon_cli.io.terminal import report_error
from antiphon_cli.processes.child import Parent


def _what_to_install(package: str | None) -> str:
    """For an installation that leaves the servers' packages out, as the gateway's image does."""
    return (
        f"this needs {package}, which is not installed. Use Antiphon's cpu or cuda image, or "
        "install all of it: pip install . in its repository"
    )


@functools.wraps(serve.serve)
def _serve_if_installed(**arguments: Any) -> None:
    """Looks for torch first, so that a parent hears of its absence once and not from each child."""
    if find_spec("torch"):
        serve.serve(**arguments)
    elif arguments["child"]:
        Parent().tell(error=_what_to_install("torch"))
    else:
        raise StartupError(_what_to_install("torch"))


app = typer.Typer(
    name="antiphon",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    _serve_if_installed,
    gateway.gateway,
    talk.talk,
    transcribe.transcribe,
    say.say,
    say.clone,
    codes.encode,
    codes.decode,
    info.info,
    convert.convert,
    verify.verify,
    bench.bench,
):
    app.command()(command)
app.command(hidden=True)(info.identify_codecs)
app.add_typer(keys.keys, name="keys")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"antiphon {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Serve Kyutai's Moshi family of speech models over gRPC, and call them.

    To try it with no download: `antiphon serve --model demo --web`
    """


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so cleanup runs
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError):
            stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="antiphon")
    except (Error, OSError) as error:
        report_error(error)
        sys.exit(1)
    except ModuleNotFoundError as error:
        report_error(_what_to_install(error.name))
        sys.exit(1)
