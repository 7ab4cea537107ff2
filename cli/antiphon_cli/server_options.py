"""The flags that choose a checkpoint and say how to run it. Each has a variable."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal, TypeAlias

from typer import Option

from antiphon_runtime.settings import Overrides

_FILES = "Files in place of the checkpoint's own: a path, hf://owner/repo/file, or a name in it"


def flag(name: str, help: str, panel: str | None = None) -> object:
    variable = f"ANTIPHON_{name.upper().replace('-', '_')}"
    return Option(f"--{name}", envvar=variable, help=help, rich_help_panel=panel)


Model: TypeAlias = Annotated[
    str, flag("model", "A checkpoint's folder, file or hub id, or `demo` or `demo-stt`.")
]
Revision: TypeAlias = Annotated[str | None, flag("revision", "A branch, tag or commit on the hub.")]
ConfigFile: TypeAlias = Annotated[str | None, flag("config-file", "The config.json.", _FILES)]
LmFile: TypeAlias = Annotated[str | None, flag("lm-file", "The LM's weights.", _FILES)]
MimiFile: TypeAlias = Annotated[str | None, flag("mimi-file", "Mimi's weights.", _FILES)]
MimiConfigFile: TypeAlias = Annotated[
    str | None, flag("mimi-config-file", "Mimi's configuration.", _FILES)
]
TokenizerFile: TypeAlias = Annotated[str | None, flag("tokenizer-file", "The tokenizer.", _FILES)]
LoraFile: TypeAlias = Annotated[
    str | None, flag("lora-file", "A moshi-finetune LoRA to merge.", _FILES)
]
Device: TypeAlias = Annotated[str, flag("device", "auto, cpu, cuda or cuda:N.")]
CodecPrecision: TypeAlias = Annotated[
    Literal["float32", "bfloat16"], flag("codec-precision", "Rounding changes some codes.")
]
PromptCache: TypeAlias = Annotated[
    float, flag("prompt-cache", "GB kept for voices and prompts that have been run before.")
]


def overrides_in(arguments: Mapping[str, Any]) -> Overrides:
    """Picks them out of a command's arguments."""
    return Overrides(**{field.name: arguments[field.name] for field in fields(Overrides)})
