"""Reads from a cubin the line that each of its instructions came from."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ..assembler import sections_of

_SYMBOL_BYTES = 24

# The opcodes of a line table, from section 6.2 of the DWARF standard.
_EXTENDED, _COPY, _ADVANCE_ADDRESS, _ADVANCE_LINE, _CONSTANT_ADVANCE = 0, 1, 2, 3, 8
_END_SEQUENCE, _SET_ADDRESS = 1, 2


class LinedCode(NamedTuple):
    code: bytes
    lines: dict[int, int]  # The line of the instructions from each offset on.


def lined_code(cubin: bytes) -> list[LinedCode]:
    """The instructions of each function, with the lines that `.loc` gave."""
    sections = sections_of(cubin)
    named = {one.name: one for one in sections}
    found = {n: LinedCode(one.data, {}) for n, one in enumerate(sections) if one.name.startswith(".text")}
    places = {}  # For each address in the table, the section and the offset that the linker would put there.
    for table in filter(None, map(named.get, (".rel.debug_line", ".rela.debug_line"))):
        for at in range(0, len(table.data), table.entry_bytes):
            place, symbol = struct.unpack_from("<Q4xI", table.data, at)
            section, value = struct.unpack_from("<6xHQ", named[".symtab"].data, symbol * _SYMBOL_BYTES)
            places[place] = (
                section,
                value + int.from_bytes(table.data[at + 16 : at + table.entry_bytes], "little"),
            )
    for place, address, line in _rows(named[".debug_line"].data) if places else ():
        section, start = places[place]
        found[section].lines[start + address] = line
    return list(found.values())


def _rows(table: bytes) -> Iterator[tuple[int, int, int]]:
    """Runs a line table. Each row has the place in the table of its first address, an offset from that, and a line."""
    at = 0

    def number(is_signed: bool = False) -> int:
        nonlocal at
        value = shift = 0
        while True:
            byte, at = table[at], at + 1
            value, shift = value | (byte & 127) << shift, shift + 7
            if byte < 128:
                return value - (1 << shift) if is_signed and byte & 64 else value

    while at < len(table):
        size, header, step, line_base, line_range, special = struct.unpack_from("<I2xIBxbBB", table, at)
        operand_counts, end = table[at + 14 : at + 14 + special], at + 4 + size
        at, place, address, line = at + 10 + header, 0, 0, 1
        while at < end:
            opcode, at = table[at], at + 1
            if opcode >= special:
                address += step * ((opcode - special) // line_range)
                line += line_base + (opcode - special) % line_range
            elif opcode == _EXTENDED:
                length = number()
                if table[at] == _SET_ADDRESS:
                    place, address = at + 1, int.from_bytes(table[at + 1 : at + length], "little")
                elif table[at] == _END_SEQUENCE:
                    yield place, address, 0
                    line = 1
                at += length
            elif opcode == _ADVANCE_ADDRESS:
                address += step * number()
            elif opcode == _ADVANCE_LINE:
                line += number(is_signed=True)
            elif opcode == _CONSTANT_ADVANCE:
                address += step * ((255 - special) // line_range)
            else:
                for _ in range(operand_counts[opcode]):
                    number()
            if opcode == _COPY or opcode >= special:
                yield place, address, line
