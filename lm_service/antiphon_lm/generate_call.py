"""One `Generate` stream's translation between its messages and the engine."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from antiphon.errors import InvalidInput
from antiphon.frames import Codes
from antiphon.v1 import lm_pb2
from antiphon_lm.delays import NO_TOKEN
from antiphon_lm.engine import CallOptions, Generated, Input
from antiphon_lm.loading import LoadedLm
from antiphon_lm.sampling import Sampling
from antiphon_lm.text import TextDecoder
from antiphon_runtime.batcher import SlotPool
from antiphon_runtime.streams import Call, parse_codes


class GenerateCall(Call[Input, Generated | None]):
    def __init__(
        self,
        request: lm_pb2.GenerateConfig,
        lm: LoadedLm,
        pool: SlotPool[CallOptions, Input, Generated | None],
    ) -> None:
        self._config = config = lm.model.config
        self._text = TextDecoder(lm.vocabulary)
        self._one_way = request.one_way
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
            self._forced(request, "first_text_token"),
        )
        sampling = _parse_sampling(request.sampling, config.sampling)
        seed = request.seed if request.HasField("seed") else None
        self.seat = pool.take(CallOptions(sampling, seed, prompt))

    def lead_in(self) -> list[Input]:
        return [self._priming]

    def parse(self, frame: lm_pb2.InputFrame) -> Input:
        return Input(self._heard(frame), self._forced(frame, "text_token"))

    def respond(self, index: int, answer: Generated | None) -> lm_pb2.GeneratedFrame:
        if answer is None:
            return lm_pb2.GeneratedFrame(index=index)
        return lm_pb2.GeneratedFrame(
            index=index,
            codes=answer.codes,
            text_token=answer.text_token,
            text=self._text.push(answer.text_token),
            pause=answer.pause,
        )

    def _heard(self, frame: lm_pb2.InputFrame) -> Codes:
        config = self._config
        if frame.end_of_input and config.kind.end_token is None:
            raise InvalidInput("end_of_input is for translation models; just close the stream")
        if not (frame.end_of_input or self._one_way):
            return parse_codes(frame, config.heard_codebooks, config.codebook_size)
        if frame.codes:
            raise InvalidInput(f"frame {frame.index} is one-way or the end, so it takes no codes")
        return self._all(config.codebook_size if frame.end_of_input else NO_TOKEN)

    def _all(self, code: int) -> Codes:
        return np.full(self._config.heard_codebooks, code)

    def _forced(self, message: Any, field: str) -> int:
        if not message.HasField(field):
            return NO_TOKEN
        token: int = getattr(message, field)
        if not 0 <= token < self._config.text_vocabulary:
            last = self._config.text_vocabulary - 1
            raise InvalidInput(f"{field} is {token}, out of the range 0 to {last}")
        return token


def _parse_sampling(request: lm_pb2.Sampling, defaults: Sampling) -> Sampling:
    given = {field.name: value for field, value in request.ListFields()}
    for name, value in given.items():
        if not 0 <= value < math.inf:
            raise InvalidInput(f"{name} must be finite and not negative, not {value:g}")
    return replace(defaults, **given)
