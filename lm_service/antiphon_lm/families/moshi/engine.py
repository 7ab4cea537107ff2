"""The LM as the batcher's engine: it adds each slot's delays, options and random stream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from antiphon.frames import Codes
from antiphon_lm.backbone.prefill import Prefiller, Run
from antiphon_lm.backbone.sampling import Sampling, to_uniforms
from antiphon_lm.families.moshi.controls import Controls, SlotControls
from antiphon_lm.families.moshi.delays import NO_TOKEN, DelayLines
from antiphon_lm.families.moshi.model import LanguageModel
from antiphon_lm.families.moshi.speculation import MAX_ROWS, PaddingForecast
from antiphon_runtime.scheduling.engine import Engine, Preparation
from antiphon_runtime.scheduling.rows import Rows
from antiphon_runtime.scheduling.stepper import (
    Array,
    PlainStepper,
    StepperFactory,
    make_stepper,
    pool_size,
)


@dataclass(frozen=True, eq=False)
class Prompt:
    """The frames before a call, with every token given. The first is spent on the priming step."""

    own: Codes  # [frames, 1 + spoken codebooks]
    heard: Codes  # [frames, heard codebooks]
    embeddings: Tensor  # [steps, dim], in place of the tokens of the first steps
    embeddings_name: str


@dataclass(frozen=True)
class SlotOptions:
    """One call's sampling, seed and prompt."""

    sampling: Sampling
    seed: int | None  # None takes a fresh one
    prompt: Prompt | None = None
    first_step: int = 0  # where in the random stream a resumed call starts
    controls: Controls = field(default_factory=Controls)
    negative_slot: int | None = None  # of a guided call: it runs under the negative condition


@dataclass(slots=True)
class Input:
    """One frame into the engine: the caller's codes, and any output that is forced."""

    heard: Codes | list[int]
    forced: Codes  # a text token and spoken codes, each NO_TOKEN to leave it to the model


@dataclass(slots=True)
class Generated:
    """One frame out of the engine: a text token, codes, and each pause head's probability."""

    text_token: int
    codes: list[int]
    pause: list[float]


