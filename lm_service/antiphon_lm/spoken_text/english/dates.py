"""Dates, times of day and durations."""

import re
from functools import partial

from antiphon_lm.spoken_text.english.numerals import YEAR, cardinal, ordinal, pair, year
from antiphon_lm.spoken_text.english.rules import END, Match, Rule, any_of, rule, words

MONTHS = (
    "January", "February", "March", "April", "May", "June", "July", "August", "September",
    "October", "November", "December",
)  # fmt: skip
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_FULL_NAMES = {name[:3]: name for name in MONTHS + _WEEKDAYS}
_SHORT_MONTHS = any_of([*(name[:3] for name in MONTHS if name != "May"), "Sept"])
_WEEKDAY = any_of([*_WEEKDAYS, *(name[:3] for name in _WEEKDAYS), "Tues", "Thur", "Thurs"])
_MONTH = rf"(?:{'|'.join(MONTHS)}|(?:{_SHORT_MONTHS})(?:\.(?=,?\ [0-9]))?)(?![a-z])"
_DAY = r"(?:3[01]|[12][0-9]|0?[1-9])"
_TH = r"(?:st|nd|rd|th)?"
_DASH = r"\ ?[-\N{EN DASH}]\ ?"
_AND_YEAR = rf"(?:,?\ (?P<year>{YEAR}))?{END}(?!%)"
# The last full stop of `a.m.` stays if it may also end the sentence.
_HALF_DAY = rf"""\ ?(?P<half>[aApP])(?:[mM]|\.[mM]
    (?:\.(?=[^ ]|\ [^A-Z]|\ (?:{_WEEKDAY}|[A-Z]{{2,4}}|Eastern|Central|Pacific)\b))?)(?![a-zA-Z])"""

_BEFORE_SECONDS = "after|every|for|in|of|takes|took|wait|within"  # else `30s` is the thirties

LEADERS = rf"{any_of(list(MONTHS))}|{_SHORT_MONTHS}|[Tt]he|on|by|until|{_BEFORE_SECONDS}"
LEADERS += rf"|(?:{_WEEKDAY})\.?,?"


def rules(day_first: bool) -> list[Rule]:
    """With `day_first`, 1/2/2024 is in February."""
    in_figures = partial(_in_figures, day_first=day_first)
    dated = [
        rule(rf"""(?P<year>{YEAR})(?P<mark>[-/])(?P<month>0?[1-9]|1[0-2])(?P=mark)(?P<day>{_DAY})
             (?:(?P<at>T)(?=[0-9]{{2}}:)|{END})""", _year_first),
        rule(rf"""(?P<first>{_DAY})(?P<mark>[-/.])(?P<second>{_DAY})(?P=mark)
             (?P<year>{YEAR}|(?<=/)[0-9]{{2}}){END}""", in_figures),
        rule(rf"""(?P<leader>on|by|until)\ (?P<first>{_DAY})(?P<mark>/)(?P<second>{_DAY}){END}
             (?!\ of)""", in_figures),
        rule(rf"""\b(?P<month>{_MONTH})\ (?P<day>{_DAY}){_TH}
             (?:{_DASH}(?P<until>{_DAY}){_TH}(?!\ ?[aApP]\.?[mM]))?{_AND_YEAR}""", _month_first),
        rule(rf"""(?:(?P<the>\b[Tt]he)\ )?(?<!\w)(?P<day>{_DAY}){_TH}
             (?:{_DASH}(?P<until>{_DAY}){_TH})?(?:\ of\ |[ -])(?P<month>{_MONTH})
             (?!\ {_DAY}{_TH}{END})(?:(?:,?\ |-)(?P<year>{YEAR}){END})?""", _day_first),
        rule(rf"\b(?P<month>{_MONTH})\ (?P<year>{YEAR}){END}", _month_and_year),
        rule(rf"""(?P<hours>[0-9]{{1,2}})(?:[:.](?P<minutes>[0-5][0-9])(?::(?P<seconds>[0-5][0-9]))?)?
             {_HALF_DAY}""", _clock),
        rule(rf"""(?P<hours>[0-9]{{1,2}}):(?P<minutes>[0-5][0-9])
             (?::(?P<seconds>[0-5][0-9])(?:\.[0-9]{{1,9}})?)?(?P<utc>Z)?{END}""", _time),
    ]  # fmt: skip
    return [
        *(Rule(one.pattern, one.spell, starts_range=True) for one in dated),
        rule(rf"\b({_WEEKDAY}|{_MONTH})[-\N{{EN DASH}}]({_WEEKDAY}|{_MONTH})\b", _span),
        rule(rf"\b({_WEEKDAY})\.?(?=,?\ (?:{_MONTH}|[0-9]))", lambda found: _name(found[1])),
        rule(rf"(?:([0-9]{{1,3}})h\ ?)?([0-9]{{1,2}})m(?:in)?(?:\ ?([0-9]{{1,2}})s)?{END}", _lapse),
        rule(
            rf"\b({_BEFORE_SECONDS})\ ([1-9]0)s{END}",
            lambda found: f"{found[1]} {_count(found[2], 'second')}",
        ),
        rule(rf"['\N{{RIGHT SINGLE QUOTATION MARK}}]?({YEAR}|[1-9]0)(?<=0)'?s{END}", _decade),
    ]


