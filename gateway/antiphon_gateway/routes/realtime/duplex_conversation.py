"""A conversation session with a duplex model, which listens and speaks at once, as turns."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import replace

import numpy as np

from antiphon import FRAME_RATE, FRAME_SAMPLES, AsyncCall, Chunk, Idle
from antiphon.audio.output import OutputFormat
from antiphon.calls.pace import Pace
from antiphon.frames import Samples, frames_covering
from antiphon_gateway.lines import SPEECH_GAP, is_speech
from antiphon_gateway.recording import CallRecording
from antiphon_gateway.routes.realtime.duplex_responses import PATIENCE, DuplexResponses
from antiphon_gateway.routes.realtime.events import Outbox, unsupported
from antiphon_gateway.routes.realtime.feed import END_CALL, CallerFrame, DeferredAction, Feed
from antiphon_gateway.routes.realtime.listening import Listening
from antiphon_gateway.routes.realtime.plan import Plan
from antiphon_gateway.routes.realtime.suppression import Suppression
from antiphon_gateway.routes.realtime.turns import CallerTurns

_SILENCE = np.zeros(FRAME_SAMPLES, np.float32)
_QUIET_FRAMES = PATIENCE + SPEECH_GAP  # of silence on both sides, after which none is supplied
_LONGEST_MONOLOGUE = frames_covering(60)  # to a client that sends nothing
_MAX_IN_FLIGHT = 128  # frames and actions
_RECENT_TALK = 6  # frames within which a cancel is taken for the answer to it


class DuplexConversation:
    """Runs one call after another, as an idle timeout or a finished translation ends one."""

    def __init__(self, plan: Plan, feed: Feed, outbox: Outbox, turns: CallerTurns) -> None:
        self._plan, self._feed, self._outbox = plan, feed, outbox
        self._turns, self.responses = turns, DuplexResponses(outbox, turns.items)
        self.responses.format = OutputFormat(encoding=plan.config.output_encoding)
        # The actions, and the end of each unanswered frame, in seconds of the client's audio.
        self._in_flight: deque[float | DeferredAction] = deque()
        self._seconds = 0.0  # of the client's audio that has been answered
        self._call: AsyncCall | None = None
        self._listening = Listening(turns, plan)
        self._suppression: Suppression | None = None
        self._frames_sent = self._last_activity = 0  # in the current call

    async def reconfigure(self, plan: Plan) -> None:
        is_another_call = plan.fixed != self._plan.fixed
        if is_another_call and self.responses.has_spoken:
            reason = "the model, persona and transcription are fixed once the model has spoken"
            raise unsupported(reason, "session")
        if plan.config.output_encoding != self._plan.config.output_encoding:
            self.responses.format = OutputFormat(encoding=plan.config.output_encoding)
        self._plan = self._listening.plan = plan
        if is_another_call:
            await self._feed.put(END_CALL)

    def cancel(self, response_id: str | None = None) -> None:
        was_speaking = self.responses.is_speaking() or self.responses.is_awaited
        self.responses.cancel(response_id)
        if self._call and was_speaking:
            is_talked_over = self._listening.frames_since_talk <= _RECENT_TALK
            self._suppression = Suppression(self._call, self._frames_sent, is_talked_over)
            self._suppression.is_released |= self.responses.is_awaited

    async def run(self) -> None:
        with self._plan.backend.recording() as recording:
            while True:
                is_owed = self._in_flight or (self.responses.is_awaited and self._feed.empty())
                if (first := None if is_owed else await self._feed.get()) != END_CALL:
                    with contextlib.suppress(Idle):  # the services have freed the slots
                        await self._converse(first, recording)
                    self._end_call()
                    await self._outbox.flush()

    async def _converse(
        self, first: CallerFrame | DeferredAction | None, recording: CallRecording
    ) -> None:
        plan, stt = self._plan, self._plan.transcriber
        detection = plan.config.turn_detection
        self._listening = Listening(self._turns, plan)
        async with plan.backend.session(**plan.persona) as session:
            self._call = call = session.stream(
                self._line(first),
                transcribe=stt.model if stt else False,
                turns=(detection and stt and detection.rule_for(stt)) or False,
                **plan.backend.call,
            )
            async for chunk in call:
                self._hear(chunk, call)
                is_dropped = self._suppression is not None
                recording.add(replace(chunk, audio=_SILENCE, text="") if is_dropped else chunk)
                await self._outbox.flush()

    def _hear(self, chunk: Chunk, call: AsyncCall) -> None:
        while self._in_flight and isinstance(action := self._in_flight[0], DeferredAction):
            self._in_flight.popleft()
            self._act_on(action)
        # A translation and a transcript go on for some chunks after their audio.
        if self._in_flight and isinstance(seconds := self._in_flight.popleft(), float):
            self._seconds = seconds
        self._listening.push(chunk, self._seconds)
        if not (self._suppression and self._suppression.lasts_through(chunk, self._frames_sent)):
            self._suppression = None
            self.responses.push(chunk, call)
        if is_speech(chunk):
            self._last_activity = max(self._last_activity, chunk.index)

    def _act_on(self, action: DeferredAction) -> None:
        if action.kind == "commit":
            self._turns.commit(action.seconds)
        elif action.kind == "clear":
            self._turns.clear(action.seconds)
        else:
            self.responses.release()

    def _end_call(self) -> None:
        if self._turns.is_open and self._plan.config.turn_detection:
            self._turns.commit(self._seconds)
        self._listening.settle()
        self.responses.end()
        self._in_flight = deque(
            action for action in self._in_flight if isinstance(action, DeferredAction)
        )
        self._call, self._suppression, self._frames_sent, self._last_activity = None, None, 0, 0

    async def _line(self, item: CallerFrame | DeferredAction | None) -> AsyncIterator[Samples]:
        """The client's audio, and silence in real time where that stops.

        The model speaks only while it hears, but a client may send nothing until it has an answer.
        """
        pace, seconds = Pace(cushion=1 / FRAME_RATE, longest_block=2), self._seconds
        while item != END_CALL:
            if isinstance(item, DeferredAction):
                self._in_flight.append(item)
                self._last_activity = self._frames_sent
                if self._suppression and item.kind == "respond":
                    self._suppression.is_released = True
                if item.kind == "commit" and self._plan.model.HasField("translation"):
                    break
                pace.hurry(is_audio_over=item.kind == "commit")
            else:
                if item:
                    seconds, self._last_activity = item.seconds, self._frames_sent
                elif pace.supplied >= _LONGEST_MONOLOGUE and not self.responses.is_awaited:
                    break
                pace.count_frame(is_supplied=item is None)
                self._plan.backend.account.discount(0 if item else 1 / FRAME_RATE)
                self._frames_sent += 1
                self._in_flight.append(seconds)
                if self._suppression:
                    self._suppression.unmute_if_over()
                yield item.samples if item else _SILENCE
            item = await self._next_item(pace.until_stalled)
        if not self._frames_sent:
            yield _SILENCE  # as a call with no audio at all is an error

    async def _next_item(self, patience: float) -> CallerFrame | DeferredAction | None:
        """None stands for a frame of silence, which is due in `patience` seconds."""
        if len(self._in_flight) > _MAX_IN_FLIGHT:  # actions, which only frames can bring back
            return None
        if not self._feed.empty():
            return self._feed.get_nowait()
        is_quiet = self._frames_sent - self._last_activity >= _QUIET_FRAMES
        may_rest = is_quiet and not self.responses.is_awaited
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if may_rest else patience):
                return await self._feed.get()
        return None
