"""One step of Kyutai TTS: the text and the codes so far in, and the next draws out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import torch
from torch import Tensor
from torch.nn import functional as F

from antiphon_lm.backbone import temporal
from antiphon_lm.backbone.config import CONDITIONERS
from antiphon_lm.backbone.depth import DepthTransformer
from antiphon_lm.backbone.layout import embedding_names
from antiphon_lm.backbone.sampling import Samplers
from antiphon_lm.backbone.temporal import EmbeddingSum, Offload, TemporalTransformer, load_condition
from antiphon_lm.families.kyutai_tts.config import LONGEST_EMBEDDING, SPEAKER_SLOTS, KyutaiConfig
from antiphon_lm.families.kyutai_tts.script import NEXT_WORD, PADDING
from antiphon_runtime.checkpoint.weights import Weights
from antiphon_runtime.kernels.ring import Ring
from antiphon_runtime.layers.cross_attention import CrossAttention
from antiphon_runtime.scheduling.rows import Rows
from antiphon_runtime.scheduling.stepper import pool_size

_MAX_PERIOD = 10_000  # of the sinusoid that is added to the voices


@dataclass(frozen=True)
class State:
    """Every slot's KV cache, and the blocks of the voices' keys and values that slots share."""

    attention: temporal.State
    voices: list[Ring]  # for each layer
    spare_slot: int

    def unconditional_slot(self, slot: int) -> int:
        """Where a guided caller's unconditional row is kept."""
        return slot + pool_size(self.spare_slot)


