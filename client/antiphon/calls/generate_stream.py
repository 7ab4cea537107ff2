"""The client's `Generate` stream."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from antiphon.calls.pipeline import Pipeline
from antiphon.frames import NO_AUDIO, Samples
from antiphon.options import random_seed
from antiphon.results import Chunk
from antiphon.transport.frame_stream import FrameStream
from antiphon.transport.replicas import Connector
from antiphon.transport.servers import Server
from antiphon.v1 import lm_pb2


class GenerateStream(FrameStream):
    """The stream of codes to an LM, and of its text and codes back.

    Each answer is stored in the input frame that produced it. Replaying those frames then forces
    a new server to say the same.
    """

    _rpc, _request = "Generate", lm_pb2.GenerateRequest

    def __init__(self, pipeline: Pipeline, lm: Connector, config: lm_pb2.GenerateConfig) -> None:
        super().__init__(pipeline, lm)
        # A seed of the client's own lets another replica go on with the same random stream.
        self._config = lm_pb2.GenerateConfig(seed=random_seed())
        self._config.MergeFrom(config)
        self._pipeline = pipeline

    def send(self, frame: lm_pb2.InputFrame) -> None:
        frame.is_rushing = self._pipeline.is_rushing
        super().send(frame)

    async def _configure(self, server: Server) -> lm_pb2.GenerateConfig:
        return self._config

    @property
    def _history_end(self) -> int:
        return int(self._answered - self.info.output_delay)

    def _record(self, answer: lm_pb2.GeneratedFrame) -> None:
        if not answer.HasField("text_token"):
            return
        if (index := answer.index - self.info.output_delay) < self._first:
            self._force_first(answer.text_token, answer.codes)
        else:
            frame = self._frames[index - self._first]
            frame.text_token, frame.output_codes[:] = answer.text_token, answer.codes[:]

    def _forget(self, frame: lm_pb2.InputFrame) -> None:
        self._force_first(frame.text_token, frame.output_codes)

    def _force_first(self, text_token: int, codes: Sequence[int]) -> None:
        self._config.first_text_token, self._config.first_output_codes[:] = text_token, codes


def chunk_of(
    index: int, answer: lm_pb2.GeneratedFrame, audio: Samples = NO_AUDIO, **more: Any
) -> Chunk:
    codes, pause = np.array(answer.codes[:], np.int64), np.array(answer.pause[:], np.float32)
    return Chunk(index, audio, answer.text, answer.text_token, codes, pause, **more)
