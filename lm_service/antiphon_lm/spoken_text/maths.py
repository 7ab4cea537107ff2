"""Finds formulas in LaTeX, tells them from prices, and reads them."""

import re
import unicodedata
from functools import cache
from typing import Any

from pylatexenc import latex2text

from antiphon_lm.spoken_text.english.numerals import NUMBER, decimal
from antiphon_lm.spoken_text.reading import Reading

_IN_BLOCK = r"(?:(?!\n\s*\n)[^$`\\]|\\[^)\]])*+"
_FUNCTIONS = "sin|cos|tan|log|exp|mod|max|min"
# Prose ends a formula that starts with a digit at once, so that a price is not kept waiting.
_PROSE = rf"\ (?!(?:{_FUNCTIONS})\b)[^\W\d_]{{3}}|\ (?:or|to|in|at|of|is|on|if)\ |!"
_MARKUP = r"</|<[a-zA-Z]{3}|\]\("
_IN_LINE = rf"(?:\\.|\{{[^{{}}$\n]*+\}}?|\.(?=\S)|(?!{_MARKUP})[^$`\n.?\\])"
_OPENED = rf"""(?<![\w$\\`)}}\]|])\$
    (?: (?=[0-9.])(?:(?!{_PROSE}){_IN_LINE})++ | (?=[^\W\d]|[\\({{|\[+-]){_IN_LINE}++ )"""
PRICE = re.compile(rf"\$[0-9][^$\\{{]{{0,100}}?(?:{_PROSE})")  # whatever text follows
UNFINISHED = rf"(?<![\w$`])\$\${_IN_BLOCK} | \\[(\[]{_IN_BLOCK} | {_OPENED}"
# As in Pandoc, a closing dollar sign follows no space, and no number follows it.
FORMULA = rf"""\$\$(?!\$){_IN_BLOCK}\$\$ | \\[(\[]{_IN_BLOCK}\\[)\]]
    | {_OPENED}(?<![\s(/,-])\$(?!\.[0-9])(?=th\b|\W|_|\Z)"""

_WORDS = {
    "^∘": "degrees", "^2": "squared", "^3": "cubed", "^": "to the power of", "_": "sub",
    "-": "minus", "\N{MINUS SIGN}": "minus", "+": "plus", "/": "over", "=": "equals",
    "!": "factorial", "'": "prime", "<": "is less than", ">": "is greater than",
    "∑": "the sum", "∏": "the product", "∫": "the integral", "∂": "partial", "∈": "is in",
    "lim": "the limit", "sin": "sine", "cos": "cosine",
    **dict.fromkeys("*·⋅\N{MULTIPLICATION SIGN}", "times"), **dict.fromkeys("()[]{}|&", ""),
}  # fmt: skip
_TERM = re.compile(rf"\^\s*(?:[23](?![0-9]|\.[0-9])|∘)|(?P<number>{NUMBER})|[a-zA-Z]+|\S")
_APPLIED = re.compile(r"(?<![a-zA-Z])([fghP]'*)\s*(?=\()")
_LIMITS = re.compile(r"([∑∏∫])\s*_([^^]{1,20})\^")
_LONG_POWER = re.compile(r"\^\{(?=[23][^}])")  # as in `^{2n}`, which is no square
_FRACTION = re.compile(r"\\[dt]frac")


def read_formula(formula: str, reading: Reading) -> str:
    """The signs that `english` has no words for become words here. Other languages keep theirs."""
    latex = formula.strip("$") if formula[0] == "$" else formula[2:-2]
    latex = _FRACTION.sub(r"\\frac", latex)
    if is_english := reading.language.is_english:
        latex = _LONG_POWER.sub("^{(", latex)
    try:
        text: str = _converter().latex_to_text(latex)
    except Exception:  # the library raises all kinds for malformed input
        text = latex
    if not is_english:
        return " ".join(text.split())

    def word_for(term: re.Match[str]) -> str:
        if term["number"]:
            return decimal(term[0]) if reading.spells else term[0]
        sign = "".join(term[0].split())
        name = unicodedata.name(sign[0], "")
        is_greek = name.startswith("GREEK") and "LETTER" in name
        return name.split()[-1].lower() if is_greek else _WORDS.get(sign, sign)

    text = unicodedata.normalize("NFKC", text.replace("²", "^2").replace("³", "^3"))
    text = _LIMITS.sub(r"\1 from \2 to ", _APPLIED.sub(r"\1 of ", text))
    return " ".join(filter(None, map(word_for, _TERM.finditer(text))))


@cache
def _converter() -> Any:
    context = latex2text.get_default_latex_context_db()
    macros = {"frac": " %s/%s ", "ne": "≠", "implies": "⇒", "boxed": ""}
    specs = [latex2text.MacroTextSpec(name, text) for name, text in macros.items()]
    context.add_context_category("speech", macros=specs, prepend=True)
    return latex2text.LatexNodes2Text(context, strict_latex_spaces=True)
