"""Merges a `moshi-finetune` LoRA into each tensor as it is read."""

from torch import Tensor

from antiphon.errors import StartupError
from antiphon_runtime.checkpoint.containers import read_table
from antiphon_runtime.checkpoint.fields import Fields
from antiphon_runtime.checkpoint.layouts import Layout, Recipe, Shapes, Tensors, split_attention
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.repository import File, read_json

_DEFAULT_SCALING = 2.0


class WithLora:
    """A checkpoint's tensors with a LoRA merged in.

    The LoRA file holds pairs of low-rank factors, and also any tensors that were trained in full,
    such as embeddings.
    """

    def __init__(self, base: Tensors, file: File, manifest: Manifest) -> None:
        self.name, self.shapes = base.name, base.shapes
        self._base = base
        self._scaling = _scaling(file, manifest)
        table = read_table(file)
        if not table:
            raise StartupError(f"{file} holds no tensors")
        expected: Shapes = {}
        for name, shape in base.shapes.items():
            for part, (rows, *rest) in split_attention(name, shape).items():
                down, up = _factor_names(part)
                if part in table:
                    expected[part] = (rows, *rest)
                if len(rest) == 1 and (down in table or up in table):
                    rank = table[down].shape[:1] if down in table else table[up].shape[-1:]
                    expected |= {down: (*rank, *rest), up: (rows, *rank)}
        recipes = {name: Recipe({name: shape}) for name, shape in expected.items()}
        layout = Layout("moshi-finetune", expected, recipes)
        self._lora = Tensors(str(file.fetch()), table, [layout], manifest.config_source)

    def __str__(self) -> str:
        return f"{self._base}, with a LoRA"

    def read(self, name: str) -> Tensor:
        tensor, lora = self._base.read(name), self._lora
        parts = split_attention(name, self.shapes[name])
        for index, part in enumerate(parts):
            down, up = _factor_names(part)
            if part in lora.shapes or down in lora.shapes:
                tensor = tensor.float()
                rows = tensor.chunk(len(parts))[index]
                if part in lora.shapes:
                    rows.copy_(lora.read(part))
                if down in lora.shapes:
                    rows.addmm_(lora.read(up).float(), lora.read(down).float(), alpha=self._scaling)
        return tensor


def _factor_names(matrix: str) -> tuple[str, str]:
    stem = matrix.removesuffix("weight")
    return f"{stem}lora_A.weight", f"{stem}lora_B.weight"


def _scaling(file: File, manifest: Manifest) -> float:
    """The LoRA's scaling, from the model's configuration or else the one beside the LoRA file."""
    values, source, beside = manifest.config, manifest.config_source, file.sibling("config.json")
    if "lora_scaling" not in values and beside.exists():
        values, source = read_json(beside.fetch()), str(beside)
    return Fields(values, source).number("lora_scaling", _DEFAULT_SCALING)