def _name(written: str) -> str:
    return _FULL_NAMES[written[:3]]


def _date(month: str, day: str, in_year: str | None) -> str:
    return f"{month} {day}" + (f", {year(in_year)}" if in_year else "")


def _year_first(date: Match) -> str:
    said = _date(MONTHS[int(date["month"]) - 1], ordinal(date["day"]), date["year"])
    return words(said, date["at"] and "at ")


def _in_figures(date: Match, day_first: bool) -> str | None:
    month, day, parts = date["first"], date["second"], date.groupdict()
    if int(month) > 12 or ((day_first or date["mark"] == ".") and int(day) <= 12):
        month, day = day, month
    if int(month) > 12 or (parts.get("leader") == "by" and int(month) < int(day) <= 10):
        return None  # "by 1/2" is likelier a fraction
    said = _date(MONTHS[int(month) - 1], ordinal(day), parts.get("year"))
    return words(parts.get("leader"), said)


def _month_first(date: Match) -> str:
    days = " to ".join(map(ordinal, filter(None, date.group("day", "until"))))
    return _date(_name(date["month"]), days, date["year"])


def _day_first(date: Match) -> str:
    days = " to the ".join(map(ordinal, filter(None, date.group("day", "until"))))
    return _date(f"{date['the'] or 'the'} {days} of", _name(date["month"]), date["year"])


def _month_and_year(date: Match) -> str:
    return f"{_name(date['month'])} {year(date['year'])}"


def _span(names: Match) -> str:
    return f"{_name(names[1])} to {_name(names[2])}"


def _decade(decade: Match) -> str:
    return re.sub("y$", "ie", year(decade[1])) + "s"


def _clock(time: Match) -> str:
    half_day = f"{time['half'].upper()}M"
    said = words(cardinal(time["hours"].lstrip("0")), pair(time["minutes"] or "00", ""), half_day)
    return said + _and_seconds(time["seconds"])


def _time(time: Match) -> str:
    """A time without AM or PM. With seconds, and an hour of one digit, it is a duration."""
    hours, minutes, seconds = time.group("hours", "minutes", "seconds")
    if seconds and (len(hours) == 1 or hours == "00" or int(hours) > 23) and not time["utc"]:
        return _duration(hours, minutes, seconds)
    even_word = "o'clock" if 1 <= int(hours) <= 12 else "hundred"
    said = f"{cardinal(hours.lstrip('0'))} {pair(minutes, even_word)}"
    said = "midnight" if (hours, minutes) == ("00", "00") else said
    return words(said + _and_seconds(seconds), time["utc"] and "UTC")


def _lapse(lapse: Match) -> str | None:
    """A duration such as `1h30m`. Alone, `30m` is meters."""
    return _duration(*lapse.groups(default="0")) if lapse[1] or lapse[3] else None


def _duration(*amounts: str) -> str:
    units = zip(amounts, ("hour", "minute", "second"), strict=True)
    parts = [_count(amount, unit) for amount, unit in units if int(amount)]
    return re.sub(", ([^,]*)$", r" and \1", ", ".join(parts)) or "zero seconds"


def _and_seconds(seconds: str | None) -> str:
    return f" and {_count(seconds, 'second')}" if seconds and int(seconds) else ""


def _count(amount: str, unit: str) -> str:
    return f"{cardinal(amount.lstrip('0'))} {unit}{'s' * (int(amount) != 1)}"
