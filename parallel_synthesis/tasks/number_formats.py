"""A workbook's number with the digits that its cell shows. Currencies, units and separators are no part of it."""

import re
from decimal import ROUND_HALF_UP, Decimal, localcontext
from fractions import Fraction

# In a number format: quoted and escaped text, padding, colours and currencies.
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')
_DIGITS = re.compile(r"(?=\.?[#0?])([#0?,]*)(?:\.(0*)([#?]*))?(,*)(?:[eE][+-](0+))?")
_FRACTION = re.compile(r"(\S+ +)?[#0?]+/(?:(\d+)|([#?]+))")


def as_shown(value: float, number_format: str) -> str:
    sections = _LITERAL.sub("", number_format).split(";")
    codes = sections[1] if value < 0 and len(sections) > 1 else sections[0]
    percent, sign = "%" * ("%" in codes), "-" * (value < 0)
    number = abs(Decimal(f"{value:.15g}")) * (100 if percent else 1)  # Excel keeps 15 digits
    if fraction := _FRACTION.search(codes):
        return sign + _as_fraction(Fraction(number), *fraction.groups(""))
    if not (digits := _DIGITS.search(codes)):
        return f"{value:.15g}"
    places, decimals, optional, thousands, exponent = digits.groups("")
    number /= 1000 ** (len(places + thousands) - len(places.rstrip(",")))
    with localcontext(rounding=ROUND_HALF_UP):
        rounded, _, power = f"{number:.{len(decimals + optional)}{'E' if exponent else 'f'}}".partition("E")
    whole, _, rest = rounded.partition(".")
    rest = rest.rstrip("0").ljust(len(decimals), "0")
    shown = whole.zfill(places.count("0")) + f".{rest}" * bool(rest)
    return sign * bool(float(shown)) + shown + (f"E{int(power):+0{len(exponent) + 1}}" if power else "") + percent


def _as_fraction(number: Fraction, has_whole: str, denominator: str, places: str) -> str:
    below = int(denominator or 0) or number.limit_denominator(10 ** max(len(places), 1) - 1).denominator
    whole, above = divmod(round(number * below), below) if has_whole else (0, round(number * below))
    return " ".join([str(whole)] * bool(whole) + [f"{above}/{below}"] * bool(above)) or "0"
