"""What every family's `Speak` stream has: a voice file to receive, text in, and frames out."""

import asyncio
import contextlib
import hashlib
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable

from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from antiphon.errors import Busy, InvalidInput
from antiphon.options import check_speech_length
from antiphon.v1 import speech_pb2
from antiphon_runtime.serving.streams import ServerStream

_MAX_UPLOADING = 1 << 29  # bytes of voice files being received at once


class VoiceUploads:
    """Receives callers' voice files, within a limit on each file and on all of them together."""

    def __init__(self, max_file_bytes: int) -> None:
        self._max_file_bytes = max_file_bytes
        self._uploading = 0  # bytes

    @contextlib.asynccontextmanager
    async def receive(
        self, file: speech_pb2.VoiceFile, stream: ServerStream
    ) -> AsyncIterator[bytes]:
        """Asks for a file. Its bytes count against the limit until the block ends."""
        if file.size > self._max_file_bytes:
            raise InvalidInput(
                "the voice file is too large: this model's have at most "
                f"{self._max_file_bytes:,} bytes"
            )
        if self._uploading + file.size > _MAX_UPLOADING:
            raise Busy("too many voice files are being sent at once; try again later")
        self._uploading += file.size
        try:
            async with stream.idle_limit("sent no whole voice file"):
                data = await _read_file(file, stream)
            yield data
        finally:
            self._uploading -= file.size


async def _read_file(file: speech_pb2.VoiceFile, stream: ServerStream) -> bytes:
    stream.write(send_voice=speech_pb2.SendVoice())
    data, digest = bytearray(), hashlib.sha256()
    while len(data) < file.size:
        request = await stream.read()
        if request is None or not request.voice_part:
            raise InvalidInput("after send_voice, send the whole file as voice_part messages")
        data += request.voice_part
        digest.update(request.voice_part)
    if len(data) != file.size or digest.hexdigest() != file.sha256:
        raise InvalidInput("the voice file does not have the size and SHA-256 that were announced")
    return bytes(data)


def load_voice(data: bytes, title: str = "the voice file") -> dict[str, Tensor]:
    try:
        return load(data)
    except (KeyError, RuntimeError, SafetensorError, ValueError) as error:
        raise InvalidInput(f"{title} is truncated or is not safetensors") from error


class Exchange:
    """An accepted `Speak` stream: it reads the text, and keeps the frames within the window."""

    def __init__(self, stream: ServerStream, config: speech_pb2.SpeakConfig) -> None:
        self.next_index = config.resume.next_index % (1 << 31)
        self._stream = stream
        self._window = config.window
        self._allowed: float = self.next_index + config.window if config.window else math.inf
        self._message_came = asyncio.Event()
        assert stream.lease is not None
        self._pace = stream.lease.pace
        self._pace.is_speech = True
        # Frames that have not been read may be made again by another server, so they count only
        # once the caller reports them, or the utterance is over.
        first = self._read = self.next_index

        def usage() -> tuple[int, int]:
            is_all = stream.is_complete or not self._window
            return 0, (self.next_index if is_all else min(self._read, self.next_index)) - first

        stream.usage = usage

    async def texts(self) -> AsyncGenerator[speech_pb2.TextPart, None]:
        """Reads the stream to its end, and yields the text. Exactly one part is the `last`."""
        length, has_ended, is_blank = 0, False, True
        while request := await self._stream.read():
            kind = request.WhichOneof("kind")
            if kind == "frames_read" and self._window:
                self._read, self._allowed = request.frames_read, request.frames_read + self._window
            elif kind == "text" and not has_ended:
                check_speech_length(length := length + len(request.text.text))
                has_ended, is_blank = request.text.last, is_blank and not request.text.text.strip()
                if has_ended and is_blank:
                    break
                yield request.text
            else:
                raise InvalidInput("only text, until its last part, and frames_read may follow")
            self._message_came.set()
        if is_blank:
            raise InvalidInput("the text is empty")
        if not has_ended:
            yield speech_pb2.TextPart(last=True)
        self._allowed = math.inf
        self._message_came.set()

    async def send(self, frame: speech_pb2.SpokenFrame) -> None:
        """Numbers a frame, and sends it once the window has room."""
        await self.wait_until(lambda: self.next_index < self._allowed, "read no answer")
        frame.index, self.next_index = self.next_index, self.next_index + 1
        self._stream.write_frame(frame)
        self._pace.note_heard(time.monotonic())
        await self._stream.drain()

    async def wait_until(self, condition: Callable[[], bool], lapse: str = "sent no text") -> None:
        """Waits for the caller's messages to make a condition true, or for it to be idle."""
        while not condition():
            if not await self.wait_for_message(self._stream.idle_timeout):
                raise self._stream.idle_error(lapse)

    async def wait_for_message(self, seconds: float) -> bool:
        self._message_came.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._message_came.wait()
        return self._message_came.is_set()
