"""The arguments of printf as typed columns, and as the text that C makes of them."""

import ctypes
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .calls import Calls

# The device reads a format by the same rule. What follows a `%` and is no conversion stays as it is.
_SPECIFICATION = re.compile(rb"(%[-+ #0-9.*hlLzjt]*(?:.|$))", re.DOTALL)
_CONVERSIONS = b"aAeEfFgGcdiouxXsp"
# Bytes of one field. Past that, a failure of snprintf is taken to be an error of the format.
_LONGEST_GUESS = 2**26
# Python formats these as C does, if the numbers are finite.
_AS_IN_PYTHON = re.compile(
    rb"%(?:[-+ 0]*\d*[di]|[-0]*\d*[ouxX]|[-+ 0]*\d*(?:\.\d+)?[eEfFgG]|-?(?:[1-9]\d*)?[cs])"
)


def arguments(calls: Calls, site: int) -> tuple[NDArray[Any], list[NDArray[Any]]]:
    """The rows of a site's calls, and a column for each of its arguments. A `*` is one too."""
    rows = np.flatnonzero(calls.columns["site"] == site)
    at, columns = calls.starts()[rows], []
    for specification in _SPECIFICATION.findall(calls.sites[site].format):
        for dtype in _types(specification):
            words, at = calls.words[at], at + 1
            if dtype == "S":
                lengths, text = words.astype(np.int64), calls.words.tobytes()
                ends = zip((8 * at).tolist(), (8 * at + lengths).tolist(), strict=True)
                columns.append(np.array([text[start:stop] for start, stop in ends], object))
                at += -(-lengths // 8)
            else:
                columns.append(words.view(dtype) if dtype == "f8" else words.astype(dtype))
    return rows, columns


def formatted(calls: Calls) -> bytes:
    texts = np.empty(len(calls), object)
    for site in np.unique(calls.columns["site"]).tolist():
        rows, columns = arguments(calls, site)
        template, values = _in_python(calls.sites[site].format, iter(columns))
        texts[rows] = [template % row for row in zip(*values, strict=True)] or [template % ()]
    return b"".join(texts.tolist())


def _types(specification: bytes) -> list[str]:
    stars, conversion = ["i4"] * specification.count(b"*"), specification[-1:]
    if conversion not in _CONVERSIONS:
        return stars
    if conversion not in b"diouxX":
        return [*stars, {b"s": "S", b"c": "u1", b"p": "u8"}.get(conversion, "f8")]
    size = 8 if re.search(rb"[lzjt]", specification) else {0: 4, 1: 2}.get(specification.count(b"h"), 1)
    return [*stars, f"{'i' if conversion in b'di' else 'u'}{size}"]


def _in_python(form: bytes, columns: Iterator[NDArray[Any]]) -> tuple[bytes, list[list[Any]]]:
    """A template for Python's `%`, and its values. C's own printf is slower, so it formats only what it must."""
    parts, values = _SPECIFICATION.split(form), []
    for index in range(1, len(parts), 2):
        own = [next(columns) for _ in _types(parts[index])]
        plain = re.sub(rb"[hlLzjt]", b"", parts[index])
        if parts[index][-1:] not in _CONVERSIONS:
            parts[index] = b"%%" if plain[-1:] == b"%" else parts[index].replace(b"%", b"%%")
        elif _AS_IN_PYTHON.fullmatch(plain) and (own[0].dtype.kind != "f" or np.isfinite(own[0]).all()):
            parts[index] = plain
            values.append(own[0].tolist())
        else:
            parts[index] = b"%s"
            values.append([_in_c(plain, *row) for row in zip(*(one.tolist() for one in own), strict=True)])
    return b"".join(parts), values


def _in_c(specification: bytes, *values: Any) -> bytes:
    *stars, value = values
    conversion = specification[-1:]
    if conversion in b"diouxX":
        specification, value = specification[:-1] + b"ll" + conversion, ctypes.c_uint64(value)
    elif conversion not in b"sc":
        value = ctypes.c_void_p(value) if conversion == b"p" else ctypes.c_double(value)
    snprintf = ctypes.pythonapi.PyOS_snprintf
    snprintf.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p
    size = 64
    while True:
        buffer = ctypes.create_string_buffer(size)
        length = snprintf(buffer, size, specification, *stars, value)
        if 0 <= length < size or (length < 0 and size >= _LONGEST_GUESS):
            return buffer.raw[: max(0, length)]
        size = max(length + 1, 4 * size)  # On Windows the length is -1 if the buffer is too small.
