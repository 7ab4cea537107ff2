"""Follows Markdown's blocks a token at a time, and says what is read of each token.

A Markdown library needs the whole document, and gives no positions within a line. Speech must
start before the text ends, and must know which part of the text it has reached.
"""

import re
import unicodedata
from enum import Enum, auto

from antiphon_lm.spoken_text import maths, ssml
from antiphon_lm.spoken_text.hyphens import join_broken_words
from antiphon_lm.spoken_text.inline import clean_inline, drop_control_codes
from antiphon_lm.spoken_text.punctuation import DASHES
from antiphon_lm.spoken_text.reading import Reading
from antiphon_lm.spoken_text.tokens import BLOCK_TAG, Token

_LINE_END = re.compile(r"\r\n|[\n\r\v\f\x85\u2028\u2029]")
_FENCE = re.compile(r"(`{3,}+|~{3,}+)[^`~]*")
_BULLET = re.compile(rf"[-*+•◦▪‣·●○■{DASHES}]|\[[xX]?\]")
_NUMBER = re.compile(r"[*_]{0,2}([0-9]{1,3})\\?[.)][*_]{0,2}")
_RULE = re.compile(r"[-=_*+|:]{2,}")  # also the line under a heading, or under a table's head
_DEFINITION = re.compile(r"\[[0-9]{1,3}\]:")  # of a numbered link
_SPAN = re.compile(f"{ssml.ELEMENT} | {maths.FORMULA}", re.VERBOSE | re.DOTALL)
# In a table's cell, these are its whole meaning.
_TICKS = dict.fromkeys("✅✓✔☑", "yes") | dict.fromkeys("❌✗✘✖", "no")


class _Block(Enum):
    PARAGRAPH = auto()
    QUOTE = auto()
    ITEM = auto()
    LINE = auto()  # a heading or a line of code, which ends with its line
    ROW = auto()
    UNREAD = auto()  # the rest of a fence's line, or of a link's definition


class PlainText:
    """Reads every token as it is. Only a blank line starts a new block."""

    def __init__(self) -> None:
        self._gap = "\n"  # the white space since the last token

    def read(self, token: Token) -> tuple[str, bool]:
        """What is read of a token, and whether it starts a new block."""
        text = self._visible(token.text)
        self._gap += token.before
        if not text:
            self._gap += token.after
            return "", False
        gap, self._gap = self._gap, token.after
        return self._read(text, *_LINE_END.split(gap)[1:])

    def peek(self, text: str) -> str:
        """Roughly what would be read of a token that is not whole yet."""
        return text

    def has_ended_block(self, space: str) -> bool:
        """Whether the block looks finished, given the white space that has followed it."""
        return len(_LINE_END.findall(self._gap + space)) > (0 if self.is_in_line_block else 1)

    @property
    def is_in_line_block(self) -> bool:
        """Whether this is a heading, an item or a row, which lack the full stop that is heard."""
        return False

    def _visible(self, text: str) -> str:
        return text

    def _read(self, text: str, *indents: str) -> tuple[str, bool]:
        """`indents` has the white space of each line that has begun since the last token."""
        return " ".join(text.split()), len(indents) > 1


