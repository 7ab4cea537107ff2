"""A duplex model's speech, cut into responses. A client may ask for one, or the model starts it."""

from antiphon import AsyncCall, Chunk, Injection
from antiphon_gateway.lines import SPEECH_GAP, is_speech
from antiphon_gateway.routes.realtime.response import Response
from antiphon_gateway.routes.realtime.responses import Request, Responses, already_active

PATIENCE = 40  # frames for which a response that was asked for waits for the model to speak


class DuplexResponses(Responses):
    _injection: Injection | None = None  # that the active response says
    _silent_frames = 0  # at its end

    @property
    def is_awaited(self) -> bool:
        return super().is_awaited or self._has_text_left

    def push(self, chunk: Chunk, call: AsyncCall) -> None:
        self._start_what_is_due(call)
        speaks = is_speech(chunk)
        if not (response := self._active or (self._open(Request()) if speaks else None)):
            return
        self._silent_frames = 0 if speaks else self._silent_frames + 1
        if speaks or response.item_id:
            self.has_spoken = True
            response.add(chunk.text, self.format.convert(chunk.audio))
        longest_silence = SPEECH_GAP if response.item_id else PATIENCE
        if self._silent_frames >= longest_silence and not self._has_text_left:
            self.end()

    def end(self) -> None:
        """Ends any active response, as the model has fallen silent."""
        if self._injection and self._injection.state == "cancelled":
            self._stop("turn_detected")
        else:
            self._close("completed")

    @property
    def _has_text_left(self) -> bool:
        return bool(self._active and self._injection and not self._injection.is_over)

    def _start_what_is_due(self, call: AsyncCall) -> None:
        """A text waits for another text, but cuts the model's own speech short."""
        while self._requests and (request := self._requests[0]).is_due:
            if request.text and self._has_text_left:
                return
            if self._requests.popleft().is_cancelled:
                continue
            if request.text:
                self.end()
                self._open(request)
                self._injection = call.inject(request.text, interruptible=request.is_interruptible)
            elif self._active:
                self._outbox.error(already_active(), request.event_id)
            else:
                self._open(request)
                # Frameworks open every call with a typed message, as a cue for the model to start.
                if request.typed and self.count > 1:
                    self._fail("this model cannot read a typed message; it answers only speech")

    def _open(self, request: Request) -> Response:
        self._injection, self._silent_frames = None, 0
        return super()._open(request)

    def _stop(self, reason: str) -> None:
        if self._injection:
            self._injection.cancel()
        self._close("cancelled", {"reason": reason})
