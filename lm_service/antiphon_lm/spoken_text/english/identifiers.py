"""What names a thing rather than counts it: addresses, telephone numbers, versions and codes."""

import re

from antiphon_lm.spoken_text.english.numerals import (
    NUMBER,
    YEAR,
    cardinal,
    decimal,
    digits,
    pair,
    year,
)
from antiphon_lm.spoken_text.english.rules import END, Match, rule, words

_ENDINGS = (
    "com|org|net|edu|gov|mil|int|info|biz|io|ai|co|dev|app|me|tv|ly|gg|xyz|tech|us|uk|ca|au|nz|de"
    "|fr|es|nl|eu|ch|cz|pl|ru|jp|cn|br|py|js|ts|tsx|jsx|rs|rb|cpp|java|sh|md|txt|pdf|docx?|xlsx?"
    "|csv|json|ya?ml|toml|xml|html?|css|png|jpe?g|gif|svg|wav|mp[34]|zip|tar|gz|exe|log|env|cfg|ini"
)
_SEPARATORS = {
    ".": "dot", "/": "slash", "@": "at", "-": "dash", "_": "underscore", "+": "plus", ":": "colon",
    "~": "tilde", "%": "percent", "=": "equals",
}  # fmt: skip
_PATH = r"(?:/[\w.~%+=@-]{0,80}\w)"
_BEFORE_CODES = r"(?i:zip|code|pin|otp|ext|extension|id|account|tracking|confirmation)"
_BEFORE_VERSIONS = r"[Vv]ersion|[Ss]ection|Python|Ubuntu|iOS|macOS|Android|CUDA|Node"

LEADERS = rf"{_BEFORE_CODES}|{_BEFORE_VERSIONS}|[Nn]o|pp?|[Cc]all|[Dd]ial"
LEADERS += "|[A-Z]{2}"  # a state, before its ZIP code


def _address(address: Match) -> str:
    parts = re.findall(r"[0-9]+|[^\W\d_]+|.", address[0])
    return " ".join(_SEPARATORS.get(part) or _short(part) for part in parts)


def _short(part: str) -> str:
    """A run of letters or of digits within a name."""
    if not (part.isascii() and part.isdigit()):
        return part
    if len(part) < 3:
        return cardinal(part)
    return year(part) if re.fullmatch(YEAR, part) else digits(part)


def _in_groups(number: Match) -> str:
    groups = ", ".join(map(digits, re.findall("[0-9]+", number[0])))
    return words(number[0].startswith("+") * "plus", groups)


def _long_in_groups(number: Match) -> str | None:
    groups = re.findall("[0-9]+", number[0])
    are_years = all(re.fullmatch(YEAR, group) for group in groups)
    return _in_groups(number) if len("".join(groups)) >= 8 and not are_years else None


def _code(code: Match) -> str:
    leader = re.sub(r"^[Ee]xt\b\.?", "extension", code.string[code.start() : code.start(2)])
    return leader.removesuffix("#") + digits(code[2])


def _dotted(written: str) -> str:
    return " point ".join(map(cardinal, written.split(".")))


def _ip_address(address: Match) -> str:
    host = " dot ".join(map(_short, address[1].split(".")))
    return words(host, address[2] and f"port {digits(address[2])}")


def _in_name(number: Match) -> str:
    """Digits beside letters, as in `H2O`, `A320` or `1080p`."""
    written = number[0]
    if "." in written or "," in written or written.endswith("00"):
        return decimal(written)
    if len(written) in (3, 4) and written[0] != "0":
        return f"{cardinal(written[:-2])} {pair(written[-2:], 'hundred')}"
    return _short(written)


ADDRESSES = [
    rule(r"(?<![\w.+-])\w[\w.+-]{0,63}+@(?:[\w-]{1,63}+\.){1,6}[a-zA-Z]{2,24}", _address),
    rule(rf"""(?<![\w.-])(?:(?:\w[\w-]{{0,62}}+\.){{1,6}}(?:(?:{_ENDINGS})\b|[a-z]{{2,12}}(?=/\w))
         |localhost(?=[:/]\w))(?::[0-9]{{2,5}})?{_PATH}{{0,12}}""", _address),
    rule(rf"(?<![^\s(\"])(?:~|\.\.?)?(?=/\.?[a-zA-Z]){_PATH}{{1,12}}", _address),
]  # fmt: skip

NUMBERS = [
    # Telephone numbers: North American, international, and national with a leading zero.
    rule(rf"(?:1[-. ])?(?:\([0-9]{{3}}\)\ ?|[0-9]{{3}}[-. ])[0-9]{{3}}[-. ][0-9]{{4}}{END}",
         _in_groups),
    rule(rf"\+[0-9]{{1,15}}+(?:[-. ]?\([0-9]{{1,4}}\)|[-. ]?[0-9]{{1,10}}+){{0,6}}{END}",
         _long_in_groups),
    rule(rf"\(?0[0-9]{{1,4}}\)?(?:[ -][0-9]{{2,8}}+){{1,4}}{END}", _long_in_groups),
    rule(r"1-8[0-9]{2}(?=-[A-Z])", _in_groups),
    # Cards, serial numbers, and local numbers or ZIP codes, but not the range 500-1000.
    rule(rf"[0-9]{{4}}(?:\ [0-9]{{4}}){{3}}{END}", _long_in_groups),
    rule(rf"[0-9]{{1,12}}+(?:-[0-9]{{1,12}}+){{2,8}}{END}", _in_groups),
    rule(rf"(?![0-9]{{2}}0-[0-9]{{2}}[05]0)(?:[0-9]{{3}}|[0-9]{{5}})-[0-9]{{4}}{END}", _in_groups),
    rule(rf"\b({_BEFORE_CODES})(?:\.|:|\ is)?\ \#?([0-9]{{3,20}}){END}", _code),
    rule(rf"\b([A-Z]{{2}})\ ([0-9]{{5}}){END}(?!-)", _code),
    rule(rf"\b([Cc]all|[Dd]ial)\ ([1-9]11|999|112){END}", _code),
    rule(rf"\#([0-9]{{4,20}}){END}", lambda code: f"number {digits(code[1])}"),
    rule(r"([0-9]{1,3}(?:\.[0-9]{1,3}){3})(?::([0-9]{2,5}))?(?![0-9]|\.[0-9])", _ip_address),
    rule(rf"\b({_BEFORE_VERSIONS})\ v?([0-9]{{1,4}}(?:\.[0-9]{{1,6}}+){{1,5}})",
         lambda version: f"{version[1]} {_dotted(version[2])}"),
    rule(r"\b[vV]([0-9]{1,4}+(?:\.[0-9]{1,6}+){1,5}|(?<=v)[0-9]{1,2}\b)",
         lambda version: f"version {_dotted(version[1])}"),
    rule(r"[0-9]{1,4}(?:\.[0-9]{1,6}+){2,5}", lambda version: _dotted(version[0])),
    rule(r"\b[Nn]o\.\ ?(?=[0-9])", lambda _: "number "),
    rule(r"\b(pp?)\.\ ?(?=[0-9])", lambda found: "page " if found[1] == "p" else "pages "),
    rule(rf"(?<=[^\W\d_]){NUMBER}", _in_name),
]  # fmt: skip

MIXED = [rule(NUMBER, _in_name)]
