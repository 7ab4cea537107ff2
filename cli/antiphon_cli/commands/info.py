"""`antiphon info`: what the services are serving, or what a checkpoint is."""

import json
import os
from dataclasses import replace
from typing import Annotated, Any

import typer

from antiphon import Error, InvalidInput
from antiphon.errors import Reason
from antiphon.security import Security
from antiphon.threads import run_blocking
from antiphon.transport.identity import check_codec, is_same_codec
from antiphon.transport.replicas import Replicas
from antiphon.transport.routing import Router
from antiphon.transport.services import CODEC, LM
from antiphon_cli.commands import options, server_options
from antiphon_cli.io.descriptions import as_dict, codec_rows, lm_rows, print_rows
from antiphon_cli.io.terminal import note, report_error
from antiphon_runtime.settings import Overrides, Settings


@server_options.with_overrides
def info(
    as_json: options.AsJson = False,
    codec: options.CodecAddress = None,
    lm: options.LmAddress = None,
    model: Annotated[
        str | None, typer.Option(help="Describe this checkpoint instead, without loading it.")
    ] = None,
    callers: Annotated[int, typer.Option(help="Size the checkpoint for this many callers.")] = 1,
    precision: options.OwnPrecision = None,
    device: server_options.Device = Settings.device,
    prompt_cache: server_options.PromptCache = Settings.prompt_cache,
    *,
    overrides: dict[str, Any],
) -> None:
    """Describe the running services and their free slots, or a checkpoint and its memory."""
    if model is None:
        if precision or callers != 1:
            raise InvalidInput("--precision and --callers size a checkpoint; name it with --model")
        _describe_services(codec, lm, as_json)
        return
    if codec or lm:
        raise InvalidInput("give either a model to describe or the addresses of services, not both")
    from antiphon_cli.checkpoints.report import describe_checkpoint, report_rows

    settings = Settings(
        model,
        slots=callers,
        precision=precision or "auto",
        device=device,
        prompt_cache=prompt_cache,
        overrides=Overrides(**overrides),
    )
    report = describe_checkpoint(settings)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        for title, rows in report_rows(report).items():
            print_rows(title, rows)


@server_options.with_overrides
def identify_codecs(models: list[str], *, overrides: dict[str, Any]) -> None:
    """Print what identifies each model's codec, for a parent that starts their services."""
    from antiphon_cli.checkpoints.report import identify_codec

    settings = Settings(precision="float32", device="cpu", overrides=Overrides(**overrides))
    print(json.dumps([identify_codec(replace(settings, model=model)) for model in models]))


def _describe_services(codec: str | None, lm: str | None, as_json: bool) -> None:
    """Describes each model and each codec once. Given one address, it asks only that service."""
    answers: dict[str, list[Any]] = {}
    failures: list[Error] = []
    for kind, address in ((CODEC, codec), (LM, lm)):
        if address or not (codec or lm):
            try:
                replicas = Replicas(kind, address, Security.of(None, None))
                found = run_blocking((Router(replicas) if kind is LM else replicas).describe())
                answers[kind.name] = _distinct(found)
            except Error as failure:
                is_expected = address or os.environ.get("ANTIPHON_LM") or "codec" not in answers
                if is_expected or failure.reason is not Reason.NO_SERVER:
                    failures.append(failure)
                else:
                    note(f"There is no LM service at {LM.default_address}.")
    if as_json:
        first = {name: as_dict(found[0]) for name, found in answers.items()}
        every = {
            f"{name}s": list(map(as_dict, found)) for name, found in answers.items() if found[1:]
        }
        print(json.dumps(first | every, indent=2))
    else:
        for answer in answers.get("codec", ()):
            print_rows("Codec", codec_rows(answer))
        for answer in answers.get("lm", ()):
            print_rows("LM", lm_rows(answer))
    for error in failures:
        report_error(error)
    if failures:
        raise typer.Exit(1)
    codecs = [answer.codec for answer in answers.get("codec", ())]
    for model in answers.get("lm", ()) if codecs else ():
        if not any(is_same_codec(served, model.codec) for served in codecs):
            check_codec(codecs[0], model.codec, "the codec service", "the LM")


def _distinct(answers: list[Any]) -> list[Any]:
    """The first answer for each name and codec."""
    firsts: dict[tuple[str, str], Any] = {}
    for answer in answers:
        firsts.setdefault((answer.model, answer.codec.sha256), answer)
    return list(firsts.values())
