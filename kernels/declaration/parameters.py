"""A workload's parameters and inputs: the fields of its dataclass, and values checked against them."""

import dataclasses
import numbers
import typing
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import WorkloadError, suggest
from ..introspection.canonical import array_digest
from .literals import parse_boolean, parse_float, parse_integer

Scalar = bool | int | float | str

MOST_INPUT_BYTES = 8 * 2**30
NUMBER_TYPES = tuple(
    np.dtype(code) for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8")
)
INPUT_TYPES = (*NUMBER_TYPES, np.dtype("c8"), np.dtype("c16"))


@dataclass(frozen=True)
class Field:
    """One field of the dataclass. Text has no dtype, nor has an input that takes any."""

    name: str
    dtype: np.dtype[Any] | None = None
    is_input: bool = False
    choices: tuple[Scalar, ...] = ()
    is_derived: bool = False  # Declared with init=False, and set by `__post_init__`.

    def scalar(self, given: object) -> Scalar:
        try:
            value = self._convert(given)
            if self.choices and value not in self.choices:
                raise ValueError(f"that is not a choice. {suggest(str(value), map(str, self.choices))}")
        except (ValueError, OverflowError) as error:
            raise WorkloadError(f"{self.name}={given}: {error}") from None
        return value

    def array(self, given: Any) -> NDArray[Any]:
        """A read-only, C-ordered array in native byte order, however the array was saved."""
        array = np.asarray(given)
        dtype = self.dtype if self.dtype is not None else array.dtype.newbyteorder("=")
        if dtype not in INPUT_TYPES or array.dtype.kind not in "biufc" or array.ndim == 0:
            raise WorkloadError(
                f"The input {self.name} has the type {array.dtype} and the shape {array.shape}. An input has "
                "one or more dimensions, and holds booleans, integers, or floats of 32 or 64 bits."
            )
        if array.size * dtype.itemsize > MOST_INPUT_BYTES:
            raise WorkloadError(
                f"The input {self.name} is {array.nbytes / 2**30:.1f} GiB. The limit is 8 GiB."
            )
        with np.errstate(all="ignore"):
            clean = np.ascontiguousarray(array if dtype.kind == "c" else np.real(array), dtype).view()
        if array.dtype != dtype and not np.array_equal(clean, array, equal_nan=True):
            raise WorkloadError(
                f"The input {self.name} is declared as {dtype}, which cannot hold its {array.dtype} values "
                f"exactly. Convert it with .astype(np.{dtype}) if that is what you mean."
            )
        clean.flags.writeable = False
        return clean

    def _convert(self, given: object) -> Scalar:
        if self.dtype is None:
            if not isinstance(given, str):
                raise ValueError("that is not text.")
            return given
        if self.dtype.kind == "b":
            return parse_boolean(str(given))
        if isinstance(given, bool) or not isinstance(given, str | numbers.Real):
            raise ValueError("that is not a number.")
        if self.dtype.kind == "f":
            return parse_float(given) if isinstance(given, str) else float(given)
        # str() of a float is the shortest text that gives it, so 1e18 means what its writer meant.
        value, limits = parse_integer(str(given)), np.iinfo(self.dtype)
        if isinstance(given, float) and value != given:
            raise ValueError("a float cannot hold so large an integer exactly. Pass an int or a string.")
        # 2**63 is let through for int64 as the end of a range. A kernel sees it as uint64.
        if not limits.min <= value <= limits.max + (self.dtype == np.int64):
            raise ValueError(f"that is outside the range of {self.dtype}, {limits.min} to {limits.max}.")
        return value


def fields_of(params: type) -> dict[str, Field]:
    if not (isinstance(params, type) and dataclasses.is_dataclass(params)):
        raise WorkloadError(f"`params` must be a dataclass, not {params!r}.")
    hints = typing.get_type_hints(params)
    return {
        field.name: dataclasses.replace(_field(field.name, hints[field.name]), is_derived=not field.init)
        for field in dataclasses.fields(params)
    }


