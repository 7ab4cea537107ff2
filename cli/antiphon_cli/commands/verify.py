"""`antiphon verify`: what a lower precision costs, on your own weights and input."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from antiphon_cli.commands import options, server_options
from antiphon_cli.commands.default_model import check_default_suits
from antiphon_runtime.settings import DEFAULT_MODEL, Overrides, Settings


@server_options.with_overrides
def verify(
    audio: Annotated[Path | None, Argument(help="Speech for it to hear. Default: digits.")] = None,
    text: Annotated[str | None, Option(help="For Kyutai TTS to say. Default: a sentence.")] = None,
    model: Annotated[
        str | None, server_options.flag("model", "A folder, file or hub id. Default: Moshi 7B.")
    ] = None,
    precision: Annotated[
        Literal["bfloat16", "int16", "int8", "int4"], Option(help="The precision to check.")
    ] = "int8",
    reference: Annotated[
        Literal["float32", "bfloat16"], Option(help="float32 is exact, and needs the most memory.")
    ] = "float32",
    seconds: Annotated[float, Option(min=0.1, max=600, help="Of the audio, at most.")] = 30,
    device: server_options.Device = Settings.device,
    as_json: options.AsJson = False,
    *,
    overrides: dict[str, Any],
) -> None:
    """Compare a lower precision's predictions with the exact ones, one model after the other."""
    from antiphon_cli.checkpoints.precision import compare_precisions

    settings = Settings(
        model or DEFAULT_MODEL,
        slots=1,
        precision=reference,
        device=device,
        overrides=Overrides(**overrides),
        prompt_cache=0,
    )
    if not model:
        check_default_suits(settings)
    results = compare_precisions(
        settings, replace(settings, precision=precision), audio, seconds, text
    )
    if as_json:
        streams = {name: asdict(result) for name, result in results.items()}
        print(json.dumps({"precision": precision, "reference": reference} | streams, indent=2))
        return
    print(f"{precision} against {reference}")
    print("stream   predictions   same top token   mean KL   worst KL   largest logit error")
    for name, result in results.items():
        print(
            f"{name:6} {result.predictions:13} {result.agreement:16.2%} {result.mean_kl:9.2g} "
            f"{result.worst_kl:10.2g} {result.largest_logit_error:21.2g}"
        )
