"""Signs that are read as words."""

from antiphon_lm.spoken_text.english.rules import any_of, rule

_SIGNS = {
    "&": "and", "&&": "and", "+": "plus", "=": "equals", "==": "equals", "===": "equals",
    "!=": "is not equal to", "≠": "is not equal to", "<": "less than", ">": "greater than",
    "<=": "at most", "≤": "at most", ">=": "at least", "≥": "at least", "≈": "about",
    "±": "plus or minus", "+/-": "plus or minus", "\N{MULTIPLICATION SIGN}": "times",
    "÷": "divided by", "\N{MINUS SIGN}": "minus", "%": "percent", "°": "degrees",
    "°C": "degrees Celsius", "°F": "degrees Fahrenheit", "@": "at", "§": "section", "№": "number",
    "→": "to", "⇒": "to", "->": "to", "=>": "to", "∞": "infinity", "√": "the square root of",
    "π": "pi", "€": "euros", "£": "pounds", "$": "dollars",
}  # fmt: skip

RULES = [
    rule(r"\band/or\b", lambda _: "and or"),
    rule(r"\b(?:N/A|n/a)\b", lambda _: "not applicable"),
    rule(r"\bw/(o\b)?", lambda found: "without" if found[1] else "with"),
    rule(r"(?<=\b[CF])\#", lambda _: "sharp"),
    rule(r"\#\ ?(?=[0-9])", lambda _: "number "),
    rule(r"(?<!\w)\#(?=[a-zA-Z])", lambda _: "hashtag "),
    rule(r"~\ ?(?=\W?[0-9])", lambda _: " about "),
    rule(r"-(?=\ ?[0-9][-+*/0-9., ]{0,30}=)", lambda _: " minus "),
    rule(r"(?:(?<=[0-9])\*(?=[0-9])|\A\*(?![^ ]))", lambda _: " times "),
    rule(r"\A/(?=\ [0-9])", lambda _: "divided by"),
    rule(r"(?<=[^\W_])/(?=[^\W_])", lambda _: " slash "),
    rule(r"(?<=[a-zA-Z])-(?=[0-9])", lambda _: " "),
    rule(r"(?<=[0-9]),(?=[0-9])", lambda _: ", "),
    rule(r"(?<=\w)\.(?=[0-9])", lambda _: " point "),
    rule(r"\$(?=[a-zA-Z])|(?<=[a-zA-Z])\$", lambda _: " "),  # a variable's
    rule(any_of(_SIGNS), lambda found: f" {_SIGNS[found[0]]} "),
]
