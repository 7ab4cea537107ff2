"""Models that others have trained, which come with a YAML file in `pocket-tts`'s format."""

import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import yaml

from antiphon.errors import InvalidInput, StartupError
from antiphon_lm.families.pocket.checkpoint.detection import ON_HUB, WEIGHTS, is_model_yaml, is_yaml
from antiphon_lm.families.pocket.checkpoint.published import GATED, UNGATED
from antiphon_lm.families.pocket.checkpoint.variants import VARIANTS, TextFormat, Variant
from antiphon_runtime.checkpoint.repository import HUB_FILE, File, Folder, Repository
from antiphon_runtime.languages import Language, language_named_in
from antiphon_runtime.settings import Overrides

_Value = TypeVar("_Value")
# Settings that no tensor shows, and the values of each that can be served.
_SUPPORTED = {
    "flow_lm.flow.type": ("lsd", "drifting", "pointwise"),
    "flow_lm.transformer.max_period": (10_000,),
    "mimi.sample_rate": (24_000,),
    "mimi.transformer.context": (250,),
    "mimi.decoder_transformer.context": (250, 50),
}


@dataclass(frozen=True)
class ModelYaml:
    """A model's YAML file. Sizes are not read from it, as the tensors have them."""

    file: File
    values: dict[str, Any]
    given_weights: File | None = None

    @staticmethod
    def read(file: File) -> "ModelYaml":
        try:
            values = yaml.safe_load(file.fetch().read_bytes())
        except (OSError, ValueError, yaml.YAMLError, RecursionError) as error:
            reason = " ".join(str(error).split())
            raise StartupError(f"cannot read {file} as YAML: {reason}") from error
        if not isinstance(values, dict) or "flow_lm" not in values:
            raise StartupError(f"{file} does not describe a Pocket TTS model: it has no flow_lm")
        return ModelYaml(file, values)

    @property
    def variant(self) -> Variant:
        for key, choices in _SUPPORTED.items():
            if (value := self._get(key, choices[0])) not in choices:
                supported = ", ".join(map(str, choices))
                raise StartupError(f"{self.file}: {key} is {value}, but must be one of {supported}")
        replacements: dict[Any, Any] = self._get("replace_characters", {})
        for old, new in replacements.items():
            if not (isinstance(old, str) and len(old) == 1 and isinstance(new, str)):
                raise StartupError(f"{self.file}: replace_characters must map characters to text")
        semicolons = {";": ","} if self._get("remove_semicolons", False) else {}
        text_format = TextFormat(
            semicolons | replacements,
            pads_short_text=self._get("pad_with_spaces_for_short_inputs", False),
            capitalizes=self._get("capitalize_first_letter", True),
            adds_full_stop=self._get("append_terminal_punctuation", True),
        )
        tail_frames = self._get("model_recommended_frames_after_eos", -1)
        stem, repository = PurePosixPath(self.file.name).stem, self.file.repository.name
        return Variant(
            name=repository if repository in VARIANTS or stem == "config" else stem,
            language=self._language(),
            text_format=text_format,
            is_small=self._get("mimi.decoder_transformer.context", 250) == 50,
            is_pointwise=self._get("flow_lm.flow.type", "lsd") == "pointwise",
            end_threshold=self._get("default_eos_threshold", -4.0),
            temperature=self._get("default_temperature", 0.3),
            tail_frames=None if tail_frames < 0 else max(tail_frames, 1),
        )

    def weights(self) -> File:
        return self.given_weights or self._find(self._get("weights_path", ""), WEIGHTS)

    def tokenizer(self, forms: tuple[str, ...]) -> File:
        written = self._get("flow_lm.lookup_table.tokenizer_path", "")
        is_usable = written.partition("@")[0].rpartition(".")[2] in forms
        return self._find(written if is_usable else "", *(f"tokenizer.{form}" for form in forms))

    def _language(self) -> str:
        """The format has no field for it, so it is mostly told by names."""
        try:
            given = Language.parse(tag := self._get("language", ""))
        except InvalidInput as error:
            raise StartupError(f"{self.file}: {error}") from None
        tokenizer = self._get("flow_lm.lookup_table.tokenizer_path", "")
        names = (self.file.name, self.file.repository.name, tokenizer)
        return tag if given.code else next(filter(None, map(language_named_in, names)), "")

    def _find(self, written: str, *usual: str) -> File:
        """The file that a path means. A copy beside the YAML wins, so a download works offline."""
        repository, on_hub = self.file.repository, HUB_FILE.fullmatch(written)
        if on_hub and not isinstance(repository, Folder):
            is_own = on_hub["repository"] == repository.name and "@" not in written
            return repository.file(on_hub["name"] if is_own else written)
        path = PurePosixPath(on_hub["name"] if on_hub else written)
        names = [str(path)] * (isinstance(repository, Folder) or not path.is_absolute())
        nearby = [
            self.file.sibling(name) for name in (*names, path.name, *usual) if name.strip(".")
        ]
        if found := next(filter(File.exists, nearby), None):
            return found
        return (
            repository.given(written) if written and isinstance(repository, Folder) else nearby[0]
        )

    def _get(self, key: str, default: _Value) -> _Value:
        """A value by its dotted path. It must have the type of its default."""
        value: Any = self.values
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if value is None:
            return default
        is_number = type(value) in (int, float) and type(default) in (int, float)
        if not (type(value) is type(default) or (is_number and abs(value) < 1e9)):
            raise StartupError(f"{self.file}: {key} cannot be {str(value)[:40]!r}")
        converted: _Value = type(default)(value)  # type: ignore[call-arg]
        return converted


