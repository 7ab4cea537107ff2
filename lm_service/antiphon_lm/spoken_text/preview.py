"""The `PreviewSpeech` RPC: what a model would be given for a text, without speaking it."""

import asyncio
from collections.abc import Callable, Iterable
from typing import TypeAlias

from antiphon.errors import InvalidInput
from antiphon.options import check_speech_length
from antiphon.v1.lm_pb2 import SpeechPiece
from antiphon.v1.speech_pb2 import SpeakConfig
from antiphon_lm.spoken_text.pieces import Piece
from antiphon_runtime.serving.streams import ServerStream

Previewer: TypeAlias = Callable[[SpeakConfig, str], Iterable[Piece]]


class PreviewRpc:
    """Serves `PreviewSpeech` streams. They take no slot, so texts are read one at a time."""

    def __init__(self, previewer: Previewer) -> None:
        self._previewer = previewer
        self._turn = asyncio.Lock()

    async def __call__(self, stream: ServerStream) -> None:
        config = await stream.read_config()
        async with stream.idle_limit("sent no whole text"):
            text = await _receive(stream)
        await stream.run(self._answer(stream, config, text))

    async def _answer(self, stream: ServerStream, config: SpeakConfig, text: str) -> None:
        async with self._turn:
            pieces = await asyncio.to_thread(lambda: list(self._previewer(config, text)))
        for piece in pieces:
            stream.write(
                piece=SpeechPiece(source=piece.source, text=piece.text, pause_seconds=piece.pause)
            )
            await stream.drain()


async def _receive(stream: ServerStream) -> str:
    text = ""
    while request := await stream.read():
        if request.WhichOneof("kind") != "text":
            raise InvalidInput("only text may follow the configuration")
        check_speech_length(len(text := text + request.text.text))
        if request.text.last:
            break
    if not text.strip():
        raise InvalidInput("the text is empty")
    return text
