"""A Pocket TTS checkpoint: both services' tensors in one file, and no configuration."""

import re
from functools import cached_property
from pathlib import Path
from typing import Self

from antiphon.errors import StartupError
from antiphon.suggestions import did_you_mean
from antiphon.v1.common_pb2 import CodecIdentity
from antiphon_lm.families.pocket.checkpoint.community import ModelYaml, find_yaml
from antiphon_lm.families.pocket.checkpoint.detection import CODEC, LM, ON_HUB, WEIGHTS
from antiphon_lm.families.pocket.checkpoint.published import GATED, UNGATED, Published
from antiphon_lm.families.pocket.checkpoint.variants import PREDEFINED_VOICES, VARIANTS, Variant
from antiphon_runtime.checkpoint.containers import Table, read_table
from antiphon_runtime.checkpoint.headers import peek_keys
from antiphon_runtime.checkpoint.layouts import Layout, Recipe, Shapes, Tensors
from antiphon_runtime.checkpoint.repository import File, Repository
from antiphon_runtime.settings import Overrides


class Checkpoint:
    def __init__(
        self,
        weights: File,
        variant: Variant,
        overrides: Overrides,
        described: ModelYaml | None = None,
    ) -> None:
        self.weights = weights
        self.variant = variant
        self._overrides = overrides
        self._described = described
        self._is_nested = weights.name.startswith("languages/")
        is_kyutais = weights.repository.name in (GATED, UNGATED) and variant.name in VARIANTS
        self._published = Published(variant, overrides.revision) if is_kyutais else None

    @classmethod
    def open(cls, model: str, overrides: Overrides) -> Self:
        given = {name for name, value in vars(overrides).items() if value}
        if unfit := given - {"revision", "tokenizer_file", "config_file"}:
            raise StartupError(f"--{min(unfit).replace('_', '-')} does not apply to Pocket TTS")
        if described := find_yaml(model, overrides):
            return cls(described.weights(), described.variant, overrides, described)
        path = Path(model).expanduser().absolute()
        if path.is_file() or (path / WEIGHTS).is_file():
            folder, name = (path.parent, path.name) if path.is_file() else (path, WEIGHTS)
            root = folder
            if folder.parent.name == "languages":
                root, name = folder.parent.parent, f"languages/{folder.name}/{name}"
            weights = Repository.open(str(root), overrides.revision).file(name)
            return cls(weights, Variant.named(folder.name), overrides)
        parts = None if path.is_dir() else ON_HUB.fullmatch(model)
        repository = Repository.open(parts[1] if parts else model, overrides.revision)
        name = (parts and parts[2]) or VARIANTS[0]
        if name not in VARIANTS:
            raise StartupError(
                f"unknown variant {name!r}{did_you_mean(name, VARIANTS)}; choose one of "
                f"{', '.join(VARIANTS)}"
            )
        weights = _find_weights(repository, Variant.named(name), overrides.revision)
        is_flat = weights.name == WEIGHTS  # then only its repository names its language
        return cls(weights, Variant.named(repository.name if is_flat else name), overrides)

    @property
    def name(self) -> str:
        suffix = f"/{self.variant.name}" if self._is_nested else ""
        return self.weights.repository.name + suffix

    def tokenizer_file(self, forms: tuple[str, ...] = ("json", "model")) -> File:
        repository = self._published.tokenizers() if self._published else self.weights.repository
        if given := self._overrides.tokenizer_file:
            return repository.given(given)
        if self._described:
            return self._described.tokenizer(forms)
        if self._published and self.variant.is_small:  # these were published with one form
            forms = ("model",)
        folders = self.variant.tokenizer_folders if self._is_nested else ("",)
        files = [
            repository.file(f"{folder}tokenizer.{form}") for folder in folders for form in forms
        ]
        return next(filter(File.exists, files), files[0])

    @cached_property
    def voice_files(self) -> dict[str, File]:
        """The predefined voices: those in `embeddings`, and any that lie beside the weights."""
        if self._published:
            beside = self._published.voices().file(self.weights.name)
            return {n: beside.sibling(f"embeddings/{n}.safetensors") for n in PREDEFINED_VOICES}
        voices, weights = {}, self.weights
        folder = weights.sibling("").name if self._is_nested else "."
        for file in map(weights.repository.file, weights.repository.names(folder)):
            stem = Path(file.name).stem
            if file == weights.sibling(f"embeddings/{stem}.safetensors") or (
                file == weights.sibling(f"{stem}.safetensors") and _holds_a_voice(file)
            ):
                voices[stem] = file
        return voices

    @property
    def source(self) -> str:
        """Where its configuration comes from."""
        return f"its tensors, and the settings of {self.variant.name}"

    def codec_identity(self) -> CodecIdentity:
        return CodecIdentity(file_name=self.weights.name, sha256=self.weights.sha256())

    @cached_property
    def table(self) -> Table:
        return read_table(self.weights)

    def size(self, name: str, axis: int = 0) -> int:
        if name not in self.table or axis >= len(shape := self.table[name].shape) or 0 in shape:
            raise StartupError(f"{self.weights} is not whole: {name} is missing or misshapen")
        return shape[axis]

    def count(self, prefix: str) -> int:
        """How many numbered modules there are under a name."""
        numbers = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", name) for name in self.table)
        return len({found[1] for found in numbers if found})

    def half(self, prefix: str, shapes: Shapes) -> Tensors:
        """The LM's or the codec's tensors, chosen by `prefix`. `shapes` has Mimi-style names."""
        recipes = {name: Recipe({stored_name(prefix, name): s}) for name, s in shapes.items()}
        other = CODEC if prefix == LM else LM
        table = {name: stored for name, stored in self.table.items() if not name.startswith(other)}
        layout = Layout("Pocket TTS", shapes, recipes)
        return Tensors(str(self.weights.fetch()), table, [layout], "the sizes of its other tensors")


def stored_name(prefix: str, name: str) -> str:
    """Pocket TTS's name for a tensor, given Mimi's: `conv.conv.weight` is `conv.weight` there."""
    name = re.sub(r"\.(conv|convtr)\.\1\.(\w+)$", r".\1.\2", name)
    return prefix + name.replace("in_proj_", "in_proj.")


def _find_weights(repository: Repository, variant: Variant, revision: str | None) -> File:
    if repository.name in (GATED, UNGATED):
        return Published(variant, revision).weights(repository.name)
    nested = repository.file(f"languages/{variant.name}/{WEIGHTS}")
    flat = repository.file(WEIGHTS)
    return flat if variant.name == VARIANTS[0] and not nested.exists() and flat.exists() else nested


def _holds_a_voice(file: File) -> bool:
    keys = peek_keys(file.repository.local(file.name)) or []
    return keys == ["latents"] or any(key.endswith("/cache") for key in keys)
