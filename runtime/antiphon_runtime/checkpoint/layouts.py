"""Layouts, which map the tensors in a file to the canonical ones.

The canonical names and shapes are those of Kyutai's PyTorch checkpoints.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch import Tensor

from antiphon.errors import StartupError
from antiphon_runtime.checkpoint.containers import Table
from antiphon_runtime.checkpoint.encodings import Decoded, TensorMismatch, decode, scale_names

Shapes: TypeAlias = dict[str, tuple[int, ...]]


def count_parameters(shapes: Shapes) -> int:
    return sum(math.prod(shape) for shape in shapes.values())


@dataclass(frozen=True)
class Recipe:
    """How to build one canonical tensor: join the stored `parts` by rows, then `arrange` them."""

    parts: Shapes
    copies: dict[str, str] = field(default_factory=dict)  # stored tensors that repeat a part
    arrange: Callable[[Tensor], Tensor] | None = None


@dataclass(frozen=True)
class Layout:
    """One way of storing a model, such as PyTorch's or MLX's: a recipe for each tensor."""

    name: str
    shapes: Shapes  # canonical
    recipes: dict[str, Recipe]

    def stored_shapes(self) -> Shapes:
        shapes: Shapes = {}
        for recipe in self.recipes.values():
            shapes |= recipe.parts
            shapes |= {copy: recipe.parts[part] for copy, part in recipe.copies.items()}
        return shapes


def renamed(replacements: dict[str, str], name: str) -> str:
    """A tensor's name, after each pattern in turn has been replaced."""
    for pattern, replacement in replacements.items():
        name = re.sub(pattern, replacement, name)
    return name


def split_attention(name: str, shape: tuple[int, ...]) -> Shapes:
    """A tensor's parts in the `moshi` package, which has a projection for each weight set."""
    module = "cross_attention" if ".cross_attention." in name else "self_attn"
    layer, _, projection = name.partition(f".{module}.")
    if not projection:
        return {name: shape}
    rows, dim = shape
    # With grouped keys and values there are fewer rows, and only one set.
    kind, size = ("in", min(rows, 3 * dim)) if projection == "in_proj_weight" else ("out", dim)
    return {f"{layer}.{module}.{kind}_projs.{n}.weight": (size, dim) for n in range(rows // size)}


def interleave_rotary_pairs(qkv: Tensor, rotated: int, head_dim: int) -> Tensor:
    """Reorders the first `rotated` rows of a projection, which are its queries and keys.

    Some models rotate each channel with one in the head's other half, but the kernels rotate
    neighbours. Queries and keys move alike, so no attention score changes.
    """
    halves = qkv[:rotated].unflatten(0, (-1, 2, head_dim // 2))
    return torch.cat([halves.transpose(1, 2).flatten(0, 2), qkv[rotated:]])


def pytorch_layouts(shapes: Shapes) -> list[Layout]:
    def layout_of(parts: Callable[[str, tuple[int, ...]], Shapes]) -> Layout:
        recipes = {name: Recipe(parts(name, shape)) for name, shape in shapes.items()}
        return Layout("PyTorch", shapes, recipes)

    return [
        layout_of(lambda name, shape: {name: shape}),
        layout_of(lambda name, shape: {name.replace("in_proj_weight", "in_proj.weight"): shape}),
        layout_of(split_attention),
    ]


class Tensors:
    """A weights file, checked against the layout that it matches best. Only `read` loads data."""

    def __init__(self, name: str, table: Table, layouts: Iterable[Layout], source: str) -> None:
        """`source` is where the expected shapes came from."""
        self.name = name
        scales = {scale for stored in table for scale in scale_names(table, stored)}
        found = table.keys() - scales
        self.layout = min(layouts, key=lambda layout: len(found ^ layout.stored_shapes().keys()))
        expected = self.layout.stored_shapes()
        self._decoded: dict[str, Decoded] = {}
        problems = []
        for stored, shape in expected.items():
            try:
                self._decoded[stored] = decode(table, stored, shape)
            except TensorMismatch as problem:
                problems.append(str(problem))
        problems += [f"{stored} is not expected" for stored in sorted(found - expected.keys())]
        if problems:
            more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
            raise StartupError(
                f"{name} does not match its configuration ({source}) in the {self.layout.name} "
                f"layout: {'; '.join(problems[:3])}{more}. Use weights that are whole, with "
                "the configuration that belongs to them"
            )

    def __str__(self) -> str:
        ((encoding, _),) = Counter(
            self._decoded[name].encoding
            for name, shape in self.layout.stored_shapes().items()
            if len(shape) == 2
        ).most_common(1)
        return f"{self.layout.name} layout, {encoding}"

    @property
    def shapes(self) -> Shapes:
        return self.layout.shapes

    def read(self, name: str) -> Tensor:
        """A canonical tensor, as floats on the host."""
        recipe = self.layout.recipes[name]
        parts = {part: self._read_stored(part) for part in recipe.parts}
        for copy, part in recipe.copies.items():
            if not torch.equal(self._read_stored(copy), parts[part]):
                raise StartupError(f"{self.name}: {copy} must equal {part}, whose copy it is")
        first, *others = parts.values()
        tensor = torch.cat([first, *others]) if others else first
        return (recipe.arrange(tensor) if recipe.arrange else tensor).view(self.shapes[name])

    def _read_stored(self, name: str) -> Tensor:
        tensor = self._decoded[name].read()
        if not all(map(math.isfinite, torch.aminmax(tensor))):
            raise StartupError(f"{self.name} is damaged: {name} holds NaN or infinite values")
        return tensor
