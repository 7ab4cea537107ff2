"""Runs one call of an agent: a frame of its speech, or of silence, for each frame of the line."""

import asyncio
import math
from collections.abc import AsyncGenerator, Callable, Coroutine, Mapping
from typing import Any, TypedDict

import numpy as np

from antiphon.agents.call import Agent, AgentCall, OnTransfer
from antiphon.agents.ear import Ear
from antiphon.agents.line import Line
from antiphon.agents.observer import Observer
from antiphon.agents.playback import Playback
from antiphon.agents.runner import AgentRunner
from antiphon.agents.turn_taking import TurnTaking
from antiphon.agents.turns import Turn, Turns
from antiphon.agents.voice import Voice
from antiphon.audio.output import OutputFormat
from antiphon.audio.samples import Encoding
from antiphon.audio.source import AudioSource, Pcm
from antiphon.calls.context import CallContext
from antiphon.calls.needs import need_of
from antiphon.calls.pace import Pace
from antiphon.calls.tenant import InputMeter, current_tenant
from antiphon.errors import Error, InvalidInput
from antiphon.frames import FRAME_RATE, NO_AUDIO, Samples, frames_covering, silent_frame
from antiphon.options import check_keywords
from antiphon.results import Chunk, Event, KeyPress, Marker
from antiphon.tasks import Changes
from antiphon.transcription.turns import TurnRule
from antiphon.wire.metadata import checked_call_id

USUAL_TIMEOUT = 30.0  # seconds
_LONGEST_BACKLOG = frames_covering(30)  # at the speech-to-text model
_LONGEST_FAREWELL = frames_covering(300)  # after the line has ended
_NO_CODES = np.zeros(0, np.int64)


class AgentOptions(TypedDict, total=False):
    """The keyword arguments of `run_agent`."""

    encoding: Encoding  # of audio that is given as bytes; "pcm16" by default
    output_rate: int | None  # of each chunk's `data`, as for `stream`
    output_encoding: Encoding
    turns: TurnRule | bool | None  # False ends a turn only at a `Marker(flush=True)`
    model: str | None  # that speaks
    reserve_voice: bool  # False takes that model's slot only once there is something to say
    transcribe: str | None  # the model that listens
    id: str | None
    parameters: Mapping[str, str]  # for `call.parameters`
    on_transfer: OnTransfer | None  # is given the number, and carries `call.transfer` out
    timeout: float  # seconds for which the agent may neither speak nor listen; 30 by default


