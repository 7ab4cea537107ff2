"""Has a checkpoint's family write it in another format."""

from pathlib import Path
from pkgutil import resolve_name

import torch

from antiphon.atomic_files import atomic_folder
from antiphon.errors import InvalidInput
from antiphon_cli.families import find_family
from antiphon_runtime.settings import Settings


def export(settings: Settings, format: str, output: Path) -> None:
    """Writes the checkpoint at the settings' precision. The folder appears once it is whole."""
    model_type = resolve_name((family := find_family("lm", settings)).served_model)
    if model_type.converts_to != format:
        advice = f"; give --to {model_type.converts_to}" if model_type.converts_to else ""
        raise InvalidInput(f"{family.name} cannot be converted to {format}{advice}")
    with atomic_folder(output) as folder:
        model_type(settings, torch.device("cpu")).convert(folder)
