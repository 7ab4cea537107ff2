"""What a checkpoint tells both services: its configuration, its files and its codec."""

from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from antiphon.errors import StartupError
from antiphon_runtime.checkpoint.fields import Fields
from antiphon_runtime.checkpoint.headers import peek_keys
from antiphon_runtime.checkpoint.repository import File, Repository, read_json
from antiphon_runtime.checkpoint.rust_config import read_rust_config
from antiphon_runtime.settings import Overrides

# The first Moshi repositories have no config.json; this is what they hold.
MOSHI_7B: dict[str, Any] = {
    "dim": 4096,
    "num_heads": 32,
    "num_layers": 32,
    "hidden_scale": 4.125,
    "context": 3000,
    "max_period": 10_000,
    "text_card": 32_000,
    "card": 2048,
    "n_q": 16,
    "dep_q": 8,
    "delays": [0, *[0, 1, 1, 1, 1, 1, 1, 1] * 2],
    "depformer_dim": 1024,
    "depformer_num_heads": 16,
    "depformer_num_layers": 6,
}
# Settings that every published config.json states, as Kyutai's code has other defaults for them.
ARCHITECTURE: dict[str, Any] = {
    "causal": True,
    "gating": "silu",
    "norm": "rms_norm_f32",
    "positional_embedding": "rope",
    "depformer_pos_emb": "none",
    "depformer_multi_linear": True,
    "depformer_weights_per_step": True,
}
FILE_KEYS = ("moshi_name", "tokenizer_name", "mimi_name", "mimi_config_name", "lora_name")
MERGED_FINE_TUNE = "consolidated.safetensors"  # as moshi-finetune names it

# The second is what J-Moshi's fine-tuning code writes, and the third is the Rust server's.
_CONFIG_NAMES = ("config.json", "moshi_lm_kwargs.json", "config.toml")
# If neither a flag nor the configuration names a file, these names are tried, then the patterns.
_LM_NAMES = (
    *("model.safetensors", "model.q8.safetensors", "model.q4.safetensors", "model.q8.gguf"),
    *("model.safetensors.index.json", MERGED_FINE_TUNE),
)
_LM_PATTERNS = ("*.index.json", "*.safetensors", "*.gguf", "*.pt", "*.pth")
_MIMI_NAMES = ("tokenizer-e351c8d8-checkpoint125.safetensors",)
_MIMI_PATTERNS = ("mimi*.safetensors", "tokenizer-*.safetensors", "mimi*.pt")
_NOT_THE_LM = (*_MIMI_PATTERNS, "lora*")


class Manifest:
    """A checkpoint's configuration, and the files that it names.

    Each file is looked for on first use, so a service runs without the other service's files.
    """

    def __init__(self, repository: Repository, overrides: Overrides) -> None:
        self.repository = repository
        self._overrides = overrides
        self.config, self.config_source = self._read_config()

    @classmethod
    def open(cls, model: str, overrides: Overrides | None = None) -> Self:
        """`model` is a folder, a hub id, a built-in name, or an LM's file in its folder."""
        overrides = overrides or Overrides()
        if (path := Path(model).expanduser()).is_file():
            model = str(path.absolute().parent)
            overrides = replace(overrides, lm_file=overrides.lm_file or str(path))
        return cls(Repository.open(model, overrides.revision), overrides)

    @property
    def kind(self) -> str:
        return str(self.config.get("model_type", "moshi"))

    @property
    def is_codec_only(self) -> bool:
        """Whether this is Mimi by itself, as the `transformers` library saves it."""
        return self.kind == "mimi"

    @cached_property
    def lm_file(self) -> File:
        named = self._named(self._overrides.lm_file, "moshi_name")
        return named or self._search(_LM_NAMES, _LM_PATTERNS, "--lm-file", self._may_be_the_lm)

    @cached_property
    def tokenizer_file(self) -> File:
        named = self._named(self._overrides.tokenizer_file, "tokenizer_name")
        names = ("tokenizer_spm_32k_3.model", "tokenizer.model")
        return named or self._search(names, ("*.model",), "--tokenizer-file")

    @cached_property
    def mimi_file(self) -> File:
        if named := self._named(self._overrides.mimi_file, "mimi_name"):
            return named
        if self.is_codec_only:
            return self._search(_LM_NAMES[:1], _LM_PATTERNS, "--mimi-file")
        return self._search(_MIMI_NAMES, _MIMI_PATTERNS, "--mimi-file")

    @cached_property
    def mimi_config(self) -> tuple[dict[str, Any] | None, str]:
        """Mimi's configuration (None for the published Mimi's), and where it came from."""
        if file := self._named(self._overrides.mimi_config_file, "mimi_config_name"):
            return read_json(file.fetch()), str(file)
        if self.is_codec_only:
            return self.config, self.config_source
        return None, "the published Mimi, as no mimi_config_name is given"

    @cached_property
    def lora_file(self) -> File | None:
        named = self._named(self._overrides.lora_file, "lora_name")
        if named or not self.config.get("lora"):
            return named
        if Path(self.lm_file.name).name == MERGED_FINE_TUNE:
            return None
        if (beside := self.repository.file("lora.safetensors")).exists():
            return beside
        raise StartupError(
            f"{self.config_source}: lora is set, but there is no LoRA file; give --lora-file, or "
            "set lora to false if the weights already include it"
        )

    def _read_config(self) -> tuple[dict[str, Any], str]:
        given = self._overrides.config_file
        usual = filter(File.exists, map(self.repository.file, _CONFIG_NAMES))
        if not (file := self.repository.given(given) if given else next(usual, None)):
            return MOSHI_7B, "Moshi 7B, which is assumed as there is no config.json"
        read = read_rust_config if file.name.endswith(".toml") else read_json
        return read(file.fetch()), str(file)

    def _named(self, override: str | None, key: str) -> File | None:
        if override:
            return self.repository.given(override)
        name = Fields(self.config, self.config_source).text(key, "")
        return self.repository.file(name) if name else None

    def _may_be_the_lm(self, name: str) -> bool:
        if any(fnmatch(name, pattern) for pattern in _NOT_THE_LM):
            return False
        keys = peek_keys(self.repository.local(name))
        return keys is None or "text_emb.weight" in keys

    def _search(
        self,
        names: tuple[str, ...],
        patterns: tuple[str, ...],
        flag: str,
        fits: Callable[[str], bool] = lambda _: True,
    ) -> File:
        if known := next(filter(self.repository.has, names), None):
            return self.repository.file(known)
        listed = [name for name in self.repository.names() if "/" not in name]
        for pattern in patterns:
            if len(found := [name for name in listed if fnmatch(name, pattern) and fits(name)]) > 1:
                raise StartupError(
                    f"{self.repository.name} holds {' and '.join(found)}; choose one with {flag}"
                )
            if found:
                return self.repository.file(found[0])
        return self.repository.file(names[0])  # fetching it will say that it is missing
