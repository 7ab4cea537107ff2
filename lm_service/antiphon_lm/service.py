"""The gRPC face of the LM."""

import math
from dataclasses import asdict, replace

import grpc
import numpy as np

from antiphon.errors import InvalidInput
from antiphon.frames import Codes
from antiphon.v1 import lm_pb2, lm_pb2_grpc
from antiphon.v1.common_pb2 import CodeFrame
from antiphon_lm.engine import CallOptions, Generated, LmEngine
from antiphon_lm.loading import LoadedLm, load_lm
from antiphon_lm.sampling import Sampling
from antiphon_lm.text import TextDecoder
from antiphon_runtime.batcher import Batcher, SlotPool
from antiphon_runtime.server import Service
from antiphon_runtime.streams import Call, Context, describe_slots, parse_codes, serve_stream


class LmService(Service):
    descriptor = lm_pb2.DESCRIPTOR.services_by_name["LmService"]

    def register(self, server: grpc.aio.Server) -> None:
        lm_pb2_grpc.add_LmServiceServicer_to_server(self, server)

    def load(self, batcher: Batcher) -> None:
        self._lm = load_lm(self.settings)
        self._pool = batcher.add(LmEngine(self._lm.model, self._lm.slots))

    def summary(self) -> str:
        return f"{self._lm.name}, {self._lm.model.placement}, {self._lm.slots} slots"

    async def GetInfo(self, _: object, __: Context) -> lm_pb2.LmServiceGetInfoResponse:
        config, placement = self._lm.model.config, self._lm.model.placement
        info = lm_pb2.LmServiceGetInfoResponse(
            model=self._lm.name,
            codec=self._lm.codec,
            input_codebooks=config.heard_codebooks,
            output_codebooks=config.spoken_codebooks,
            context_frames=config.context,
            default_sampling=lm_pb2.Sampling(**asdict(config.sampling)),
            precision=placement.precision,
            device=str(placement.device),
            slots=describe_slots(self._pool),
            pause_heads=config.pause_heads,
        )
        info.MergeFrom(config.kind.describe(config.special_tokens))
        return info

    async def Generate(self, _: object, context: Context) -> None:
        def open_call(config: lm_pb2.GenerateConfig) -> _GenerateCall:
            return _GenerateCall(config, self._lm, self._pool)

        await serve_stream(context, lm_pb2.GenerateResponse, open_call, self.settings.idle_timeout)


class _GenerateCall(Call[Codes, Generated | None]):
    def __init__(
        self,
        request: lm_pb2.GenerateConfig,
        lm: LoadedLm,
        pool: SlotPool[CallOptions, Codes, Generated | None],
    ) -> None:
        self._config = lm.model.config
        self._text = TextDecoder(lm.vocabulary)
        if request.HasField("max_frames"):
            if request.max_frames == 0:
                raise InvalidInput("max_frames must be at least 1; leave it unset for no limit")
            self.max_frames = request.max_frames
        sampling = _parse_sampling(request.sampling, self._config.sampling)
        seed = request.seed if request.HasField("seed") else None
        self.seat = pool.take(CallOptions(sampling, seed))

    def lead_in(self) -> list[Codes]:
        return [np.zeros(self._config.heard_codebooks, dtype=np.int64)]  # for the priming step

    def parse(self, frame: CodeFrame) -> Codes:
        return parse_codes(frame, self._config.heard_codebooks, self._config.codebook_size)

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


def _parse_sampling(request: lm_pb2.Sampling, defaults: Sampling) -> Sampling:
    given = {field.name: value for field, value in request.ListFields()}
    for name, value in given.items():
        if not 0 <= value < math.inf:
            raise InvalidInput(f"{name} must be finite and not negative, not {value:g}")
    return replace(defaults, **given)
