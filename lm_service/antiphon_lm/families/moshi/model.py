"""One step of an LM: every stream's tokens in, the next text token and audio codes out."""

import torch
from torch import Tensor

from antiphon_lm.backbone.depth import DepthTransformer
from antiphon_lm.backbone.layout import embedding_names, pause_head_names
from antiphon_lm.backbone.sampling import Samplers
from antiphon_lm.backbone.temporal import (
    EmbeddingSum,
    Offload,
    State,
    TemporalTransformer,
    load_condition,
)
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_lm.families.moshi.logits import Guidance, TextControls
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.scheduling.rows import Rows


class Embeddings:
    """The temporal transformer's input: every stream's embedding, and any condition."""

    def __init__(self, config: LmConfig, weights: Weights) -> None:
        tables = (weights[name] for name in embedding_names(config))
        sizes = [config.text_vocabulary] + [config.codebook_size] * (len(config.delays) - 1)
        self._sum = EmbeddingSum(tables, sizes, config.temporal.dim, weights.placement)
        if config.kind.end_token is not None:  # drawn too early, it must read as padding
            text = self._sum.tables[0]
            text[config.kind.end_token] = text[config.special_tokens.padding]
        self._conditions = None  # [1 or 2, dim]: the usual one, and any negative one
        for condition in config.conditions:
            self._conditions = load_condition(condition, weights)[list(config.condition_rows)]

    def __call__(self, tokens: Tensor, is_negative: Tensor | int = 0) -> Tensor:
        """Maps tokens [..., streams] to [..., dim]. `is_negative` [...] picks the condition."""
        x = self._sum(tokens)
        return x if self._conditions is None else x.add_(self._conditions[is_negative])


class LanguageModel:
    def __init__(self, config: LmConfig, weights: Weights, offload: Offload | None = None) -> None:
        self.offload = offload
        self.config = config
        self.placement = weights.placement
        # The largest tensors first, while there is the most room for their temporary copies.
        self.text_head = weights.head("text_linear.weight")
        self._depth = config.depth and DepthTransformer(config, weights)
        self.temporal = TemporalTransformer(config, weights, offload, Embeddings(config, weights))
        vocabularies = [config.text_vocabulary, *([config.codebook_size] if config.depth else [])]
        self.samplers = Samplers(self.placement, *vocabularies)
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
        sample = self.samplers.for_step(rows, temperatures, top_ks, uniforms, forced)
        text_fields = len(TextControls._fields)
        text = TextControls(*controls[:text_fields]) if controls else None
        guidance = Guidance(*controls[text_fields:]) if controls[text_fields:] else None

        def draw(logits: Tensor, stream: int) -> Tensor:
            if guidance:
                logits = guidance.apply(logits)
            return sample(text.apply(logits) if text and stream == 0 else logits, stream)

        is_negative = [guidance.is_negative] if guidance else []
        context = self.temporal(state, rows, tokens[:, None], *is_negative)[:, 0]
        drawn = [draw(self.text_head(context), 0)]
        if self._depth:
            drawn += self._depth(context, drawn[0], draw)
        return torch.stack(drawn, dim=1), self._pauses(context)

    def speculate(
        self,
        state: State,
        rows: Rows,
        tokens: Tensor,  # [rows, steps, streams]; the text after the first step's is a guess
        temperatures: Tensor,  # [rows, 2]
        top_ks: Tensor,  # [rows, 2]
        uniforms: Tensor,  # [rows, steps]
        forced: Tensor,  # [rows, steps, 1]
    ) -> tuple[Tensor, ...]:
        """Runs several steps of a model that draws only text, and undoes those after a wrong guess.

        Returns the tokens [rows, steps, 1], pauses [rows, steps, heads], and steps kept [rows].
        """
        count, steps, _ = tokens.shape
        context = self.temporal(state, rows, tokens).flatten(0, 1)
        temperatures, top_ks = (x.repeat_interleave(steps, dim=0) for x in (temperatures, top_ks))
        sample = self.samplers.for_step(
            rows, temperatures, top_ks, uniforms.view(-1, 1), forced.view(-1, 1)
        )
        drawn = sample(self.text_head(context), 0).view(count, steps)
        kept = 1 + (drawn[:, :-1] == tokens[:, 1:, 0]).cumprod(1).sum(1)
        for slot, wrong in zip(rows.slots.tolist(), (steps - kept).tolist(), strict=True):
            for cache in state:
                cache.rewind(slot, wrong)
        return drawn[:, :, None], torch.unflatten(self._pauses(context), 0, (count, steps)), kept

    def _pauses(self, context: Tensor) -> Tensor:
        if self._pause_heads is None:
            return context[:, :0]
        logits = (context @ self._pause_heads.T).view(len(context), self.config.pause_heads, -1)
        return logits.softmax(2)[:, :, 0]
