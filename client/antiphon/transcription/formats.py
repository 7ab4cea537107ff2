"""Writes a transcript as its events arrive."""

import html
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import asdict
from typing import IO, ClassVar, Literal, TypeAlias

from antiphon.printable import printable
from antiphon.results import TurnEnd, Word
from antiphon.transcription.labels import speaker_of
from antiphon.transcription.subtitles import Cue, PhraseBuilder, SpeakerCues, label, timestamp

FormatName: TypeAlias = Literal["text", "json", "jsonl", "srt", "vtt"]


class Format(ABC):
    """Writes one transcript in one format, an event at a time."""

    suffix: ClassVar[str]

    def __init__(self, out: IO[str], source: str) -> None:
        self._out = out
        self._source = source
        self.begin()

    @classmethod
    def render(cls, events: Iterable[Word | TurnEnd], source: str = "") -> str:
        """A whole transcript."""
        transcript = cls(out := io.StringIO(), source)
        for event in events:
            transcript.add(event)
        transcript.finish()
        return out.getvalue()

    def begin(self) -> None:  # noqa: B027
        """Writes what comes before the first event."""

    @abstractmethod
    def add(self, event: Word | TurnEnd) -> None: ...

    def finish(self) -> None:  # noqa: B027
        """Writes what comes after the last event, even if the audio was cut short."""


class Text(Format):
    """Plain text, with a line for each turn, or for each phrase of a labelled speaker."""

    suffix = ".txt"

    def begin(self) -> None:
        self._in_line = False
        self._phrases = SpeakerCues(PhraseBuilder)

    def add(self, event: Word | TurnEnd) -> None:
        if speaker_of(event) is not None:
            self._write(self._phrases.push(event))
        elif isinstance(event, Word):
            self._out.write(" " * self._in_line + printable(event.text))
            self._in_line = True
        else:
            self._end_line()

    def finish(self) -> None:
        self._write(self._phrases.finish())
        self._end_line()

    def _write(self, phrases: list[Cue]) -> None:
        self._out.writelines(f"{printable(_line(phrase))}\n" for phrase in phrases)

    def _end_line(self) -> None:
        self._out.write("\n" * self._in_line)
        self._in_line = False


class Json(Format):
    """One object, on one line. Only the text and the turn ends are held until the end."""

    suffix = ".json"

    def begin(self) -> None:
        self._has_words = False
        self._texts: list[str] = []
        self._phrases = SpeakerCues(PhraseBuilder)
        self._lines: list[str] = []  # in place of the texts, if speakers are labelled
        self._turn_ends: list[object] = []
        self._out.write(f'{{"file": {json.dumps(self._source)}, "words": [')

    def add(self, event: Word | TurnEnd) -> None:
        if is_labelled := speaker_of(event) is not None:
            self._lines += map(_line, self._phrases.push(event))
        elif isinstance(event, Word):
            self._texts.append(event.text)
        if isinstance(event, Word):
            self._out.write(", " * self._has_words + json.dumps(asdict(event)))
            self._has_words = True
        else:
            self._turn_ends.append(asdict(event) if is_labelled else event.time)

    def finish(self) -> None:
        self._lines += map(_line, self._phrases.finish())
        text = json.dumps(" ".join(self._texts) or "\n".join(self._lines))
        self._out.write(f'], "turn_ends": {json.dumps(self._turn_ends)}, "text": {text}}}\n')


class JsonLines(Format):
    """A line for each event, for programs that follow live audio."""

    suffix = ".jsonl"

    def add(self, event: Word | TurnEnd) -> None:
        kind = "word" if isinstance(event, Word) else "turn_end"
        self._out.write(json.dumps({"file": self._source, "type": kind, **asdict(event)}) + "\n")


class Subtitles(Format):
    """The base of the subtitle formats, which write numbered, timed cues."""

    decimal_mark: ClassVar[str]

    def begin(self) -> None:
        self._cues = SpeakerCues()
        self._count = 0

    @abstractmethod
    def escape(self, line: str) -> str:
        """The line, with nothing left that a player would take for markup or a timing."""

    @abstractmethod
    def name(self, speaker: str) -> str:
        """What goes before the text of a speaker's cue."""

    def add(self, event: Word | TurnEnd) -> None:
        self._write(self._cues.push(event))

    def finish(self) -> None:
        self._write(self._cues.finish())

    def _write(self, cues: list[Cue]) -> None:
        for cue in cues:
            self._count += 1
            start, end = (timestamp(time, self.decimal_mark) for time in (cue.start, cue.end))
            text = "\n".join(self.escape(printable(line)) for line in cue.lines)
            name = "" if cue.speaker is None else self.name(self.escape(printable(cue.speaker)))
            self._out.write(f"{self._count}\n{start} --> {end}\n{name}{text}\n\n")


class Srt(Subtitles):
    suffix = ".srt"
    decimal_mark = ","
    # SRT has no escapes, so what players read as markup is swapped for its full-width form.
    _FULL_WIDTH: ClassVar = {ord(character): ord(character) + 0xFEE0 for character in "<>{}\\"}

    def escape(self, line: str) -> str:
        return line.translate(self._FULL_WIDTH)

    def name(self, speaker: str) -> str:
        return label(speaker)


class Vtt(Subtitles):
    suffix = ".vtt"
    decimal_mark = "."

    def begin(self) -> None:
        super().begin()
        self._out.write("WEBVTT\n\n")

    def escape(self, line: str) -> str:
        return html.escape(line, quote=False)

    def name(self, speaker: str) -> str:
        return f"<v {speaker}>"


def _line(phrase: Cue) -> str:
    return label(phrase.speaker) + " ".join(phrase.lines)


FORMATS: dict[FormatName, type[Format]] = {
    "text": Text,
    "json": Json,
    "jsonl": JsonLines,
    "srt": Srt,
    "vtt": Vtt,
}
BY_SUFFIX = {format.suffix: format for format in FORMATS.values()}
