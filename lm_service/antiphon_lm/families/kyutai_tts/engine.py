"""Kyutai TTS as the batcher's engine: it adds each slot's voices, options and timeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import numpy as np
import torch

from antiphon.frames import Codes
from antiphon_lm.backbone.prefill import Prefiller
from antiphon_lm.backbone.sampling import Sampling, to_uniforms
from antiphon_lm.families.kyutai_tts.budget import KyutaiBudget
from antiphon_lm.families.kyutai_tts.config import SPEAKER_SLOTS
from antiphon_lm.families.kyutai_tts.model import KyutaiModel
from antiphon_lm.families.kyutai_tts.timeline import SpeechFrame, Timeline
from antiphon_lm.families.kyutai_tts.voice_blocks import SpeakerSlot, VoiceBlocks
from antiphon_runtime.scheduling import prefill
from antiphon_runtime.scheduling.engine import Engine, Preparation
from antiphon_runtime.scheduling.rows import Rows
from antiphon_runtime.scheduling.stepper import Array, PlainStepper, StepperFactory, make_stepper


@dataclass(frozen=True)
class SlotOptions:
    sampling: Sampling
    padding_bonus: float = 0
    guidance: float = 1  # if an unconditional row does the guiding
    condition: int = 0  # if guidance is distilled into the model, the row of its value
    blocks: dict[int, SpeakerSlot] = field(default_factory=dict)  # as `VoiceBlocks` gives them


@dataclass(frozen=True)
class NeedsText:
    """The answer of a slot that cannot step until its script is past this revision."""

    revision: int


class KyutaiEngine(Engine[SlotOptions, None, SpeechFrame | NeedsText | None]):
    """Steps Kyutai TTS for the batcher.

    An input frame is None. It only asks for the next step of the timeline that `begin` gave.
    """

    bulk_frames = 1

    def __init__(
        self,
        model: KyutaiModel,
        slots: int,
        stepper: StepperFactory = make_stepper,
        cache_bytes: int = 0,
    ) -> None:
        config, device = model.config, model.placement.device
        budget = KyutaiBudget(config, model.placement, cache_bytes)
        self.slots, self.window_frames = slots, config.context
        self.voice_blocks = VoiceBlocks(budget.total_blocks(slots), budget.cached_blocks)
        self._model = model
        self._state = model.new_state(slots, budget.total_blocks(slots))
        self._prefiller = Prefiller(self._state.attention, device, cache_bytes)
        self._written: dict[int, SpeakerSlot] = {}  # what each block holds
        self._timelines: dict[int, Timeline] = {}
        # By slot, and in the order of the model's arguments.
        self._conditioning: tuple[Array, ...] = (
            np.zeros(slots, np.int64),  # condition
            np.zeros((slots, SPEAKER_SLOTS), np.int64),  # blocks
            np.ones(slots, np.int64),  # their length
        )
        self._sampling: tuple[Array, ...] = (
            np.ones((slots, 2), np.float32),  # temperatures
            np.zeros((slots, 2), np.int64),  # top-ks
            np.zeros(slots, np.float32),  # padding bonus
            np.ones(slots, np.float32),  # guidance
        )
        # A step draws the codebooks that its rows need. On a GPU each count has graphs of its own,
        # so there are few to choose from.
        most = config.codebooks
        counts = sorted({0, most // 2, most}) if device.type == "cuda" else range(most + 1)
        if model.offload:
            stepper = PlainStepper  # a CUDA graph cannot hold work for the CPU
        self._steppers = {
            count: stepper(partial(model.step, self._state, count), slots, device)
            for count in counts
        }
        self._warm_up()

    def reset(self, slot: int, options: SlotOptions) -> Preparation | None:
        for cache, row in product(self._state.attention, self._cache_rows(slot)):
            cache.reset(row)
        self._timelines.pop(slot, None)
        sampling, blocks = options.sampling, options.blocks
        values = (
            options.condition,
            list(blocks) or 0,
            max((speaker.frames for speaker in blocks.values()), default=1),
            (sampling.text_temperature, sampling.temperature),
            (sampling.text_top_k, sampling.top_k),
            options.padding_bonus,
            options.guidance,
        )
        for array, value in zip((*self._conditioning, *self._sampling), values, strict=True):
            array[slot] = value
        return partial(self._write_a_block, blocks) if self._unwritten(blocks) else None

    def begin(self, slot: int, timeline: Timeline, known: Codes) -> Preparation:
        """The `Preparation` that prefills the known inputs [steps, rows, streams]."""
        fits = len(known) <= self._model.config.attention.capacity
        key = known.tobytes() if fits and not timeline.aligner.steps else None  # a voice alone
        run = partial(self._prefill, slot, known, slot)
        prefill_chunk = self._prefiller.prepare(self._cache_rows(slot), len(known), run, key)

        def run_chunk(alone: bool) -> bool:
            self._timelines[slot] = timeline
            return prefill_chunk(alone)

        return run_chunk

    def step(
        self, slots: Sequence[int], frames: Sequence[Sequence[None]]
    ) -> list[list[SpeechFrame | NeedsText | None]]:
        """Each slot's next frame. It is None before the first, and after the last."""
        answers: dict[int, SpeechFrame | NeedsText | None] = {}
        active: dict[int, Timeline] = {}
        for slot in slots:
            revision = (timeline := self._timelines[slot]).aligner.script.revision
            if not timeline.can_step:
                answers[slot] = NeedsText(revision)
            elif not timeline.is_over:
                active[slot] = timeline
        for slot, drawn in zip(active, self._draw(active) if active else (), strict=True):
            answers[slot] = active[slot].step(drawn)
        return [[answers.get(slot)] for slot in slots]

    def rehearse(self, slots: Sequence[int], is_full: bool) -> Callable[[], object]:
        config = self._model.config
        for slot in slots:
            self.reset(slot, SlotOptions(config.sampling))
            for cache, row in product(self._state.attention, self._cache_rows(slot)):
                cache.fill(row, is_full)
        inputs = [array.repeat(len(slots), axis=0) for array in self._example(slots[0])]
        return partial(self._steppers[config.codebooks], slots, *inputs)

    def _draw(self, active: dict[int, Timeline]) -> Codes:
        slots, timelines = list(active), active.values()
        needed = max(timeline.codebooks_to_draw for timeline in timelines)
        (drawn,) = self._steppers[min(count for count in self._steppers if count >= needed)](
            slots,
            np.array([timeline.inputs() for timeline in timelines]),
            *(array[slots] for array in self._conditioning),
            np.array([timeline.texts() for timeline in timelines]),
            *(array[slots] for array in self._sampling),
            to_uniforms([timeline.random_bits() for timeline in timelines]),
        )
        return drawn

    def _example(self, slot: int) -> list[Array]:
        """One valid row of a step's inputs."""
        config = self._model.config
        return [
            np.zeros((1, config.rows_per_caller, 2 + config.codebooks), np.int64),
            *(array[[slot]] for array in self._conditioning),
            np.zeros((1, 2, 2), np.int64),
            *(array[[slot]] for array in self._sampling),
            np.zeros((1, 1 + config.codebooks), np.float32),
        ]

    def _warm_up(self) -> None:
        model, spare, example = self._model, self._state.spare_slot, self._example(0)
        device = model.placement.device
        if model.config.voice_dim and device.type == "cuda":
            model.write_voice(self._state, 0, None, 0)
        blank = example[0].repeat(model.config.attention.capacity, axis=0)
        self._prefiller.warm_up(spare, partial(self._prefill, spare, blank, 0))
        for count in reversed(self._steppers):  # the largest graphs first
            if device.type == "cuda" or count == model.config.codebooks:
                self._steppers[count].warm_up(*example, max_rows=self.slots)

    def _unwritten(self, blocks: dict[int, SpeakerSlot]) -> list[int]:
        return [block for block, speaker in blocks.items() if self._written.get(block) != speaker]

    def _write_a_block(self, blocks: dict[int, SpeakerSlot], alone: bool) -> bool:
        for block in self._unwritten(blocks)[:1]:
            speaker = blocks[block]
            self._written.pop(block, None)
            latents = speaker.voice.latents if speaker.voice else None
            self._model.write_voice(self._state, block, latents, speaker.index * speaker.frames)
            prefill.finish(self._model.placement.device)
            self._written[block] = speaker
        return not self._unwritten(blocks)

    def _prefill(self, slot: int, tokens: Codes, conditioned_as: int, part: slice) -> None:
        conditioning = (array[[conditioned_as]] for array in self._conditioning)
        arrays = (np.array([slot]), tokens[part].transpose(1, 0, 2)[None], *conditioning)
        slots, *inputs = (torch.from_numpy(a).to(self._model.placement.device) for a in arrays)
        self._model.advance(self._state, Rows(slots), *inputs)

    def _cache_rows(self, slot: int) -> list[int]:
        return [slot, self._state.unconditional_slot(slot)][: self._model.config.rows_per_caller]