def find_yaml(model: str, overrides: Overrides) -> ModelYaml | None:
    """The YAML file that is named, or else any beside the weights. Kyutai's models need none."""
    path = Path(model).expanduser().absolute()
    on_hub = None if path.exists() else ON_HUB.fullmatch(model)
    if is_yaml(model):
        if on_hub:
            return ModelYaml.read(Repository.open(on_hub[1], overrides.revision).file(on_hub[2]))
        if model.startswith("hf://") and overrides.revision:
            model = f"{model.partition('@')[0]}@{overrides.revision}"
        return ModelYaml.read(Folder(path.parent).given(model if "://" in model else str(path)))
    repository = Repository.open(
        on_hub[1] if on_hub else str(path.parent) if path.is_file() else model, overrides.revision
    )
    described: ModelYaml | None
    if overrides.config_file:
        described = ModelYaml.read(repository.given(overrides.config_file))
    elif repository.name in (GATED, UNGATED) or (on_hub and on_hub[2]):
        return None
    else:
        described = _only_yaml(repository, path.name if path.is_file() else WEIGHTS)
    if described and path.is_file():
        return replace(described, given_weights=repository.file(path.name))
    return described


def _only_yaml(repository: Repository, weights: str) -> ModelYaml | None:
    """The repository's YAML file. Of several, the one that describes these weights."""
    files = [repository.file(name) for name in repository.names() if "/" not in name]
    if not isinstance(repository, Folder) and not any(is_yaml(file.name) for file in files):
        # A mirror may list no files, so the usual names are tried: pocket-tts-czech has czech.yaml.
        usual = ("config", re.split("tts[-_]?", repository.name, flags=re.IGNORECASE)[-1])
        files = [file for stem in usual if (file := repository.file(f"{stem}.yaml")).exists()]
    found = [ModelYaml.read(f) for f in files if is_yaml(f.name) and is_model_yaml(f.fetch())]
    fitting = found if len(found) < 2 else [one for one in found if one.weights().name == weights]
    if found and len(fitting) != 1:
        names = ", ".join(one.file.name for one in found)
        raise StartupError(f"{repository.name} has several models; give --config-file: {names}")
    return next(iter(fitting), None)
