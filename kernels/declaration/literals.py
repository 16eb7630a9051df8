"""Numbers as people type them. They are parsed, never evaluated, and integers stay exact."""

import re
from decimal import Decimal, InvalidOperation

MOST_BITS = 128

_POWER = re.compile(r"(?P<sign>[+-]?)(?P<base>\d[\d_]*)(?:\*\*|\^)(?P<exponent>\d+)(?P<offset>[+-]\d[\d_]*)?")
_INTEGER_FORMS = "Write it like 1000000, 1_000_000, 1e6, 2**20 or 2**20-1."


def parse_integer(text: str) -> int:
    text = text.strip()
    if product := re.fullmatch(r"(\d[\d_]*) *\* *(\d[\d_]* *(?:\*\*|\^) *\d+)", text):
        return int(product[1]) * parse_integer(product[2])
    if power := _POWER.fullmatch(text.replace(" ", "")):
        base, exponent = int(power["base"]), int(power["exponent"])
        if (base.bit_length() - 1) * exponent > MOST_BITS:
            raise ValueError("that is too large.")
        return int(power["sign"] + "1") * base**exponent + int(power["offset"] or 0)
    if re.fullmatch(r"[+-]?0[xX][0-9a-fA-F_]+", text):
        return int(text, 16)
    number = _decimal(text, f"that is not an integer. {_INTEGER_FORMS}")
    if not number.is_finite() or number.adjusted() > MOST_BITS:
        raise ValueError("that is too large." if not number.is_nan() else "that is not an integer.")
    if number != number.to_integral_value():
        raise ValueError("that is not a whole number.")
    if re.fullmatch(r"[+-]?\d{1,3}\.000", text):
        raise ValueError(f"the point could separate decimals or thousands. {_INTEGER_FORMS}")
    return int(number)


def parse_float(text: str) -> float:
    if _POWER.fullmatch(text.replace(" ", "")):
        return float(parse_integer(text))
    number = _decimal(text, "that is not a number. Write it like 0.25, 1e-3 or inf.")
    if number.is_finite() and abs(float(number)) == float("inf"):
        raise ValueError("that is too large.")
    if number and not float(number):
        raise ValueError("that is too small to be told from 0.")
    return float(number)


def parse_boolean(text: str) -> bool:
    word = text.strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("that is neither true nor false.")
    return word in ("true", "yes", "on", "1")


def _decimal(text: str, complaint: str) -> Decimal:
    try:
        return Decimal(text)
    except InvalidOperation:
        comma = "a comma could separate decimals or thousands, so " if "," in text else ""
        raise ValueError(comma + complaint) from None