class KyutaiModel:
    def __init__(
        self, config: KyutaiConfig, weights: Weights, offload: Offload | None = None
    ) -> None:
        assert config.depth
        self.config, self.placement, self.offload = config, weights.placement, offload
        text_sizes, (_, *audio) = [config.text_vocabulary] * 2, embedding_names(config)
        tables = chain(_text_tables(weights.under("text_emb")), (weights[name] for name in audio))
        sizes = text_sizes + [config.codebook_size] * len(audio)
        embed = EmbeddingSum(tables, sizes, config.temporal.dim, self.placement)
        depth_tables = _text_tables(weights.under("depformer_text_emb"))
        embed_text = EmbeddingSum(depth_tables, text_sizes, config.depth.dim, self.placement)
        self._text_head = weights.head("text_linear.weight")
        self._depth = DepthTransformer(config, weights, embed_text)
        self._temporal = TemporalTransformer(config, weights, offload, embed)
        # What is added to every input: [values of the distilled guidance, dim].
        self._conditions = torch.zeros(1, config.temporal.dim, device=self.placement.device)
        for condition in config.conditions:
            values = load_condition(condition, weights)
            self._conditions = self._conditions + (values if condition.name == "cfg" else values[0])
        self._cross = list[CrossAttention]()
        if config.voice_dim:
            for index, placement in enumerate(self._temporal.placements):
                layer = weights.placed(placement).under(f"transformer.layers.{index}")
                self._cross.append(CrossAttention(layer, config.voice_shape, SPEAKER_SLOTS))
            voices = weights.under(f"{CONDITIONERS}.speaker_wavs")  # these stay on the host
            self._voice_projection = voices["output_proj.weight"].float()
            self._no_voice = voices["learnt_padding"].float()[0]
        self.samplers = Samplers(self.placement, config.text_classes, config.codebook_size)

    def new_state(self, slots: int, blocks: int) -> State:
        rings = [Ring(self.config.voice_shape, blocks, cross.placement) for cross in self._cross]
        rows = pool_size(slots) + slots * (self.config.rows_per_caller - 1)
        return State(self._temporal.new_state(rows), rings, spare_slot=slots)

    @torch.inference_mode()
    def write_voice(
        self, state: State, block: int, latents: Tensor | None, first_position: int
    ) -> None:
        """Fills a block with a voice's latents [frames, voice dim], or with an empty slot's."""
        dim = self.config.temporal.dim
        sequence = self.config.position_scale * _sinusoid(first_position, LONGEST_EMBEDDING, dim)
        if latents is None:
            sequence += self._no_voice
        else:
            sequence[: len(latents)] += latents @ self._voice_projection.T
        for cross, ring in zip(self._cross, state.voices, strict=True):
            cross.write(ring, block, sequence)

    def advance(
        self,
        state: State,
        rows: Rows,
        tokens: Tensor,  # [rows, rows per caller, steps, streams]: two of text, then the codebooks
        conditions: Tensor,  # [rows]: the row of the distilled guidance
        blocks: Tensor,  # [rows, speaker slots]
        lengths: Tensor,  # [rows]: the frames in each block
    ) -> Tensor:
        """Runs the temporal transformer. In its output, any unconditional rows come last."""
        x = self._temporal.embed(tokens.transpose(0, 1).contiguous())
        x = x.add_(F.embedding(conditions, self._conditions)[:, None]).flatten(0, 1)
        if self.config.rows_per_caller == 2:
            is_spare = rows.slots == state.spare_slot
            seconds = torch.where(is_spare, rows.slots, rows.slots + state.unconditional_slot(0))
            rows = Rows(torch.cat([rows.slots, seconds]), rows.fixed, rows.padding_slot)
        branches = [
            partial(cross, ring, blocks, lengths)
            for cross, ring in zip(self._cross, state.voices, strict=True)
        ]
        return self._temporal.advance(state.attention, rows, x, branches)

    def step(
        self,
        state: State,
        codebooks: int,  # to draw, in every row
        rows: Rows,
        tokens: Tensor,  # [rows, rows per caller, streams]
        conditions: Tensor,
        blocks: Tensor,
        lengths: Tensor,
        texts: Tensor,  # [rows, 2, 2]: this step's text pair if it pads, and if it asks for a word
        temperatures: Tensor,  # [rows, 2]: text, audio
        top_ks: Tensor,  # [rows, 2]: text, audio
        padding_bonus: Tensor,  # [rows]
        guidance: Tensor,  # [rows]
        uniforms: Tensor,  # [rows, 1 + all the codebooks]
    ) -> tuple[Tensor]:
        """Returns the draws [rows, 1 + codebooks], text first.

        The depth transformer needs this step's text, which depends on whether the text draw asks
        for a word. `texts` has both outcomes, so that the step need not ask the host.
        """
        count, copies = len(tokens), self.config.rows_per_caller
        x = self.advance(state, rows, tokens[:, :, None], conditions, blocks, lengths)
        context = self._temporal.norm(x[:, 0].to(tokens.device))
        unforced = torch.full_like(conditions, -1)[:, None].expand_as(uniforms)
        sample = self.samplers.for_step(rows, temperatures, top_ks, uniforms, unforced)

        def for_each_row(values: Tensor) -> Tensor:
            return values if copies == 1 else torch.cat([values] * copies)

        def draw(logits: Tensor, stream: int) -> Tensor:
            if copies == 2:
                logits = torch.lerp(logits[count:], logits[:count], guidance[:, None])
            return for_each_row(sample(logits, stream))

        logits = self._text_head(context[:count])
        logits[:, PADDING] += padding_bonus
        drawn = [sample(logits, 0)]
        if codebooks:
            text = torch.where(drawn[0][:, None] == NEXT_WORD, texts[:, 1], texts[:, 0])
            codes = self._depth(context, for_each_row(text), draw, codebooks)
            drawn += [code[:count] for code in codes]
        return (torch.stack(drawn, dim=1),)


def _text_tables(weights: Weights) -> Iterator[Tensor]:
    """The tables of the two text streams, which are two projections of one stored table."""
    table = weights["weight"].float()
    return (table @ weights[f"{name}.weight"].float().T for name in ("out1", "out2"))


def _sinusoid(first: int, count: int, dim: int) -> Tensor:
    """The embeddings [count, dim] of consecutive positions: cosines, then sines."""
    periods = _MAX_PERIOD ** torch.linspace(0, 1, dim // 2)
    angles = torch.arange(first, first + count)[:, None] / periods
    return torch.cat([angles.cos(), angles.sin()], dim=1)
