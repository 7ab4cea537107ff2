"""Converts a `Generate` stream's messages to the engine's inputs, and its answers back."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from antiphon.errors import InvalidInput
from antiphon.frames import Codes
from antiphon.v1 import lm_pb2
from antiphon_lm.backbone.sampling import Sampling
from antiphon_lm.families.moshi.controls import Controls
from antiphon_lm.families.moshi.delays import NO_TOKEN
from antiphon_lm.families.moshi.engine import Generated, Input, LmEngine, SlotOptions
from antiphon_lm.text import TextDecoder
from antiphon_runtime.scheduling.engine import Replay, TwoSlots
from antiphon_runtime.scheduling.slot_pool import SlotPool
from antiphon_runtime.serving.frame_streams import FrameHandler, parse_codes

if TYPE_CHECKING:
    from antiphon_lm.families.moshi.served import ServedMoshi


class GenerateHandler(FrameHandler[Input, Generated | None]):
    def __init__(
        self, lm: "ServedMoshi", pool: SlotPool[Any, Any, Any], request: lm_pb2.GenerateConfig
    ) -> None:
        resume, engine = request.resume, cast(LmEngine, pool.engine)
        self._config = config = lm.config
        self._text = TextDecoder(lm.vocabulary)
        self._one_way = self.is_played = request.one_way
        self._unforced = np.full(1 + config.spoken_codebooks, NO_TOKEN)  # shared by most frames
        if request.one_way and config.kind.needs_input:
            raise InvalidInput(f"{lm.name} needs audio to listen to, and cannot run one-way")
        if request.HasField("max_frames"):
            if request.max_frames == 0:
                raise InvalidInput("max_frames must be at least 1; leave it unset for no limit")
            self.max_frames = request.max_frames
        if request.persona.ListFields() and not lm.personas:
            raise InvalidInput(f"{lm.name} takes no voice or prompt; PersonaPlex does")
        prompt = lm.personas.prompt(request.persona) if lm.personas else None
        self._priming = Input(
            prompt.heard[-1] if prompt else self._all(NO_TOKEN if request.one_way else 0),
            self._forced(request, "first_text_token", request.first_output_codes),
        )
        self._history_end = resume.first_index + resume.history_frames
        self._history_text: dict[int, int] = {}  # by the index of the answer that had it
        self._remember_text(resume.first_index - 1, self._priming)
        sampling, controls = _parse_sampling(request.sampling, config.sampling)
        controls.check(lm.name, config)
        seed = request.seed if request.HasField("seed") else None
        frames = resume.history_frames and 1 + resume.history_frames  # with the priming step
        self.replay = Replay(frames, engine.replay, engine.chunk_size)
        self.max_history = lm.max_history
        self.pool = pool
        stt = lm.describe().transcription
        self.prefix_frames, self.flush_frames = stt.prefix_frames, stt.flush_frames
        self.takes_audio, self.gives_audio = not request.one_way, config.spoken_codebooks > 0
        options = partial(SlotOptions, sampling, seed, prompt, resume.first_index, controls)
        self.options = options() if controls.guidance == 1 else TwoSlots(options)

    def lead_in(self) -> list[Input]:
        return [self._priming]

    def parse(self, frame: lm_pb2.InputFrame) -> Input:
        parsed = Input(self._heard(frame), self._forced(frame, "text_token", frame.output_codes))
        if frame.end_of_input:
            self.input_end = min(self.input_end, frame.index)
        if frame.index < self._history_end:
            if (parsed.forced == NO_TOKEN).any():
                raise InvalidInput(f"frame {frame.index} is history, so it must force its answer")
            self._remember_text(frame.index, parsed)
        return parsed

    def respond(self, index: int, answer: Generated | None) -> lm_pb2.GeneratedFrame:
        if answer is None:
            if (token := self._history_text.pop(index, NO_TOKEN)) != NO_TOKEN:
                self._text.push(token)  # history may end inside a character
            return lm_pb2.GeneratedFrame(index=index)
        return lm_pb2.GeneratedFrame(
            index=index,
            codes=answer.codes,
            text_token=answer.text_token,
            text=self._text.push(answer.text_token),
            pause=answer.pause,
        )

    def _heard(self, frame: lm_pb2.InputFrame) -> list[int]:
        config = self._config
        if frame.end_of_input and config.kind.end_token is None:
            raise InvalidInput("end_of_input is for translation models; just close the stream")
        if not (frame.end_of_input or self._one_way):
            return parse_codes(
                frame.codes, frame.index, config.heard_codebooks, config.codebook_size
            )
        if frame.codes:
            raise InvalidInput(f"frame {frame.index} is one-way or the end, so it takes no codes")
        return self._all(config.codebook_size if frame.end_of_input else NO_TOKEN)

    def _all(self, code: int) -> list[int]:
        return [code] * self._config.heard_codebooks

    def _forced(self, message: Any, text_field: str, codes: Sequence[int]) -> Codes:
        if not (codes or message.HasField(text_field)):
            return self._unforced
        config, forced = self._config, self._unforced.copy()
        if message.HasField(text_field):
            forced[0] = token = getattr(message, text_field)
            if not 0 <= token < config.text_vocabulary:
                last = config.text_vocabulary - 1
                raise InvalidInput(f"{text_field} is {token}, out of the range 0 to {last}")
        if codes:
            index = getattr(message, "index", 0)
            forced[1:] = parse_codes(codes, index, config.spoken_codebooks, config.codebook_size)
        return forced

    def _remember_text(self, index: int, frame: Input) -> None:
        self._history_text[index + max(self._config.delays)] = int(frame.forced[0])


def _parse_sampling(request: lm_pb2.Sampling, defaults: Sampling) -> tuple[Sampling, Controls]:
    given = {field.name: value for field, value in request.ListFields()}
    controls = {f.name: given.pop(f.name) for f in fields(Controls) if f.name in given}
    for name, value in given.items():
        if not 0 <= value < math.inf:
            raise InvalidInput(f"{name} must be finite and not negative, not {value:g}")
    return replace(defaults, **given), Controls(**controls)
