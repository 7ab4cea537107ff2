"""Finds out what a text-to-speech model would be given for a text, for `antiphon say --dry-run`."""

from pkgutil import resolve_name

from antiphon import AsyncSession, InvalidInput
from antiphon.calls.needs import need_of
from antiphon.calls.speak_stream import PART_CHARACTERS, check_speaks_text
from antiphon.transport.resumable import ClientStream
from antiphon.transport.servers import Server
from antiphon.v1.lm_pb2 import PreviewSpeechRequest, SpeechPiece
from antiphon.v1.speech_pb2 import SpeakConfig, TextPart
from antiphon_runtime.settings import Settings


def preview_locally(model: str, config: SpeakConfig, text: str) -> list[SpeechPiece]:
    """Starts no service, and loads no weights."""
    from antiphon_cli.families import find_family

    family = find_family("lm", settings := Settings(model))
    if not family.previewer:
        raise InvalidInput(f"{model} is not a text-to-speech model; try kyutai/pocket-tts")
    pieces = resolve_name(family.previewer)(settings)(config, text)
    return [SpeechPiece(source=p.source, text=p.text, pause_seconds=p.pause) for p in pieces]


async def preview_on_server(
    address: str | None, name: str | None, config: SpeakConfig, text: str
) -> list[SpeechPiece]:
    """Needs only the LM service, and none of its slots."""

    async def ask(server: Server) -> list[SpeechPiece]:
        stream = ClientStream(server, "PreviewSpeech", [], PreviewSpeechRequest(config=config))
        for start in range(0, len(text), PART_CHARACTERS):
            part = TextPart(text=text[start : start + PART_CHARACTERS])
            stream.link.put(PreviewSpeechRequest(text=part))
        stream.link.end()
        pieces = []
        while response := await stream.read():
            pieces += [response.piece] if response.HasField("piece") else []
        return pieces

    async with AsyncSession(lm=address) as session:
        route = await (await session.router()).route(need_of("speak", name))
        check_speaks_text(route.info)
        return await route.connect(ask)
