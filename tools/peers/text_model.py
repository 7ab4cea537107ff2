"""A Llama-style text model as one of our LMs, which gives trained weights to measure rounding on.

It has the architecture of Moshi's temporal transformer, so it loads as a speech-to-text model
whose audio table is zero.
"""

import json
from collections.abc import Callable

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor

from antiphon_lm.backbone.layout import matrix_names
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_lm.families.moshi.model import LanguageModel
from antiphon_runtime.checkpoint.hub import HubClient
from antiphon_runtime.checkpoint.manifest import ARCHITECTURE
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.scheduling.rows import Rows

SMOL_LM = "HuggingFaceTB/SmolLM2-135M-Instruct"


class TextModel:
    """A model on the hub, with its tensors under our names."""

    def __init__(self, name: str = SMOL_LM) -> None:
        files = ["config.json", "model.safetensors", "tokenizer.json"]
        # File by file, with retries: a snapshot needs the hub's listing, which a mirror may lack.
        (self.folder,) = {path.parent for path in map(HubClient(name, None).download, files)}
        self._tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        llama = json.loads((self.folder / "config.json").read_text())
        dim, hidden = llama["hidden_size"], llama["intermediate_size"]
        values = {
            "model_type": "stt", "dim": dim, "num_heads": llama["num_attention_heads"],
            "num_layers": llama["num_hidden_layers"], "text_card": llama["vocab_size"],
            "max_period": llama["rope_theta"], "norm": "rms_norm", "context": 1024,
            "dim_feedforward": 3 * hidden // 2 + 1,  # of which our rule takes two thirds
            "card": 1, "n_q": 1, "dep_q": 0, "delays": [0, 0],
            "stt_config": {"audio_delay_seconds": 0},
        }  # fmt: skip
        self.config = LmConfig.parse(ARCHITECTURE | values, name)
        self._tensors = self._renamed(load_file(self.folder / "model.safetensors"))

    def tokens(self, text: str, most: int) -> Tensor:
        return torch.tensor(self._tokenizer.encode(text).ids[:most])

    def load(
        self, placement: Placement, change: Callable[[Tensor], Tensor] = lambda matrix: matrix
    ) -> LanguageModel:
        """Our model of it, with each matrix first put through `change`."""
        matrices = matrix_names(self.config)

        def read(name: str) -> Tensor:
            return change(self._tensors[name]) if name in matrices else self._tensors[name]

        return LanguageModel(self.config, Weights(read, placement))

    def _renamed(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        stack, embedding = self.config.temporal, stored["model.embed_tokens.weight"]
        head_dim = stack.dim // stack.heads

        def heads(matrix: Tensor, rotated: bool) -> Tensor:
            """One for each query head. Llama rotates a head's halves, and we its neighbours."""
            matrix = matrix.view(-1, 2, head_dim // 2, stack.dim)
            matrix = matrix.repeat_interleave(stack.heads // len(matrix), dim=0)
            return (matrix.transpose(1, 2) if rotated else matrix).flatten(0, 2)

        tensors = {
            "text_emb.weight": torch.cat([embedding, embedding[:1]]),  # and a start token
            "emb.0.weight": torch.zeros(2, stack.dim),
            "text_linear.weight": stored.get("lm_head.weight", embedding),
            "out_norm.alpha": stored["model.norm.weight"],
        }
        for index in range(stack.layers):
            prefix = f"model.layers.{index}."
            own = {
                name.split(".")[-2].removesuffix("_proj"): tensor
                for name, tensor in stored.items()
                if name.startswith(prefix)
            }
            layer = {
                "norm1.alpha": own["input_layernorm"],
                "norm2.alpha": own["post_attention_layernorm"],
                "self_attn.in_proj_weight": torch.cat([heads(own[n], n != "v") for n in "qkv"]),
                "self_attn.out_proj.weight": own["o"],
                "gating.linear_in.weight": torch.cat([own["gate"], own["up"]]),
                "gating.linear_out.weight": own["down"],
            }
            tensors |= {f"transformer.layers.{index}.{name}": t for name, t in layer.items()}
        return tensors


@torch.inference_mode()
def logits_of(model: LanguageModel, tokens: Tensor) -> Tensor:
    """The prediction [tokens, vocabulary] after each token."""
    streams = torch.stack([tokens, torch.zeros_like(tokens)], dim=1)
    context = model.temporal(model.new_state(1), Rows(torch.tensor([0])), streams[None])
    return model.text_head(context[0])
