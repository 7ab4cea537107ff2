"""One utterance's token streams, step by step: what goes into the model, and the frames out."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from antiphon.frames import Codes
from antiphon_lm.families.kyutai_tts.config import KyutaiConfig
from antiphon_lm.families.kyutai_tts.script import ABSENT, NEXT_WORD, Aligner, Script, TextPair

_FINAL_PADDING = 4  # steps that follow the last word's audio


@dataclass(frozen=True)
class History:
    """How far a resumed utterance had got. A new one has got nowhere."""

    frames: int
    codes: Codes  # [the last of those frames, codebooks]
    advances: Collection[int]  # the aligner's


@dataclass(frozen=True)
class SpeechFrame:
    index: int  # negative in a recorded voice
    codes: list[int]
    is_last: bool


class Timeline:
    """Keeps an utterance's recent tokens on the host, and applies the streams' delays.

    The text starts after any recorded voice, at step `len(lead_in)`. Frame n is drawn `audio_delay`
    steps after step n, and each codebook later again by its own delay. Draws for frames that are
    already known, from a voice or a history, are replaced. The steps in which everything is known
    are not drawn at all: `prefill_step` gives their inputs, for a prefill.
    """

    def __init__(
        self,
        config: KyutaiConfig,
        script: Script,
        lead_in: Codes,  # [frames, the codebooks to generate]
        history: History,
        seed: int | None,
    ) -> None:
        codebooks = lead_in.shape[1]
        self.aligner = Aligner(script, config.words_ahead)
        self.lead_in, self.lead = lead_in, config.lead
        self._config = config
        self._history = history
        self._text_start = len(lead_in)
        self._step = 0

        is_whole = len(history.codes) == history.frames
        self._known = np.concatenate([lead_in, history.codes]) if is_whole else history.codes
        self._known_end = len(lead_in) + history.frames
        self._known_start = self._known_end - len(self._known)
        self._first_prefilled = 0 if is_whole else self._known_start + config.audio_delay
        self._first_drawn = self._known_end + (config.audio_delay if history.frames else 0)
        self._generator = np.random.PCG64(seed).advance(self._first_drawn * len(config.delays))

        self._delays = np.array([config.delays[0], *config.delays])  # of each input stream
        self._start_tokens = np.full(len(self._delays), config.codebook_size)
        self._start_tokens[:2] = config.text_vocabulary, ABSENT
        self._lags = config.audio_delay + self._delays[2 : 2 + codebooks]  # of each draw
        self._columns = np.arange(codebooks)
        self._latest = np.full(len(self._delays), ABSENT)  # the last step's text and codes
        self._draws = np.full((max(config.delays) + 1, codebooks), ABSENT)  # a ring, by step

    @property
    def is_prefilling(self) -> bool:
        return self._step < self._first_drawn and not self.is_over

    @property
    def can_step(self) -> bool:
        return self._step < self._text_start or self.aligner.can_step

    @property
    def is_over(self) -> bool:
        end, config = self.aligner.end, self._config
        tail = max(config.audio_delay + _FINAL_PADDING, config.lead)
        return end is not None and self.aligner.steps >= end + tail

    @property
    def codebooks_to_draw(self) -> int:
        """None are needed until the audio has caught up with the start of the text."""
        return len(self._columns) if self.aligner.steps >= self._config.audio_delay else 0

    def prefill_step(self) -> Codes | None:
        """Takes a step that needs no model. Returns its inputs, unless it is before the history."""
        inputs = self.inputs() if self._step >= self._first_prefilled else None
        text = (ABSENT, ABSENT)
        if self._step >= self._text_start:
            text = self.aligner.step(self.aligner.steps in self._history.advances)
        if self._step + 1 >= self._first_prefilled:
            self._record(text, np.zeros(0, np.int64))
        self._step += 1
        return inputs

    def inputs(self) -> Codes:
        """The next step's tokens [rows per caller, streams]."""
        rows = [self._latest]
        if self._config.rows_per_caller == 2:  # without the text and the recorded voice
            is_heard = self._step > self._text_start + self._config.audio_delay + self._delays
            is_heard[:2] = False
            rows.append(np.where(is_heard, self._latest, ABSENT))
        return np.where(self._step <= self._delays, self._start_tokens, rows)

    def texts(self) -> tuple[TextPair, TextPair]:
        """The next step's text if the model pads, and if it asks for a word."""
        return self.aligner.preview(self._asks(False)), self.aligner.preview(self._asks(True))

    def random_bits(self) -> NDArray[np.uint64]:
        """For the next step's draws. Every step takes as many, whichever of them it uses."""
        return self._generator.random_raw(len(self._config.delays))

    def step(self, drawn: Codes) -> SpeechFrame | None:
        """Takes the model's draws, text first, and returns any frame that they complete."""
        self._record(self.aligner.step(self._asks(drawn[0] == NEXT_WORD)), drawn[1:])
        frame, self._step = self._step - self.lead, self._step + 1
        if frame < 0:
            return None
        codes = self._draws[(frame + self._lags) % len(self._draws), self._columns]
        return SpeechFrame(frame - self._text_start, codes.tolist(), self.is_over)

    def _asks(self, drawn: bool) -> bool:
        """Whether the model asks for a word. What it had decided before a resume still holds."""
        history, step = self._history, self.aligner.steps
        was_decided = history.frames and step < history.frames + self.lead
        return step in history.advances if was_decided else bool(drawn)

    def _record(self, text: TextPair, drawn: Codes) -> None:
        codes, count = self._draws[self._step % len(self._draws)], len(self._columns)
        codes[:] = drawn[:count] if len(drawn) >= count else ABSENT
        if self._step < self._known_end + self.lead:
            frames = self._step - self._lags
            codes[frames < self._known_start] = ABSENT
            known = (self._known_start <= frames) & (frames < self._known_end)
            codes[known] = self._known[frames[known] - self._known_start, self._columns[known]]
        self._latest[:2], self._latest[2 : 2 + count] = text, codes
