"""Runs one of Pipecat's OpenAI Realtime or Live services in a pipeline, in their own environment.

It prints what the pipeline got as JSON, and writes the reply's PCM16 beside the caller's file.
"""

import asyncio
import json
import sys
import wave
from collections import defaultdict
from pathlib import Path

from pipecat.adapters.llm.schemas.function_schema import FunctionSchema
from pipecat.adapters.llm.schemas.tools_schema import ToolsSchema
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.llm_service import LLMService
from pipecat.services.openai.live.llm import ClientDelegation, OpenAILiveLLMService
from pipecat.services.openai.realtime import events
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.services.openai.stt import OpenAIRealtimeSTTService
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pipecat.workers.llm.backend_llm_worker import SPOKEN_MARK, BackendLLMWorker
from pipecat.workers.runner import WorkerRunner

got, reply = defaultdict(list), bytearray()


class Tap(FrameProcessor):
    """Notes the frames that leave the service on its side."""

    def __init__(self, direction):
        super().__init__()
        self._from_service = direction

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if direction.name == self._from_service:
            got[type(frame).__name__].append(getattr(frame, "text", getattr(frame, "error", "")))
            if isinstance(frame, frames.OutputAudioRawFrame):
                reply.extend(frame.audio)
        await self.push_frame(frame, direction)


def conversation(url):
    heard = events.AudioInput(transcription=events.InputAudioTranscription())
    properties = events.SessionProperties(audio=events.AudioConfiguration(input=heard))
    settings = OpenAIRealtimeLLMService.Settings(session_properties=properties)
    service = OpenAIRealtimeLLMService(api_key="any", base_url=url, settings=settings)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello!"}]
    return service, [frames.LLMContextFrame(LLMContext(messages))], [], "TTSStoppedFrame"


def server_turns(url):
    detection = {"type": "server_vad"}
    service = OpenAIRealtimeSTTService(api_key="any", base_url=url, turn_detection=detection)
    return service, [], [], "TranscriptionFrame"


def own_turns(url):
    service = OpenAIRealtimeSTTService(api_key="any", base_url=url)
    return service, [], [frames.VADUserStoppedSpeakingFrame()], "TranscriptionFrame"


def tool_call(url):
    async def look_up(call):
        got["orders"].append(call.arguments["order"])
        await call.result_callback("eight two five")

    service = OpenAIRealtimeLLMService(api_key="any", base_url=url)
    service.register_function("look_up", look_up)
    tools = ToolsSchema([FunctionSchema("look_up", "Finds an order.", {"order": {}}, [])])
    context = LLMContext([], tools, "auto")
    return service, [frames.LLMContextFrame(context)], [], "TTSStoppedFrame"


class Clerk(LLMService):
    """The application's own model, to which work is delegated."""

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if not isinstance(frame, frames.LLMContextFrame):
            await self.push_frame(frame, direction)
            return
        got["requests"].append(frame.context.get_messages()[-1]["content"])
        await self.push_frame(frames.LLMFullResponseStartFrame())
        await self.push_frame(frames.LLMTextFrame(f"{SPOKEN_MARK} eight two five"))
        await self.push_frame(frames.LLMFullResponseEndFrame())


def delegation(url):
    url, backend = url.replace("realtime", "live/sessions"), BackendLLMWorker(llm=Clerk())
    service = OpenAILiveLLMService(
        api_key="any", base_url=url, delegation=ClientDelegation(backend)
    )
    return service, [frames.LLMContextFrame(LLMContext())], [], "TTSStoppedFrame"


async def main(kind, url, path):
    kinds = {
        run.__name__: run for run in (conversation, server_turns, own_turns, tool_call, delegation)
    }
    service, before, after, last = kinds[kind](f"{url}/v1/realtime")
    processors = [Tap("UPSTREAM"), service, Tap("DOWNSTREAM")]
    if kind == "tool_call":  # its result gets back to the service through the context
        turns = LLMUserAggregatorParams(user_turn_strategies=ExternalUserTurnStrategies())
        pair = LLMContextAggregatorPair(before[0].context, user_params=turns)
        processors = [pair.user(), *processors, pair.assistant()]
    pipeline = Pipeline(processors)
    is_ready = asyncio.Event()
    if kind == "delegation":  # which drops any audio before this
        service.add_event_handler("on_session_started", lambda *_: is_ready.set())
    else:
        is_ready.set()
    rates = PipelineParams(audio_in_sample_rate=24_000)
    worker = PipelineWorker(pipeline, params=rates, enable_rtvi=False)

    async def call():
        while not got["StartFrame"]:
            await asyncio.sleep(0.02)
        await worker.queue_frames(before)
        await is_ready.wait()
        with wave.open(path) as file:
            while data := file.readframes(480):
                await worker.queue_frame(frames.InputAudioRawFrame(data, 24_000, 1))
                await asyncio.sleep(0.005)
        await worker.queue_frames(after)
        while not (got[last] or got["ErrorFrame"]):
            await asyncio.sleep(0.02)
        await worker.queue_frame(frames.EndFrame())

    await (runner := WorkerRunner()).add_workers(worker)
    await asyncio.wait_for(asyncio.gather(runner.run(), call()), 90)
    Path(path).with_suffix(".pcm").write_bytes(reply)
    print(json.dumps(got))


asyncio.run(main(*sys.argv[1:]))