class AgentLoop:
    """Checks its arguments on construction, before any service is asked for anything."""

    def __init__(
        self,
        context: CallContext,
        agent: Agent,
        line: Pcm,
        sample_rate: float | None,
        options: AgentOptions,
        observer: Observer,
    ) -> None:
        check_keywords(options, AgentOptions)
        self._context, self._options, self._observer = context, options, observer
        self._changes = changes = Changes()
        call_id, parameters = checked_call_id(options.get("id")), options.get("parameters", {})
        self._turns = Turns(changes)
        self.playback = Playback(changes, self._turns, observer)
        parts = (changes, self._turns, self.playback)
        self.call = AgentCall(call_id, parameters, options.get("on_transfer"), observer, *parts)
        self.runner = AgentRunner(agent, self.call, options.get("timeout", USUAL_TIMEOUT), *parts)
        self.voice = Voice(context, options.get("model"), call_id, changes, self.playback)
        self.supplied = 0.0  # seconds of silence that stood in for the line
        self._source = AudioSource(line, sample_rate, options.get("encoding", "pcm16"))
        self._line = Line(self._source, changes)
        self._tenant, self._meter = current_tenant.get(), InputMeter()
        rate, encoding = options.get("output_rate"), options.get("output_encoding", "pcm16")
        self._output = OutputFormat(rate, encoding)
        self._tasks: list[asyncio.Task[None]] = []
        self._failure: BaseException | None = None
        self._heard: list[Event] = []  # since the last chunk
        self._frames_after_line = 0

    async def chunks(self) -> AsyncGenerator[Chunk, None]:
        """The line is first read, and the agent started, once the call has all its slots."""
        try:
            await self._open()
            self._start(self._line.read())
            self.runner.start()
            self._pace, index = Pace(cushion=0.24, longest_block=1), 0
            while index != self._context.options.max_frames:
                if (frame := await self._next_frame()) is None:
                    return
                yield self._play(index, frame)
                index += 1
        finally:
            self._meter.reach(self._source.seconds)
            self.playback.end()
            self._turns.end()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(self.runner.stop(), *self._tasks, return_exceptions=True)

    async def until_idle(self) -> None:
        """Returns once the agent has nothing to say, and is waiting for the caller."""
        await self._changes.until(lambda: self._turns.is_awaited and not self.playback.queue)

    def change_turns(self, turns: TurnRule | bool | None) -> None:
        self._options["turns"] = turns
        if self._tasks:
            self.turn_taking.pauses.follow(turns)

    def add_typed_turn(self, text: str) -> None:
        self._turns.add(Turn("caller", text, self.turn_taking.now, self.turn_taking.now))

    async def _open(self) -> None:
        context, options, changes = self._context, self._options, self._changes
        stt = await context.route(need_of("transcribe", options.get("transcribe")))
        self._meter = InputMeter(stt.info.model)
        self._ear = ear = Ear(context, stt, self.call.id, changes)
        self.turn_taking = TurnTaking(ear, self.playback, self._turns, self._note_heard)
        self.turn_taking.pauses.follow(options.get("turns"))
        self._start(ear.run(self.turn_taking.hear))
        self._start(self.voice.run(reserves := options.get("reserve_voice", True)))
        await self._until(lambda: ear.is_open and (self.voice.is_open or not reserves))

    def _start(self, job: Coroutine[Any, Any, None]) -> None:
        """Runs a job until the call ends. Its failure ends the call."""

        def on_done(task: asyncio.Task[None]) -> None:
            failure = Error("the call was cancelled") if task.cancelled() else task.exception()
            self._failure = self._failure or failure
            self._changes.notify()

        self._tasks.append(task := asyncio.create_task(job))
        task.add_done_callback(on_done)

    async def _until(self, condition: Callable[[], object], seconds: float = math.inf) -> None:
        await self._changes.until(lambda: self._failure or condition(), seconds)
        if self._failure:
            raise self._failure

    @property
    def _is_over(self) -> bool:
        runner, is_late = self.runner, self._frames_after_line > _LONGEST_FAREWELL
        has_finished = runner.has_returned and not self.playback.queue
        return has_finished or bool(runner.error) or self.call.is_transferred or is_late

    @property
    def _needs_frames(self) -> bool:
        """Whether something cannot go on without them, if the line has stalled."""
        return self.playback.is_ready or self.turn_taking.needs_audio or bool(self._heard)

    @property
    def _may_hurry(self) -> bool:
        """Whether nothing would change if a frame that is early were kept until its time."""
        agent_is_ready = self.playback.is_ready if self.playback.queue else self._turns.is_awaited
        return (agent_is_ready and not self._ear.backlog) or self._is_over

    async def _next_frame(self) -> Samples | None:
        """The line's next frame, or silence in its place. None ends the call."""
        line, pace = self._line, self._pace
        await self._until(lambda: self._ear.backlog < _LONGEST_BACKLOG)
        while not self._is_over:
            if marker := line.take_marker():
                await self._act_on(marker)
            elif line.has_ended and not (line.items or self._frames_after_line):
                await self._act_on(None)
                self._turns.end()
                self._frames_after_line = 1
            elif line.items or line.has_ended:
                await self._until(lambda: self._may_hurry, pace.until_due)
                if self._is_over:
                    break
                pace.count_frame(is_supplied=False)
                self._frames_after_line += not line.items
                return line.take_frame()
            elif self._needs_frames and pace.until_stalled <= 0:
                await self._until(lambda: not self._ear.backlog, pace.until_due)
                pace.count_frame(is_supplied=True)
                self.supplied += 1 / FRAME_RATE
                return silent_frame()
            else:
                await self._wait_for_line()
        return None

    async def _wait_for_line(self) -> None:
        line, needed = self._line, self._needs_frames
        await self._until(
            lambda: line.items or line.has_ended or self._is_over or self._needs_frames != needed,
            self._pace.until_stalled if needed else math.inf,
        )

    async def _act_on(self, marker: Marker | None) -> None:
        """None is the end of the line, which ends the caller's turn too."""
        now, ends_turn = self.turn_taking.now, marker is None or marker.flush
        if ends_turn:
            self._ear.flush(now)
            await self._until(lambda: not self._ear.backlog)
            self._pace.hurry(is_audio_over=True)
        if marker:
            self._note_heard(marker)
        if isinstance(marker, KeyPress):
            if not (isinstance(marker.id, str) and marker.id):
                raise InvalidInput(f'a key must be a string, such as "0", not {marker.id!r}')
            self._turns.add(Turn("caller", "", now, now, key=marker.id))
        if ends_turn:
            self.turn_taking.end_turn()

    def _note_heard(self, event: Event) -> None:
        self._heard.append(event)
        self._observer.on_heard(event)

    def _play(self, index: int, frame: Samples) -> Chunk:
        turn_taking, now = self.turn_taking, self.turn_taking.now
        turn_taking.push(frame)
        audio, text = self.playback.play(now, turn_taking.caller_has_floor)
        self._meter.reach(self._source.seconds)
        if audio is not None:
            self._tenant.count(self.voice.model.model, spoken=1 / FRAME_RATE)
        audio = silent_frame() if audio is None else audio
        turn_taking.echo.note_played(audio)
        heard, self._heard = self._heard, []
        return Chunk(
            index,
            audio,
            text,
            text_token=None,
            codes=_NO_CODES,
            pause=NO_AUDIO,
            lag=self._ear.lag,
            data=self._output.convert(audio),
            heard=heard,
            caller_is_talking=turn_taking.is_loud,
            caller_audio=frame,
        )