class Markdown(PlainText):
    """Reads the text of headings, lists, quotes, tables and code, without their marks."""

    def __init__(self, reading: Reading) -> None:
        super().__init__()
        self._reading = reading
        self._ticks = _TICKS if reading.language.is_english else {}
        self._is_ssml = self._is_struck = False
        self._block = _Block.PARAGRAPH
        self._fence = ""  # that opened the code block, if this is one
        self._in_code_span = False
        self._in_margin = True  # whether the line has had nothing but marks
        self._is_indented = False
        self._has_marker = False
        self._previous = ""  # token
        self._previous_read = ""
        self._last_number = 0  # of a list's item

    def peek(self, text: str) -> str:
        return clean_inline(self._visible(text), self._is_code)[0]

    @property
    def is_in_line_block(self) -> bool:
        return self._block in (_Block.ITEM, _Block.LINE, _Block.ROW)

    def _visible(self, text: str) -> str:
        return unicodedata.normalize("NFC", drop_control_codes(join_broken_words(text)))

    def _read(self, text: str, *indents: str) -> tuple[str, bool]:
        starts_block = bool(indents) and self._start_line(indents)
        self._is_ssml |= "<speak" in text
        if self._block is _Block.UNREAD:
            read = ""
        elif BLOCK_TAG.fullmatch(text) and not self._is_code:
            read, starts_block = "", starts_block or not self._is_strike_tag(text)
        elif self._in_margin:
            read, is_new = self._read_margin(text)
            starts_block |= is_new
        else:
            read = self._read_inline(text)
        self._previous, self._previous_read = text, read
        return read, starts_block

    @property
    def _is_code(self) -> bool:
        return self._in_code_span or bool(self._fence)

    def _is_strike_tag(self, tag: str) -> bool:
        """`<s>` is a sentence in SSML, but within a sentence of HTML it strikes words out."""
        if tag == "<s>":
            self._is_struck = not self._is_ssml and self._previous_read[-1:].isalnum()
        return tag in ("<s>", "</s>") and self._is_struck

    def _start_line(self, indents: tuple[str, ...]) -> bool:
        """Returns whether the last block is over, whatever this line holds."""
        may_go_on = self._block in (_Block.PARAGRAPH, _Block.QUOTE, _Block.ITEM)
        is_over = len(indents) > 1 or self._in_margin or not may_go_on
        if is_over:
            self._block = _Block.LINE if self._fence else _Block.PARAGRAPH
            self._previous = ""
        self._in_margin, self._is_indented = True, bool(indents[-1])
        self._in_code_span = self._has_marker = False
        return is_over

    def _read_margin(self, text: str) -> tuple[str, bool]:
        """Reads a token before which the line has only marks."""
        fence = _FENCE.fullmatch(text)
        if fence and fence[1].startswith(self._fence):
            self._fence = "" if self._fence else fence[1]
            return self._mark(_Block.UNREAD)
        if self._fence:
            self._in_margin = False
            return ("" if text in ("#", "//", "$", ">>>") else self._read_inline(text)), False
        if not text.strip(">"):
            is_new = self._block is _Block.PARAGRAPH
            return self._mark(_Block.QUOTE) if is_new else ("", False)
        if not text.strip("#"):
            return self._mark(_Block.LINE)
        if _BULLET.fullmatch(text) or _RULE.fullmatch(text):
            return self._mark(_Block.ROW if "|" in text else _Block.ITEM)
        if _DEFINITION.fullmatch(text):
            return self._mark(_Block.UNREAD)
        if (number := _NUMBER.fullmatch(text)) and self._may_start_item(int(number[1])):
            self._last_number = int(number[1])
            self._mark(_Block.LINE if self._block is _Block.LINE else _Block.ITEM)
            return f"{number[1]}.", True
        read, self._in_margin = self._read_inline(text), False
        is_new = not self._has_marker and self._starts_paragraph(text, read)
        is_within_item = self._block is _Block.ITEM and self._is_indented
        if is_new and not is_within_item and self._block is not _Block.ROW:
            self._block = _Block.PARAGRAPH
        return read, is_new

    def _mark(self, block: _Block) -> tuple[str, bool]:
        self._block, self._has_marker = block, True
        return "", True

    def _may_start_item(self, number: int) -> bool:
        """A wrapped sentence may put `42.` first on a line, which starts no item."""
        is_mid_sentence = self._previous[-1:].isalnum() or self._previous.endswith(",")
        return number in (1, self._last_number + 1) or self.is_in_line_block or not is_mid_sentence

    def _starts_paragraph(self, text: str, read: str) -> bool:
        """Whether a line without a marker is new, rather than the rest of a wrapped one."""
        if self._block is _Block.ROW:
            return True
        if read[:1].islower():
            return False
        # A bold title, a label, or a line that ends in an emoji, is whole without a full stop.
        was_whole = self._previous.endswith(("**", "__", ":")) or not self._previous_read
        is_label = text.startswith("**") or not read
        return was_whole or is_label or (self._block is _Block.ITEM and not self._is_indented)

    def _read_inline(self, text: str) -> str:
        if not self._is_code:
            if text == "*" and self._previous[-1:].isdigit():
                return text
            is_cell_start = self._block is _Block.ROW and self._previous.endswith("|")
            if _RULE.fullmatch(text) or (is_cell_start and not text.strip(f"-{DASHES}")):
                return "," if text == "--" or "|" in text else ""
            if is_cell_start and (answer := self._ticks.get(text.rstrip("\ufe0f"))):
                return answer
            if text == "#" and self._block is _Block.LINE:
                return ""
            text = _SPAN.sub(self._read_span, text)
        read, in_code = clean_inline(text, self._is_code)
        self._in_code_span = in_code and not self._fence
        if "|" in text and "," in read and (self._in_margin or text == "|"):
            self._block = _Block.ROW
        return read

    def _read_span(self, span: re.Match[str]) -> str:
        read = ssml.read_element if span[0][0] == "<" else maths.read_formula
        return read(span[0], self._reading)