class LmEngine(Engine[SlotOptions, Input, Generated | None]):
    """Steps a Moshi-family model for the batcher.

    A slot's first step only primes the model. Its input is the prompt's last frame, and without a
    prompt, the input is ignored.

    Each step's input is drawn by the one before. But speech-to-text mostly draws padding, so on a
    CPU its waiting frames run together on that guess (speculative decoding).
    """

    def __init__(
        self,
        model: LanguageModel,
        slots: int,
        stepper: StepperFactory = make_stepper,
        prompt_cache_bytes: int = 0,
        full_window: bool = False,
    ) -> None:
        config, device = model.config, model.placement.device
        self.slots = slots
        self.bulk_frames = 1 if config.kind.speaks or device.type != "cpu" else MAX_ROWS
        self.window_frames = 1 if full_window else config.context
        self._full_window = full_window
        self._state = model.new_state(pool_size(slots))
        self._model = model
        self._prefiller = Prefiller(self._state, device, prompt_cache_bytes)
        blank = np.zeros((config.attention.capacity, len(config.delays)), np.int64)
        self._prefiller.warm_up(slots, self._prefill(slots, blank))
        self.chunk_size = self._prefiller.chunk_size
        self._delays = DelayLines(config, slots)
        self._controls = SlotControls(config, slots)
        self._forecast = PaddingForecast(config.special_tokens)
        self._temperatures = np.ones((slots, 2), dtype=np.float32)
        self._top_ks = np.zeros((slots, 2), dtype=np.int64)
        self._generators: dict[int, np.random.PCG64] = {}
        self._draws = 1 + config.spoken_codebooks  # in each step, greedy or not
        self._unforced = Input(
            np.zeros(config.heard_codebooks, np.int64), np.full(self._draws, NO_TOKEN)
        )
        self._default_options = SlotOptions(config.sampling, seed=0)
        if model.offload and stepper is make_stepper:
            stepper = PlainStepper  # a CUDA graph cannot hold work for the CPU
        self._stepper = stepper(partial(model.step, self._state), slots, device)
        self._speculator = PlainStepper(partial(model.speculate, self._state), slots, device)
        self._stepper.warm_up(
            blank[:1],
            self._temperatures[:1],
            self._top_ks[:1],
            np.zeros((1, self._draws), dtype=np.float32),
            np.full((1, self._draws), NO_TOKEN),
            *self._controls.inputs(np.zeros(1, dtype=np.int64), guided=[]),
            max_rows=slots,
        )

    def reset(self, slot: int, options: SlotOptions) -> Preparation | None:
        sampling = options.sampling
        for own in [slot] if options.negative_slot is None else [slot, options.negative_slot]:
            for cache in self._state:
                (cache.fill if self._full_window else cache.reset)(own)
        self._delays.reset(slot)
        self._forecast.reset(slot)
        self._controls.reset(
            slot, options.controls, sampling.text_temperature, options.negative_slot
        )
        self._temperatures[slot] = sampling.text_temperature, sampling.temperature
        self._top_ks[slot] = sampling.text_top_k, sampling.top_k
        self._generators[slot] = np.random.PCG64(options.seed).advance(
            options.first_step * self._draws
        )
        if (prompt := options.prompt) is None or self._full_window:
            return None
        tokens, _ = self._delays.follow(slot, prompt.heard[:-1], prompt.own[1:])
        key = f"{prompt.embeddings_name}/".encode() + tokens.tobytes()
        if self._prefiller.restore([slot], key):
            return None
        run = self._prefill(slot, tokens, prompt.embeddings)
        return self._prefiller.prepare([slot], len(tokens), run, key)

    def rehearse(self, slots: Sequence[int], is_full: bool) -> Callable[[], object]:
        for slot in slots:
            self.reset(slot, self._default_options)
            for cache in self._state:
                cache.fill(slot, is_full)
        return lambda: self.step(slots, [[self._unforced]] * len(slots))

    def replay(self, slot: int, frames: Sequence[Input]) -> None:
        """Runs frames of history, whose draws are all forced, except perhaps the priming step's."""
        if (frames[0].forced == NO_TOKEN).any():
            self.step([slot], [frames[:1]])
            frames = frames[1:]
        if frames:
            self._generators[slot].advance(len(frames) * self._draws)
            tokens, drawn = self._delays.follow(slot, *_stack(frames))
            self._controls.record(np.full(len(frames), slot), drawn[:, 0])
            self._prefiller.advance(slot, len(tokens), self._prefill(slot, tokens))
            if (negative := self._controls.negative_slots.get(slot)) is not None:
                run = self._prefill(negative, tokens, is_negative=True)
                self._prefiller.advance(negative, len(tokens), run)

    def step(
        self, slots: Sequence[int], frames: Sequence[Sequence[Input]]
    ) -> list[list[Generated | None]]:
        """Answers each slot's frames. The answer is None until the most delayed stream begins."""
        answers: list[list[Generated | None]] = [[] for _ in slots]
        while rows := [row for row, done in enumerate(answers) if len(done) < len(frames[row])]:
            waiting = [frames[row][len(answers[row]) :] for row in rows]
            for row, new in zip(rows, self._pass([slots[r] for r in rows], waiting), strict=True):
                answers[row] += new
        return answers

    def _pass(
        self, slots: Sequence[int], frames: Sequence[Sequence[Input]]
    ) -> list[list[Generated | None]]:
        """Reads the weights once, and answers at least the first of each slot's frames."""
        steps = self._forecast.steps_worth_running(slots, min(self.bulk_frames, *map(len, frames)))
        if steps > 1:
            return self._speculate(slots, [row[:steps] for row in frames])
        return [[answer] for answer in self._step_once(slots, [row[0] for row in frames])]

    def _step_once(self, slots: Sequence[int], frames: Sequence[Input]) -> list[Generated | None]:
        index = np.array(slots)
        tokens, forced = self._delays.inputs(index, *_stack(frames))
        uniforms = to_uniforms([self._generators[slot].random_raw(self._draws) for slot in slots])
        inputs = [tokens, self._temperatures[index], self._top_ks[index], uniforms, forced]
        if guided := self._controls.guided_rows(slots):
            inputs = [np.concatenate([array, array[guided]]) for array in inputs]
        rows = [*slots, *(self._controls.negative_slots[slots[row]] for row in guided)]
        outputs = self._stepper(rows, *inputs, *self._controls.inputs(index, guided))
        drawn, pauses = (output[: len(slots)] for output in outputs)
        return self._finish_step(index, drawn, pauses)

    def _speculate(
        self, slots: Sequence[int], frames: Sequence[Sequence[Input]]
    ) -> list[list[Generated | None]]:
        """Runs all the frames on a guess of padding. Answers each slot's up to its first miss."""
        index, steps = np.array(slots), len(frames[0])
        heard, forced = map(np.stack, zip(*map(_stack, frames), strict=True))  # [rows, steps, ...]
        padding = self._model.config.special_tokens.padding
        tokens, forced_draws = self._delays.foresee(index, heard, forced, padding)
        uniforms = to_uniforms([self._generators[slot].random_raw(steps) for slot in slots])
        drawn, pauses, kept = self._speculator(
            slots, tokens, self._temperatures[index], self._top_ks[index], uniforms, forced_draws
        )
        for slot, count in zip(slots, kept.tolist(), strict=True):
            self._generators[slot].advance(count - steps)  # back, so that a retry draws the same
        answers: list[list[Generated | None]] = [[] for _ in slots]
        for step in range(kept.max()):
            rows = np.flatnonzero(kept > step)
            self._delays.inputs(index[rows], heard[rows, step], forced[rows, step])
            finished = self._finish_step(index[rows], drawn[rows, step], pauses[rows, step])
            for row, answer in zip(rows, finished, strict=True):
                answers[row].append(answer)
        return answers

    def _finish_step(
        self, slots: NDArray[np.int64], drawn: Codes, pauses: Array
    ) -> list[Generated | None]:
        """Records one step's draws, and gives each slot's answer."""
        self._controls.record(slots, drawn[:, 0])
        if self.bulk_frames > 1:
            for slot, token in zip(slots.tolist(), drawn[:, 0].tolist(), strict=True):
                self._forecast.record(slot, token)
        aligned, complete = self._delays.outputs(slots, drawn)
        return [
            Generated(row[0], row[1:], pause) if is_complete else None
            for row, pause, is_complete in zip(
                aligned.tolist(), pauses.tolist(), complete, strict=True
            )
        ]

    def _prefill(
        self, slot: int, tokens: Codes, embeddings: Tensor | None = None, is_negative: bool = False
    ) -> Run:
        """Prefills tokens [steps, streams]. Any embeddings replace those of the first steps."""
        temporal, device = self._model.temporal, self._model.placement.device

        def run(part: slice) -> None:
            x = temporal.embed(torch.from_numpy(tokens[part]).to(device), int(is_negative))
            if embeddings is not None:
                x[: len(embeddings[part])] = embeddings[part]
            temporal.advance(self._state, Rows(torch.tensor([slot], device=device)), x[None])

        return run


def _stack(frames: Sequence[Input]) -> tuple[Codes, Codes]:
    return np.array([frame.heard for frame in frames]), np.array([frame.forced for frame in frames])
