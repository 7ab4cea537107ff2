"""`Converse`: the client library, run inside the LM service on a thin client's behalf."""

from collections.abc import AsyncGenerator

from antiphon.calls.audio_call import AudioCall, AudioCallOptions
from antiphon.calls.feeder import Feeder
from antiphon.calls.pipeline import MAX_FRAMES_IN_FLIGHT, Pipeline
from antiphon.errors import InvalidInput
from antiphon.frames import Samples, to_wire
from antiphon.security import Security
from antiphon.transport.replicas import Replicas
from antiphon.transport.routing import Route
from antiphon.transport.services import CODEC
from antiphon.v1 import lm_pb2
from antiphon.wire.mailbox import Mailbox
from antiphon_lm.in_process import ThisProcess
from antiphon_runtime.serving.frame_streams import parse_audio
from antiphon_runtime.serving.service import Service
from antiphon_runtime.serving.streams import ServerStream

_NOT_FOR_CONVERSE = {"one_way", "resume", "first_text_token", "first_output_codes"}


async def converse(stream: ServerStream, service: Service) -> None:
    settings, config = stream.state.settings, await stream.read_config()
    if not settings.codec:
        raise InvalidInput("this server does not offer Converse; start it with --codec ADDRESS")
    if misplaced := _NOT_FOR_CONVERSE & {field.name for field, _ in config.ListFields()}:
        raise InvalidInput(f"{min(misplaced)} is for Generate, not for Converse")
    if config.HasField("max_frames") and not config.max_frames:
        raise InvalidInput("max_frames must be at least 1; leave it unset for no limit")
    options = AudioCallOptions(config, max_frames=config.max_frames or None)
    config.ClearField("max_frames")  # the call enforces it, so that a silence prefix is not counted
    codec = Replicas(CODEC, settings.codec, Security.of(*settings.access.outgoing))
    lm = Route(service.describe(), ThisProcess(service))

    unread = Mailbox()  # of at most the window

    async def read() -> None:
        await stream.read_frames(lambda frame: unread.put(parse_audio(frame)))
        unread.put(None)

    async def frames() -> AsyncGenerator[Samples, None]:
        while (samples := await unread.get()) is not None:
            yield samples

    async def answer() -> None:
        async for chunk in call.chunks(Feeder(lm.info, frames())):
            frame = lm_pb2.ConverseFrame(
                index=chunk.index,
                pcm=to_wire(chunk.audio),
                text=chunk.text,
                text_token=chunk.text_token,
                pause=chunk.pause.tolist(),
            )
            stream.write_frame(frame)
            await stream.drain()

    with stream.span.as_parent():
        pipeline = Pipeline(stream.call_id, stream.priority)
    pipeline.team = stream.team
    stream.usage = lambda: (stream.next_index, stream.frames * bool(lm.info.output_codebooks))
    async with pipeline:
        await (call := AudioCall(pipeline, codec, lm, options)).open()
        stream.lag = lambda: pipeline.lag
        stream.accept(MAX_FRAMES_IN_FLIGHT)
        await stream.run(answer(), read())
