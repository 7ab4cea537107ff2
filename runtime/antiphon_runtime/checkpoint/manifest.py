"""What a checkpoint's `config.json` tells both services: its files, and how it uses the codec."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from antiphon.v1.common_pb2 import CodecIdentity
from antiphon_runtime.checkpoint.fields import Fields
from antiphon_runtime.checkpoint.repository import Repository, read_json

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
FILE_KEYS = ("moshi_name", "tokenizer_name", "mimi_name", "mimi_config_name")


@dataclass(frozen=True)
class Manifest:
    repository: Repository
    config: dict[str, Any]
    config_source: str  # where the configuration came from, for messages
    lm_file: str
    tokenizer_file: str
    mimi_file: str
    mimi_config_file: str  # empty for the published Mimi
    codebooks: int  # that the LM hears or speaks

    @classmethod
    def open(cls, model: str) -> Self:
        repository = Repository.open(model)
        if path := repository.find("config.json"):
            config, source = read_json(path), f"config.json of {repository.name}"
        else:
            config, source = MOSHI_7B, "Moshi 7B, which is assumed as there is no config.json"
        fields = Fields(config, source)
        streams, spoken = fields.integer("n_q"), fields.integer("dep_q", least=0)
        return cls(
            repository,
            config,
            source,
            lm_file=fields.text("moshi_name", "model.safetensors"),
            tokenizer_file=fields.text("tokenizer_name", "tokenizer_spm_32k_3.model"),
            mimi_file=fields.text("mimi_name", "tokenizer-e351c8d8-checkpoint125.safetensors"),
            mimi_config_file=fields.text("mimi_config_name", ""),
            codebooks=max(spoken, streams - spoken),
        )

    def codec_identity(self, codebook_size: int) -> CodecIdentity:
        return CodecIdentity(
            file_name=Path(self.mimi_file).name,
            sha256=self.repository.sha256(self.mimi_file),
            codebook_size=codebook_size,
        )
