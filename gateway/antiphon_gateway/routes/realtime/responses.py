"""The model's speech, cut into responses. A client may ask for one, or the model starts its own."""

from collections import deque
from dataclasses import dataclass, field

from antiphon import AsyncCall, Chunk, Injection
from antiphon.audio.output import OutputFormat
from antiphon_gateway.lines import SPEECH_GAP, is_speech, to_base64
from antiphon_gateway.routes.realtime.events import Json, Outbox, Refusal, new_id
from antiphon_gateway.routes.realtime.items import Items, message

PATIENCE = 40  # frames for which a response that was asked for waits for the model to speak

_MAX_REQUESTS = 16  # that are waiting
_LONGEST_TRANSCRIPT = 100_000  # characters that are kept of a response


@dataclass
class Request:
    """A client's `response.create`."""

    event_id: object
    metadata: Json | None
    text: str  # to say; if empty, the model may say what it likes
    is_interruptible: bool
    failure: Json | None = None  # why it cannot be met
    is_due: bool = False  # once the model has heard the audio before it
    is_cancelled: bool = False


@dataclass
class _Response:
    metadata: Json | None = None
    injection: Injection | None = None
    id: str = field(default_factory=lambda: new_id("resp"))
    item_id: str | None = None  # from its first speech
    transcript: str = ""
    frames: int = 0
    silent_frames: int = 0  # at its end

    @property
    def has_text_left(self) -> bool:
        return self.injection is not None and not self.injection.is_over

    def describe(self, status: str, details: Json | None, *output: Json) -> Json:
        usage = {  # which clients require; a frame is the nearest thing to a token
            "total_tokens": self.frames,
            "input_tokens": 0,
            "output_tokens": self.frames,
            "input_token_details": {"text_tokens": 0, "audio_tokens": 0, "cached_tokens": 0},
            "output_token_details": {"text_tokens": 0, "audio_tokens": self.frames},
        }
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": status,
            "status_details": details and {"type": status} | details,
            "output": list(output),
            "output_modalities": ["audio"],
            "metadata": self.metadata,
            "usage": None if status == "in_progress" else usage,
        }


class Responses:
    def __init__(self, outbox: Outbox, items: Items) -> None:
        self.output = OutputFormat()
        self.count = 0
        self.has_spoken = False
        self._outbox, self._items = outbox, items
        self._requests: deque[Request] = deque()
        self._active: _Response | None = None

    @property
    def is_awaited(self) -> bool:
        """Whether the client has asked for something that has not been said yet."""
        return bool(self._requests or (self._active and self._active.has_text_left))

    def is_speaking(self, item_id: str | None = None) -> bool:
        """Whether the active response has begun to speak; given an id, in that item."""
        item = self._active and self._active.item_id
        return bool(item) and item_id in (None, item)

    def ask(self, request: Request) -> None:
        if len(self._requests) >= _MAX_REQUESTS:
            raise _already_active()
        self._requests.append(request)

    def release(self) -> None:
        """Says that the oldest request that was waiting for its audio is due."""
        next(request for request in self._requests if not request.is_due).is_due = True

    def push(self, chunk: Chunk, call: AsyncCall) -> None:
        self._start_what_is_due(call)
        speaks = is_speech(chunk)
        if not (response := self._active or (self._open(_Response()) if speaks else None)):
            return
        response.silent_frames = 0 if speaks else response.silent_frames + 1
        if speaks and not response.item_id:
            self._add_item(response)
        if response.item_id:
            if text := chunk.text if response.transcript else chunk.text.lstrip():
                response.transcript = (response.transcript + text)[-_LONGEST_TRANSCRIPT:]
                self._part_event("output_audio_transcript.delta", response, delta=text)
            response.frames += 1
            audio = to_base64(self.output.convert(chunk.audio))
            self._part_event("output_audio.delta", response, delta=audio)
        longest_silence = SPEECH_GAP if response.item_id else PATIENCE
        if response.silent_frames >= longest_silence and not response.has_text_left:
            self.end()

    def end(self) -> None:
        """Ends any active response, as the model has fallen silent."""
        if self._active and self._active.injection and self._active.injection.state == "cancelled":
            self._close("cancelled", {"reason": "turn_detected"})
        else:
            self._close("completed")

    def cancel(self, response_id: str | None = None) -> None:
        """Cancels the active response, or else the next that was asked for."""
        waiting = next((request for request in self._requests if not request.is_cancelled), None)
        if not self._active and waiting and not response_id:
            waiting.is_cancelled = True
            self._open(_Response(waiting.metadata))
        if not self._active or response_id not in (None, self._active.id):
            reason = "Cancellation failed: no such response is active"  # LiveKit knows these words
            raise Refusal(reason, "response_cancel_not_active")
        if self._active.injection:
            self._active.injection.cancel()
        self._close("cancelled", {"reason": "client_cancelled"})

    def _start_what_is_due(self, call: AsyncCall) -> None:
        """A text waits for another text, but cuts the model's own speech short."""
        while self._requests and (request := self._requests[0]).is_due:
            if request.text and self._active and self._active.has_text_left:
                return
            if self._requests.popleft().is_cancelled:
                continue
            if request.text:
                self.end()
                injection = call.inject(request.text, interruptible=request.is_interruptible)
                self._open(_Response(request.metadata, injection))
            elif self._active:
                self._outbox.error(_already_active(), request.event_id)
            else:
                self._open(_Response(request.metadata))
                if request.failure:
                    self._close("failed", {"error": request.failure})

    def _open(self, response: _Response) -> _Response:
        self._active, self.count = response, self.count + 1
        self._outbox.add("response.created", response=response.describe("in_progress", None))
        return response

    def _add_item(self, response: _Response) -> None:
        response.item_id, self.has_spoken = new_id("item"), True
        item = message(response.item_id, "assistant", "in_progress")
        self._item_event("added", response, item)
        self._items.add(item, self._items.last_id)
        self._part_event("content_part.added", response, part={"type": "audio", "transcript": ""})

    def _close(self, status: str, details: Json | None = None) -> None:
        if not (response := self._active):
            return
        self._active, output = None, []
        if response.item_id:
            said = {"transcript": response.transcript}
            self._part_event("output_audio.done", response)
            self._part_event("output_audio_transcript.done", response, **said)
            self._part_event("content_part.done", response, part={"type": "audio"} | said)
            state = "completed" if status == "completed" else "incomplete"
            output = [
                message(response.item_id, "assistant", state, {"type": "output_audio"} | said)
            ]
            self._items.finish(output[0])
            self._item_event("done", response, output[0])
        self._outbox.add("response.done", response=response.describe(status, details, *output))

    def _item_event(self, name: str, response: _Response, item: Json) -> None:
        where = {"response_id": response.id, "output_index": 0}
        self._outbox.add(f"response.output_item.{name}", **where, item=item)

    def _part_event(self, name: str, response: _Response, **fields: object) -> None:
        where = {"response_id": response.id, "item_id": response.item_id}
        self._outbox.add(f"response.{name}", **where, output_index=0, content_index=0, **fields)


def _already_active() -> Refusal:
    return Refusal("a response is in progress already", "conversation_already_has_active_response")
