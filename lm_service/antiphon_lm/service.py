"""The gRPC face of the LM."""

from dataclasses import asdict

import grpc

from antiphon.errors import InvalidInput
from antiphon.v1 import lm_pb2, lm_pb2_grpc
from antiphon_lm.budget import describe_cost
from antiphon_lm.engine import LmEngine
from antiphon_lm.generate_call import GenerateCall
from antiphon_lm.loading import load_lm, prompt_cache_bytes
from antiphon_lm.pacing import pace
from antiphon_runtime.batcher import Batcher
from antiphon_runtime.server import Service
from antiphon_runtime.streams import Context, describe_slots, reporting_errors, serve_stream


class LmService(Service):
    descriptor = lm_pb2.DESCRIPTOR.services_by_name["LmService"]

    def register(self, server: grpc.aio.Server) -> None:
        lm_pb2_grpc.add_LmServiceServicer_to_server(self, server)

    def load(self, batcher: Batcher) -> None:
        self._lm = lm = load_lm(self.settings)
        cache_bytes = prompt_cache_bytes(lm.model.config, self.settings)
        engine = LmEngine(
            lm.model,
            lm.slots,
            prompt_cache_bytes=cache_bytes,
            full_window=self.settings.full_window,
        )
        self._pool = batcher.add(engine)

    def summary(self) -> str:
        model = self._lm.model
        cost = f"; {describe_cost(model.config, model.offload)}" if model.offload else ""
        return f"{self._lm.name}, {model.placement}, {self._lm.slots} slots{cost}"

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
            personas=self._lm.personas.describe() if self._lm.personas else None,
            output_delay=max(config.delays) - config.delays[0],
            padding_token=config.special_tokens.padding,
        )
        info.MergeFrom(config.kind.describe(config.special_tokens))
        return info

    async def Generate(self, _: object, context: Context) -> None:
        def open_call(config: lm_pb2.GenerateConfig) -> GenerateCall:
            return GenerateCall(config, self._lm, self._pool)

        await serve_stream(context, lm_pb2.GenerateResponse, open_call, self.settings.idle_timeout)

    async def PaceText(
        self, request: lm_pb2.PaceTextRequest, context: Context
    ) -> lm_pb2.PaceTextResponse:
        config = self._lm.model.config
        async with reporting_errors(context):
            if not config.kind.speaks:
                raise InvalidInput(f"{self._lm.name} does not speak, so it cannot be given text")
            tokens = pace(request.text, self._lm.vocabulary, config.special_tokens)
        return lm_pb2.PaceTextResponse(tokens=tokens)

    async def Speak(self, _: object, context: Context) -> None:
        advice = f"{self._lm.name} is not a text-to-speech model; serve kyutai/pocket-tts"
        await context.abort(InvalidInput.status, advice)
