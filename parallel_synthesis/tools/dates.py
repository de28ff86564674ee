"""A day, a month or a year, as a model writes it in a tool's argument."""

import datetime
import re

from dateutil import parser

from parallel_synthesis.errors import ToolError


def first_day(text: str) -> datetime.date | None:
    return _day(text, datetime.datetime(2000, 1, 1))


def last_day(text: str) -> datetime.date | None:
    return _day(text, datetime.datetime(2000, 12, 31))


def _day(text: str, fill: datetime.datetime) -> datetime.date | None:
    """What the text leaves open is taken from `fill`. None for an empty text."""
    if not (text := re.sub(r"^(\d{4})(\d\d)$", r"\1-\2", text.strip())):
        return None
    orders = [False] if re.match(r"\d{4}", text) else [False, True]
    try:
        days = {parser.parse(text, default=fill, ignoretz=True, dayfirst=day_first).date() for day_first in orders}
    except (ValueError, OverflowError):
        days = set()
    if len(days) != 1 or not re.search(r"\d{4}", text):
        raise ToolError(f"{text[:40]} is no clear date. Write it as YYYY-MM-DD.")
    return days.pop()
