"""A site's working hours, as in "Mon-Fri 18:00-07:00"."""

import re
from collections.abc import Iterable
from datetime import datetime

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY, _WEEK = 24 * 60, 7 * 24 * 60
_DASH = r"\s*[-\u2013]\s*"
_TIME = r"((?:[01]?\d|2[0-3]):[0-5]\d|24:00)"
_WINDOW = re.compile(rf"(?:([a-z]{{3,}})(?:{_DASH}([a-z]{{3,}}))?)?\s*(?:{_TIME}{_DASH}{_TIME})?")


def parse_window(text: str) -> list[tuple[int, int]]:
    """Each stretch's first minute of the week, and its length. A night goes with its evening."""
    problem = ValueError(f'{text!r} is not like "Mon-Fri 18:00-07:00", "Sat-Sun" or "20:00-06:00"')
    if not text.strip() or not (parts := _WINDOW.fullmatch(text.strip().lower())):
        raise problem
    first, last, opens, closes = parts.groups()
    named = (first or "mon", last or first or "sun")
    days = [number for word in named for number, day in enumerate(_DAYS) if day.startswith(word)]
    start, end = (int(t[:-3]) * 60 + int(t[-2:]) for t in (opens or "0:00", closes or "24:00"))
    if len(days) != 2 or start == end:
        raise problem
    length = (end - start) % _DAY or _DAY
    return [((days[0] + day) * _DAY + start, length) for day in range((days[1] - days[0]) % 7 + 1)]


def is_open(windows: Iterable[str], now: datetime) -> bool:
    minute = now.weekday() * _DAY + now.hour * 60 + now.minute
    stretches = (stretch for window in windows for stretch in parse_window(window))
    return any((minute - start) % _WEEK < length for start, length in stretches)
