"""Finds the caller's turns in a conversation.

A turn starts by its loudness. Its words come about a second late, and a client that learnt of the
turn only then would interrupt the model's answer to it.
"""

from collections import deque
from dataclasses import replace

from antiphon import FRAME_RATE, Chunk, TurnEnd, Word
from antiphon.audio.activity import TALK_FRAMES
from antiphon.frames import frames_covering
from antiphon.v1.lm_pb2 import MODEL_KIND_DIALOGUE
from antiphon_gateway.lines import is_speech
from antiphon_gateway.routes.realtime.plan import Plan
from antiphon_gateway.routes.realtime.turns import CallerTurns

_LONGEST_WORD = 13  # frames from a word's start until the transcriber has surely given it
_LONGEST_PAUSE = 2.0  # seconds; it ends a turn that the pause heads do not, such as a cough
_SLACK = 5  # frames by which loudness and the pause heads may differ on where speech ended
_KEPT_FRAMES = 128
_NO_TRANSCRIBER = {
    "type": "transcription_error",
    "code": "unsupported_feature",
    "message": "no speech-to-text model is served that can listen to this conversation",
}


class Listening:
    """Follows one call. Its clock counts frames, including the silence that the gateway adds."""

    def __init__(self, turns: CallerTurns, plan: Plan) -> None:
        self.plan = plan
        self._turns, self._stt = turns, plan.transcriber
        self._times: deque[float] = deque(maxlen=_KEPT_FRAMES)  # the client's, at each frame's end
        self._frame, self._last_talk = 0, -_KEPT_FRAMES

    @property
    def frames_since_talk(self) -> int:
        return self._frame - self._last_talk

    def push(self, chunk: Chunk, seconds: float) -> None:
        """`seconds` of the client's audio have been heard, with this chunk's frame."""
        self._frame, is_talking = chunk.index, chunk.caller_is_talking
        self._times.append(seconds)
        detection, has_paused = self.plan.config.turn_detection, False
        if is_talking:
            self._last_talk = chunk.index
            if detection:  # a client would silence a translation that it heard being talked over
                is_dialogue = self.plan.model.kind == MODEL_KIND_DIALOGUE
                self._turns.begin(self._time_at(chunk.index - TALK_FRAMES), announce=is_dialogue)
        for event in chunk.heard:
            if isinstance(event, Word):
                self._last_talk = max(self._last_talk, int(event.end * FRAME_RATE))
                start = self._time_at(int(event.start * FRAME_RATE))
                self._turns.hear(replace(event, start=start), announce=False)
            elif isinstance(event, TurnEnd):
                has_paused = event.time * FRAME_RATE + _SLACK >= self._last_talk
        may_end = self._turns.is_open and not is_talking
        if detection and may_end and (has_paused or self._is_over(chunk, detection.silence)):
            self._turns.commit(seconds)
        if has_paused or not self._stt:
            self.settle()
        elif chunk.index >= (lag := self._stt.transcription.flush_frames + _LONGEST_WORD):
            self._turns.complete(until=self._time_at(chunk.index - lag))

    def settle(self) -> None:
        """Says that no more words will come for the turns that have been committed."""
        if self._stt:
            self._turns.complete()
        else:
            self._turns.give_up(None if self.plan.config.transcriber is None else _NO_TRANSCRIBER)

    def _is_over(self, chunk: Chunk, silence: float) -> bool:
        if self.plan.model.kind == MODEL_KIND_DIALOGUE and is_speech(chunk):
            silence = min(silence, _SLACK / FRAME_RATE)  # the model has taken its turn
        elif self._stt and self._stt.pause_heads:
            silence += _LONGEST_PAUSE
        return self.frames_since_talk >= frames_covering(silence)

    def _time_at(self, frame: int) -> float:
        return self._times[-1 - min(max(0, self._frame - frame), len(self._times) - 1)]
