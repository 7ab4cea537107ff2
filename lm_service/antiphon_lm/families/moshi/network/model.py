"""One step of an LM: every stream's tokens in, the next text token and audio codes out."""

from collections.abc import Callable

import torch
from torch import Tensor

from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_lm.families.moshi.checkpoint.layout import pause_head_names
from antiphon_lm.families.moshi.network.depth import DepthTransformer
from antiphon_lm.families.moshi.network.logits import Guidance, TextControls
from antiphon_lm.families.moshi.network.sampling import best_sampler
from antiphon_lm.families.moshi.network.temporal import Offload, State, TemporalTransformer
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.scheduling.rows import Rows


class LanguageModel:
    def __init__(self, config: LmConfig, weights: Weights, offload: Offload | None = None) -> None:
        self.offload = offload
        self.config = config
        self.placement = weights.placement
        # The largest tensors first, while there is the most room for their temporary copies.
        self.text_head = weights.head("text_linear.weight")
        self._depth = config.depth and DepthTransformer(config, config.depth, weights)
        self.temporal = TemporalTransformer(config, weights, offload)
        vocabularies = [config.text_vocabulary, *([config.codebook_size] if config.depth else [])]
        self._samplers = [(best_sampler(self.placement, size), size) for size in vocabularies]
        heads = [weights.exact(name) for name in pause_head_names(config)]
        self._pause_heads = torch.cat(heads) if heads else None  # too small to be worth rounding

    def new_state(self, slots: int) -> State:
        return self.temporal.new_state(slots)

    def step(
        self,
        state: State,
        rows: Rows,
        tokens: Tensor,  # [rows, streams], delays applied
        temperatures: Tensor,  # [rows, 2]: text, audio
        top_ks: Tensor,  # [rows, 2]: text, audio
        uniforms: Tensor,  # [rows, 1 + spoken codebooks]
        forced: Tensor,  # [rows, 1 + spoken codebooks]: tokens in place of the draws, or -1
        *controls: Tensor,  # if any, the fields of `TextControls`, and then any of `Guidance`
    ) -> tuple[Tensor, ...]:
        """Returns the tokens [rows, 1 + spoken codebooks], text first, and pauses [rows, heads]."""
        samplers = [
            sampler(rows, temperatures[:, index], top_ks[:, index], vocabulary)
            for index, (sampler, vocabulary) in enumerate(self._samplers)
        ]

        text_fields = len(TextControls._fields)
        text = TextControls(*controls[:text_fields]) if controls else None
        guidance = Guidance(*controls[text_fields:]) if controls[text_fields:] else None

        def draw(logits: Tensor, stream: int) -> Tensor:
            if guidance:
                logits = guidance.apply(logits)
            if text and stream == 0:
                logits = text.apply(logits)
            return samplers[min(stream, 1)](logits, uniforms[:, stream], forced[:, stream])

        return self.predict(state, rows, tokens, draw, *[guidance.is_negative] if guidance else [])

    def predict(
        self,
        state: State,
        rows: Rows,
        tokens: Tensor,
        draw: Callable[[Tensor, int], Tensor],
        *is_negative: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """The step, with each stream's token chosen by `draw(logits, stream)`."""
        context = self.temporal(state, rows, tokens[:, None], *is_negative)[:, 0]
        drawn = [draw(self.text_head(context), 0)]
        if self._depth:
            drawn += self._depth(context, drawn[0], lambda logits, step: draw(logits, 1 + step))
        return torch.stack(drawn, dim=1), self._pauses(context)

    def _pauses(self, context: Tensor) -> Tensor:
        if self._pause_heads is None:
            return context[:, :0]
        logits = (context @ self._pause_heads.T).view(len(context), self.config.pause_heads, -1)
        return logits.softmax(2)[:, :, 0]
