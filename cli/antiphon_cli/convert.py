"""`antiphon convert`: a checkpoint in another layout or precision."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Context, Option

from antiphon.drafts import draft_folder
from antiphon_cli import server_options
from antiphon_cli.terminal import note


def convert(
    context: Context,
    model: server_options.Model,
    output: Annotated[Path, Option("--output", "-o", help="The folder to make.")],
    precision: Annotated[
        Literal["bfloat16", "float32", "int8"],
        Option(help="Of the LM. float32 is exact, and int8 is half the size of bfloat16."),
    ] = "bfloat16",
    revision: server_options.Revision = None,
    config_file: server_options.ConfigFile = None,
    lm_file: server_options.LmFile = None,
    mimi_file: server_options.MimiFile = None,
    mimi_config_file: server_options.MimiConfigFile = None,
    tokenizer_file: server_options.TokenizerFile = None,
    lora_file: server_options.LoraFile = None,
) -> None:
    """Write a checkpoint in Kyutai's PyTorch layout, with any LoRA merged."""
    from antiphon_cli.conversion import write_pytorch
    from antiphon_runtime.checkpoint.manifest import Manifest

    manifest = Manifest.open(model, server_options.overrides_in(context.params))
    with draft_folder(output) as folder:
        write_pytorch(manifest, folder, precision)
    note(f"Wrote {output}")
