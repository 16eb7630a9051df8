"""Values as the bytes that a kernel takes, checked against its types."""

import enum
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from ..cpp.probe import CType, Members
from ..errors import WorkloadError
from .values import Array

_POINTER_TABLE = (
    " Keep a table of pointers in the state, as np.uint64, and fill it in a host step of `start`: "
    "s.table[:] = [s.a.ptr, s.b.ptr]."
)


def members_of(value: Any) -> Members:
    """Those that the compiler must be asked about."""
    if isinstance(value, dict):
        return {name: members_of(member) for name, member in value.items()}
    if isinstance(value, list):
        return members_of(value[0]) if value else {}
    dtype = value.dtype if isinstance(value, Array) else value.base if isinstance(value, np.dtype) else None
    return {name: members_of(dtype[name]) for name in dtype.names or ()} if dtype is not None else {}


@dataclass(frozen=True)
class Packer:
    address_of: Callable[[Array], int]
    read: Callable[[Array], bytes] | None = None  # The state's present content, where that may be copied.

    def reading(self, read: Callable[[Array], bytes]) -> "Packer":
        return Packer(self.address_of, read)

    def pack(self, value: Any, wanted: CType, what: str) -> bytes:
        """An array or a list may be shorter than the array of C that it is for."""
        if wanted.count != 1 and wanted.size == 1 and isinstance(value, bytes):
            if len(value) > wanted.count:
                _refuse(what, wanted, f"{len(value):,} bytes")
            return value.ljust(wanted.count, b"\0")
        if wanted.count != 1 and wanted.kind == "?" and wanted.size == 1 and not isinstance(value, Array):
            # The PTX declares any array or struct as bytes, so a number's width is not known.
            raise WorkloadError(
                f"{what} is {wanted.nbytes:,} bytes of no type. Give it a NumPy array, or bytes."
            )
        if wanted.count != 1 and isinstance(value, list):
            value = _rows_joined(value, wanted, what)
            if len(value) > wanted.count > 0:
                _refuse(what, wanted, f"{len(value):,} values")
            return b"".join(self._element(one, replace(wanted, count=1), what) for one in value)
        is_pointer = wanted.kind == "p" or (wanted.kind, wanted.size, wanted.count) == ("?", 8, 1)
        if isinstance(value, Array) and value.layout != "C" and not wanted.takes_strides:
            hint = " C takes only whole rows, along the first axis. Give those, and the stride as a number."
            _refuse(what, wanted, f"a view of {value.label} whose elements are not in row order", hint)
        if isinstance(value, Array) and not is_pointer:
            check_elements(value, wanted, what)
            if value.nbytes > wanted.nbytes or (wanted.count == 1 and value.nbytes < wanted.size):
                _refuse(what, wanted, f"{value.label}, which has {value.size:,} elements")
            if value.content is not None:
                return value.content.tobytes()[value.offset :][: value.nbytes]
            if not self.read:
                _refuse(what, wanted, f"the array {value.label}", " A host step can give its `.get()`.")
            return self.read(value)
        return self._element(value, wanted, what)

    def _element(self, value: Any, wanted: CType, what: str) -> bytes:
        if isinstance(value, Array) or value is None:
            if wanted.kind not in "p?" or wanted.size != 8:
                _refuse(what, wanted, "None" if value is None else value.label)
            if value is not None and wanted.target:
                check_elements(value, wanted.target, what, pointer=wanted)
                if value.offset % wanted.target.alignment:
                    _refuse(
                        what,
                        wanted,
                        f"a part of {value.label} that is not aligned to {wanted.target.alignment} bytes",
                    )
            return struct.pack("<Q", 0 if value is None else self.address_of(value))
        if isinstance(value, bytes) and len(value) == wanted.size and wanted.kind != "p":
            return value
        if isinstance(value, dict) and wanted.kind != "p":
            return self._struct(value, wanted, what)
        if isinstance(value, enum.Enum):
            value = value.value
        if isinstance(value, complex | np.complexfloating):
            value = [value.real, value.imag]
        numbers = value if isinstance(value, list) else [value]
        if wanted.kind in "psv" or len(numbers) * wanted.part != wanted.size:
            hint = " Give np.frombuffer(text, np.uint8)." if isinstance(value, bytes) else ""
            hint = _POINTER_TABLE if wanted.target and wanted.target.kind == "p" else hint
            _refuse(what, wanted, f"{value!r:.60}", hint)
        return b"".join(_number(one, wanted, what) for one in numbers)

    def _struct(self, value: dict[str, Any], wanted: CType, what: str) -> bytes:
        data, end = bytearray(wanted.size), 0
        if value.keys() != wanted.members.keys():
            _refuse(what, wanted, f"the members {', '.join(value)}")
        for name, member in sorted(wanted.members.items(), key=lambda named: named[1].offset):
            packed = self.pack(value[name], member, f"The member {name} of {what[0].lower()}{what[1:]}")
            data[member.offset : member.offset + len(packed)] = packed
            if member.offset - end >= member.alignment:
                _refuse(what, wanted, f"no value for the member before {name}")
            end = max(end, member.offset + member.nbytes)
        if wanted.size - end >= wanted.alignment:
            _refuse(what, wanted, "no value for its last member")
        if wanted.has_others:
            _refuse(what, wanted, f"only the members {', '.join(value)}")
        return bytes(data)


