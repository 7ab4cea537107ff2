"""`antiphon convert`: a checkpoint in another layout or precision."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from antiphon_cli.commands import server_options
from antiphon_cli.io.terminal import note
from antiphon_runtime.settings import Overrides, Settings


@server_options.with_overrides
def convert(
    model: server_options.Model,
    output: Annotated[Path, Option("--output", "-o", help="The folder to make.")],
    to: Annotated[
        Literal["pytorch", "gguf"],
        Option(help="pytorch for Moshi and its relatives; gguf, for llama.cpp, for Pocket TTS."),
    ] = "pytorch",
    precision: Annotated[
        Literal["bfloat16", "float32", "int8"],
        Option(help="Of the LM. float32 is exact; int8 is half the size of bfloat16."),
    ] = "bfloat16",
    *,
    overrides: dict[str, Any],
) -> None:
    """Write a checkpoint in Kyutai's PyTorch layout, with any LoRA merged, or as GGUF."""
    from antiphon_cli.checkpoints.export import export

    export(Settings(model, precision=precision, overrides=Overrides(**overrides)), to, output)
    note(f"Wrote {output}")
