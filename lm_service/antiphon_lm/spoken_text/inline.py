"""Takes out of one token what nobody would read aloud: control codes, emoji and inline markup."""

import html
import re
import unicodedata

_CONTROL = re.compile(
    r"""(?:\x1b\[|\x9b) [0-?]*+ [ -/]*+ [@-~]?         # a terminal's colours and cursor moves
      | \x1b\] [^\x07\x1b]*+ (?:\x07|\x1b\\)?          # its titles and links
      | \x1b [ -/]*+ [0-~]?
      | [\x00-\x08\x0e-\x1a\x7f-\x9f]
      | [\xad\u034f\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f]  # invisible
      | [\ufdd0-\ufdef\ufe00-\ufe0d\ufeff\ufff9-\uffff]
      | (?<![\u0600-\U0010ffff]) [\u200c\u200d]++      # joiners, but for scripts that need them""",
    re.VERBOSE,
)
# Emoji, arrows, box drawing, shapes and private icons. Joiners count only after one of them, as
# Persian and Hindi need theirs.
_PICTURES = (
    "©®™•‣\u2043\u2139\u2190\u2191\u2193-\u21d1\u21d3-\u21ff\u2300-\u23ff\u24c2\u2500-\u27bf"
    "\u2800-\u28ff\u2934\u2935\u2b00-\u2bff\u3030\u303d\u3297\u3299\u20e3\ue000-\uf8ff\ufe0e\ufe0f"
    "\U0001f000-\U0001faff\U000e0000-\U000e01ef"
)
_PICTURE = re.compile(f"[{_PICTURES}][{_PICTURES}\u200d]*+")
# Bold letters, ligatures, wide digits, subscripts and units in one character.
_STYLED = re.compile("[\U0001d400-\U0001d7ff\ufb00-\ufb06\uff10-\uff19₀-₉\u3380-\u33df]+")
_PLAIN_HYPHENS = str.maketrans("\N{HYPHEN}\N{NON-BREAKING HYPHEN}", "--")
_FACE = re.compile(r"[:;]-?[()DP]|:[a-z][a-z0-9_+-]{1,30}:")
_INLINE_TAGS = (
    "a|b|i|u|s|p|em|strong|code|kbd|mark|small|span|sub|sup|del|ins|pre|ul|ol|table|thead|tbody|td"
    "|th|blockquote|details|center|html|body|speak|emphasis|prosody|voice|lang|par|seq|w"
)
_ADDRESS = r"""
    (?P<url> (?<![a-zA-Z0-9])(?:(?:https?|ftp|wss?)://|www\.(?=\w))
             (?:[^\s<>()\[\]|`*"]|\([^\s()]*+\))++ )
  | (?P<email> (?<![\w.+-])(?:mailto:)?[a-zA-Z0-9][\w.+-]{0,63}+@[\w-]++\.[a-zA-Z0-9.-]++ )
  | (?P<ticks> `++ )
"""
_IN_CODE = re.compile(
    rf"{_ADDRESS} | (?P<gap> [_{{}}\[\]|\\]++|\(\)|<(?=\w)|(?<=\w)>|\#\#++)", re.X
)
_IN_PROSE = re.compile(
    rf"""{_ADDRESS}
  | \\(?P<escaped> [!#$%&+.<=>@~-] )
  | (?P<fraction> \\d?frac\{{(?P<above>\w{{1,9}})\}}\{{(?P<below>\w{{1,9}})\}} )
  | (?P<entity> &\#?\w{{1,10}}; )
  | (?P<cell> (?<!\\)\|++ | </t[dh]> )
  | (?P<gap> (?<=[^\W_])\\?_++(?=[^\W_]) | (?<=\w)\[(?![\^0-9]) | \\\|
            | (?<=[^\W\d])\*(?=\w) | \\(?=[a-zA-Z]) | [{{}}]++ )
  | (?P<kept> (?<=[0-9])\*(?=[0-9]) )
  | \]\( (?:[^()\[\]]|\[[^\[\]]*+\]|\([^()]*+\))*+ \)   # a link's target
  | \[\^[\w-]++\]:? | \[[1-9][0-9]?\](?![(\[][^0-9])   # a footnote, or a citation
  | \]\[[\w-]*+\]                                       # a link's reference
  | 【[^【】]*†[^【】]*+】
  | <!--(?:(?!-->|<!--).)*+--> | <(?:\?xml|!DOCTYPE)[^<>]*+> | <!\[CDATA\[ | \]\]>
  | <(?i:{_INLINE_TAGS})> | </[a-zA-Z][\w:-]*+>
  | <[a-zA-Z][\w:-]*+(?:\s*+/|\s++[\w:-]++\s*=[^<>]*+)>
  | \A>++(?=[^\W\d]|\*) | <(?=[a-zA-Z]) | (?<=[a-zA-Z])>
  | \\[()\[\]*_`] | \\\Z | !\[ | [\[\]*_]++ | ~~++ | \$\$ | \A\#\#++
    """,
    re.VERBOSE | re.DOTALL,
)
_URL_PARTS = re.compile(r"(?:\w+://)?(?:[^/@]*@)?(?:www\.)?([^/?#]*)([^?#]*)")
_LONGEST_PATH = 40  # characters of a URL's path that are worth hearing


def drop_control_codes(text: str) -> str:
    return _CONTROL.sub("", text).translate(_PLAIN_HYPHENS)


def clean_inline(text: str, in_code: bool) -> tuple[str, bool]:
    """What is read of a token, and whether a code span is open after it.

    The borders of a table's cells become commas.
    """
    if text.isascii() and text.isalnum():
        return text, in_code
    if _FACE.fullmatch(text) and not in_code:
        return "", in_code
    parts, position = [], 0
    while mark := (_IN_CODE if in_code else _IN_PROSE).search(text, position):
        parts += [text[position : mark.start()], _replacement(mark)]
        in_code ^= mark.lastgroup == "ticks"
        position = mark.end()
    text = _PICTURE.sub(" ", "".join(parts) + text[position:])
    text = _STYLED.sub(lambda styled: unicodedata.normalize("NFKC", styled[0]), text)
    return re.sub(r" (?=[,.;:!?)]+(?: |\Z))", "", " ".join(text.split())), in_code


def _replacement(mark: re.Match[str]) -> str:
    match mark.lastgroup:
        case "url":
            return _short_url(mark[0])
        case "email":
            return mark[0].removeprefix("mailto:")
        case "escaped" | "kept":
            return mark[mark.lastgroup]
        case "fraction":
            return f"{mark['above']}/{mark['below']}"
        case "entity":
            return drop_control_codes(html.unescape(mark[0]))
        case "cell":
            return ", "
        case "gap":
            return " "
    return ""


def _short_url(written: str) -> str:
    """A URL's host, with its path if that is short, and then any punctuation that followed it."""
    url = written.rstrip(".,;:!?'_")
    parts = _URL_PARTS.match(url)
    assert parts is not None
    host, path = parts.groups()
    path = path.rstrip("/") if len(path) <= _LONGEST_PATH else ""
    return host + path + written[len(url) :].replace("_", "")