def _rows_joined(value: list[Any], wanted: CType, what: str) -> list[Any]:
    """Only an array's count is known, and not its shape. So rows must fill it, or they could lie elsewhere."""
    if wanted.size != wanted.part or not any(isinstance(one, list) for one in value):
        return value
    rows = np.array(value, object)
    if rows.size != wanted.count or any(isinstance(one, list) for one in rows.flat):
        _refuse(what, wanted, "rows that do not fill it")
    return list(rows.flat)


def check_elements(array: Array, wanted: CType, what: str, pointer: CType | None = None) -> None:
    """A struct may also be given as its bytes, along a last axis."""
    is_bytes = array.dtype == np.uint8 and array.shape[-1:] == (wanted.size,)
    if wanted.kind in "v?" or (is_bytes and (wanted.kind == "s" or wanted.size != wanted.part)):
        return
    if problem := _difference(array.dtype, replace(wanted, count=1)):
        hint = (
            " Declare it by the name of its type, or with a structured dtype." if wanted.kind == "s" else ""
        )
        _refuse(what, pointer or wanted, f"{array.label}, {problem}", "" if array.dtype.names else hint)


def _difference(dtype: np.dtype[Any], wanted: CType) -> str:
    if dtype.kind != "V" or dtype.shape:
        base = dtype.base
        if base.names:
            return _difference(base, wanted)
        kind, part = ("f", base.itemsize // 2) if base.kind == "c" else (base.kind, base.itemsize)
        kind, part = ("i", 1) if kind == "S" and wanted.kind == "c" else (kind, part)
        fits = part == wanted.part and (kind == wanted.kind or (wanted.kind == "c" and kind in "iu"))
        is_address = wanted.kind == "p" and base == np.uint64
        return "" if fits or is_address else f"which is {base}"
    if dtype.itemsize != wanted.size:
        return f"whose elements have {dtype.itemsize} bytes. NumPy pads as C does with align=True"
    for name, (field, offset, *_) in (dtype.fields or {}).items():
        member = wanted.members[name]
        if (offset, field.itemsize) != (member.offset, member.nbytes) or _difference(field, member):
            return f"whose {name} is {field} at byte {offset}, where C has {member} at byte {member.offset}"
    return ""


def _number(value: Any, wanted: CType, what: str) -> bytes:
    """As C would convert it, where nothing is lost but a float's last bits."""
    is_float = isinstance(value, float | np.floating)
    if not (is_float or isinstance(value, int | np.integer | np.bool_)):
        _refuse(what, wanted, f"{value!r:.60}")
    # In PTX, what is not declared as a float is nearly always an integer, for which 1e12 is easily written.
    if (
        wanted.kind == "?"
        and is_float
        and not (isinstance(value, np.floating) and value.itemsize == wanted.part)
    ):
        _refuse(what, wanted, f"the float {value}", " Give an integer, or a NumPy float of that size.")
    if wanted.kind == "f" or (wanted.kind == "?" and is_float):
        with np.errstate(over="ignore"):
            number = np.dtype(f"<f{wanted.part}").type(
                value if is_float or abs(int(value)) < 2**1023 else np.inf
            )
        if np.isinf(number) and abs(value) != np.inf:
            _refuse(what, wanted, f"{value}, which is too large for that")
        return number.tobytes()
    bits = 1 if wanted.kind == "b" else 8 * wanted.part
    least = 0 if wanted.kind in "bu" else -(2 ** (bits - 1))
    most = 2 ** (bits - (wanted.kind == "i")) - 1
    if is_float or not least <= int(value) <= most:
        _refuse(what, wanted, f"the float {value}" if is_float else f"{value}, which is outside its range")
    return (int(value) % 256**wanted.part).to_bytes(wanted.part, "little")


def _refuse(what: str, wanted: CType, given: str, hint: str = "") -> NoReturn:
    raise WorkloadError(f"{what} is {wanted}, but is given {given}.{hint}")