def checked_arguments(
    params: type, values: Mapping[str, object], inputs: Mapping[str, Any]
) -> dict[str, Any]:
    """A value for each field that the dataclass takes: the one given, or its default."""
    fields = {name: field for name, field in fields_of(params).items() if not field.is_derived}
    for given, is_input in ((values, False), (inputs, True)):
        known = [name for name, field in fields.items() if field.is_input == is_input]
        for name in given:
            if name not in known:
                hint = f"Give it with {_flag(fields[name])}." if name in fields else suggest(name, known)
                if name in fields_of(params) and name not in fields:
                    hint = "It is declared with init=False, so the dataclass computes it."
                elif name not in fields and hasattr(params, name):
                    hint = f"To make it one, give it a type in the dataclass, like `{name}: int = ...`."
                raise WorkloadError(f"There is no {'input' if is_input else 'parameter'} {name}. {hint}")
    arguments = {}
    for declared in filter(lambda declared: declared.init, dataclasses.fields(params)):
        field = fields[declared.name]
        factory = declared.default_factory
        default = declared.default if factory is dataclasses.MISSING else factory()
        value = (inputs if field.is_input else values).get(field.name, default)
        if value is dataclasses.MISSING:
            raise WorkloadError(f"{field.name} has no default. Give it with {_flag(field)}.")
        arguments[field.name] = field.array(value) if field.is_input else field.scalar(value)
    return arguments


class Instance(NamedTuple):
    p: Any  # The dataclass.
    values: dict[str, Any]  # Its fields, checked, as `__post_init__` left them.
    arguments: dict[str, Any]  # What gives these values again, in another process or a later run.


def instantiate(params: type, values: Mapping[str, object], inputs: Mapping[str, Any]) -> Instance:
    """If `__post_init__` changes a field, the changed value stands only where giving it again changes nothing.

    So a seed that it draws is kept, and a unit that it converts is not converted twice.
    """
    first = _instance(params, checked_arguments(params, values, inputs))
    settled = {name: first.values[name] for name in first.arguments}
    with suppress(WorkloadError):
        if _differ(settled, first.arguments) and not _differ(_instance(params, settled).values, first.values):
            return first._replace(arguments=settled)
    return first


def _differ(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    return any(differs(a[name], b[name]) for name in a)


def differs(a: Any, b: Any) -> bool:
    """Bit for bit, so that NaN equals itself."""
    if isinstance(a, np.ndarray):
        is_one = a.__array_interface__ == b.__array_interface__
        return not is_one and array_digest(a) != array_digest(b)
    return repr(a) != repr(b)


def _instance(params: type, arguments: dict[str, Any]) -> Instance:
    try:
        p = params(**arguments)
    except Exception as error:
        raise WorkloadError(f"The workload refuses these parameters: {error}") from error
    values = {}
    for name, field in fields_of(params).items():
        if not hasattr(p, name):
            raise WorkloadError(
                f"{name} is declared with init=False, so `__post_init__` must give it a value."
            )
        values[name] = field.array(getattr(p, name)) if field.is_input else field.scalar(getattr(p, name))
    return Instance(p, values, arguments)


def _flag(field: Field) -> str:
    return f"--input {field.name}=PATH" if field.is_input else f"-p {field.name}=VALUE"


def _field(name: str, hint: Any) -> Field:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is np.ndarray or origin is np.ndarray or hint is NDArray or origin is NDArray:
        while arguments:  # The element type is the last, innermost argument of NDArray[...].
            hint, arguments = arguments[-1], typing.get_args(arguments[-1])
        concrete = any(hint is dtype.type for dtype in INPUT_TYPES)
        return Field(name, np.dtype(hint) if concrete else None, is_input=True)
    if origin is Literal:
        return dataclasses.replace(_field(name, type(arguments[0])), choices=arguments)
    if hint is str:
        return Field(name)
    if hint in (bool, int, float) or any(hint is dtype.type for dtype in NUMBER_TYPES):
        return Field(name, np.dtype(hint))
    raise WorkloadError(
        f"The parameter {name} is declared as {hint}. Use int, float, bool, str, a Literal, "
        "a NumPy number type, or np.ndarray for an input."
    )
