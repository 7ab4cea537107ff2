"""A `Speak` stream's text, as pieces to wait for."""

import asyncio
from collections.abc import AsyncIterator, Callable

from antiphon_lm.speaking import Exchange
from antiphon_lm.spoken_text.pieces import Piece, Splitter
from antiphon_lm.spoken_text.reader import Phrase, TextReader
from antiphon_lm.spoken_text.reading import Reading

_STALL_SECONDS = 1.0  # with no more text for this long, what looks like a whole sentence is one


class ArrivingText:
    """Holds the text that has come. Reading it never keeps the event loop for long."""

    def __init__(self, exchange: Exchange, reading: Reading, fits: Callable[[str], bool]) -> None:
        self._exchange = exchange
        self._reading = reading
        self._fits = fits
        self._has_ended = False
        self._text = ""
        self._reader = TextReader(reading)
        self._read = 0  # characters that the reader has been given

    async def receive(self) -> None:
        async for part in self._exchange.texts():
            self._text += part.text
            self._has_ended = part.last

    async def pieces(self, start: int = 0) -> AsyncIterator[Piece]:
        """The pieces after the first `start` characters, which another server has spoken.

        Those are read too, since they may open a list, a table or a block of code.
        """
        pieces, passed = self._pieces(), 0
        while passed < start and (piece := await anext(pieces, None)):
            passed += len(piece.source)
        if passed > start:
            await self._read_again_with_stall_at(start)
            pieces = self._pieces()
        async for piece in pieces:
            yield piece

    async def _pieces(self) -> AsyncIterator[Piece]:
        splitter = Splitter(self._fits)
        while phrase := await self._next_phrase():
            for piece in splitter.push(phrase):
                yield piece
                await asyncio.sleep(0)
            await asyncio.sleep(0)
        for piece in splitter.finish():
            yield piece

    async def _next_phrase(self) -> Phrase | None:
        reader, exchange = self._reader, self._exchange
        while True:
            if self._read < len(self._text):
                reader.add(self._text[self._read :])
                self._read = len(self._text)
            if self._has_ended:
                reader.close()
            if (phrase := reader.take()) or reader.is_done:
                return phrase
            if not reader.may_end_sentence:
                await exchange.wait_until(lambda: self._has_ended or self._read < len(self._text))
            elif not await exchange.wait_for_message(_STALL_SECONDS):
                reader.flush()

    async def _read_again_with_stall_at(self, position: int) -> None:
        """For a piece that ended only because the text stalled, which the text does not show."""
        self._reader, self._read = TextReader(self._reading), position
        self._reader.add(self._text[:position])
        self._reader.flush()
        while self._reader.take():
            await asyncio.sleep(0)
