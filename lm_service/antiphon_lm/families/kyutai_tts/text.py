"""Turns an utterance's text, as it arrives, into the words and breaks of its script."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from antiphon.errors import InvalidInput
from antiphon.frames import FRAME_RATE
from antiphon.reasoning import ReasoningFilter
from antiphon.v1.speech_pb2 import SpeakConfig
from antiphon_lm import digits
from antiphon_lm.families.kyutai_tts.script import NEXT_WORD, SPEAKER_TOKENS, Entry, Script
from antiphon_lm.spoken_text import Phrase, Reading, TextReader
from antiphon_lm.text import Vocabulary

_TURN_TAG = re.compile("<turn ?/>")
_UNFINISHED_TAG = re.compile(r"<(?:t|tu|tur|turn ?/?)?\Z")
# The model's training text had none of these.
_REPLACEMENTS = str.maketrans({"\N{RIGHT SINGLE QUOTATION MARK}": "'", ":": " ", "(": "", ")": ""})


@dataclass(frozen=True)
class Line:
    """A phrase as the model is given it, and which speaker says it."""

    phrase: Phrase
    speaker: int

    @property
    def words(self) -> list[str]:
        return self.phrase.text.translate(_REPLACEMENTS).split()


class TurnReader:
    """Reads arriving text in which `<turn/>` changes the speaker. Each turn is a text by itself."""

    def __init__(self, config: SpeakConfig, server_language: str | None) -> None:
        # The model reads numerals itself, in either of its languages. So they are put into words
        # only if the caller or the server's flag says that the text is English.
        self._reading = Reading.of(config, server_language or "")
        self._reader = TextReader(self._reading)
        self._reasoning = ReasoningFilter()
        self._speaker = 0
        self._held = ""  # what may be the start of a tag

    def read(self, text: str, is_last: bool) -> Iterator[Line]:
        """A tag in a chat model's reasoning is no turn, or the rest of that would be spoken."""
        parts = self._reasoning.split(text, is_last) if self._reading.clean else [(text, False)]
        for part, is_reasoning in parts:
            if is_reasoning:
                held, self._held = self._held, ""
                yield from self._read_turn(held + part, is_over=False)
            else:
                yield from self._read_turns(part, is_last=False)
        if is_last:
            yield from self._read_turns("", is_last=True)

    def _read_turns(self, text: str, is_last: bool) -> Iterator[Line]:
        *turns, rest = _TURN_TAG.split(self._held + text)
        for turn in turns:
            yield from self._read_turn(turn, is_over=True)
            self._reader, self._speaker = TextReader(self._reading), 1 - self._speaker
        unfinished = None if is_last else _UNFINISHED_TAG.search(rest)
        self._held = unfinished[0] if unfinished else ""
        yield from self._read_turn(rest.removesuffix(self._held), is_last)

    def _read_turn(self, text: str, is_over: bool) -> Iterator[Line]:
        self._reader.add(text)
        if is_over:
            self._reader.close()
        while phrase := self._reader.take():
            yield Line(phrase, self._speaker)


class ScriptWriter:
    """Adds lines to a script. Each word is tokenized by itself, as in training."""

    def __init__(self, vocabulary: Vocabulary, speakers: int, knows_only_digits: bool) -> None:
        """`speakers` is how many voices the model attends to: none, if it continues a recording."""
        self.script = Script()
        self._vocabulary = vocabulary
        self._speakers = speakers
        self._last_speaker: int | None = None
        self._knows_only_digits = knows_only_digits
        self._source = ""  # that no word has taken yet

    def finish(self) -> None:
        words = [word.text for word in self.script.words] if self._knows_only_digits else []
        if words and not any(map(digits.has_digit, words)):
            raise InvalidInput(
                f"this model would say none of the text: {digits.REMARK}. For other words, use "
                "kyutai/pocket-tts"
            )
        self.script.complete()

    def add(self, line: Line) -> None:
        self._source += line.phrase.source
        if line.phrase.pause:
            self.script.add(Entry("", (), round(line.phrase.pause * FRAME_RATE)))
        for word in line.words:
            if line.speaker >= max(self._speakers, 1):
                raise InvalidInput(
                    "the text has a <turn/>, but there is no second voice to take it"
                )
            # The tokenizer's "unknown" is the token that means "next word".
            tokens = [token for token in self._vocabulary.encode(word) if token != NEXT_WORD]
            if tokens and self._speakers and line.speaker != self._last_speaker:
                tokens.insert(0, SPEAKER_TOKENS[line.speaker])
                self._last_speaker = line.speaker
            if tokens:
                self.script.add(Entry(word, tuple(tokens), len(tokens), self._source))
                self._source = ""
