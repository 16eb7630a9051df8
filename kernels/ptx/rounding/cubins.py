"""Reads the machine code in a cubin, which is an ELF file."""

import io
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from elftools.dwarf.lineprogram import LineProgram
from elftools.dwarf.structs import DWARFStructs
from elftools.elf.elffile import ELFFile

# The note that cuobjdump calls REGCOUNT.
_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00.{4}(.)\x00{3}", re.DOTALL)
_SECTION_SPACING = 2**32


class LinedCode(NamedTuple):
    code: bytes
    lines: dict[int, int]  # The line of the instructions from each offset on.


def machine_code(cubin: bytes) -> list[bytes]:
    """The instructions of each function, without the names and notes around them."""
    return [one.data() for one in _sections(cubin) if one.name.startswith(".text")]


def register_count(cubin: bytes) -> int:
    """The most that any of its functions uses."""
    notes = b"".join(one.data() for one in _sections(cubin) if one.name == ".nv.info")
    return max((count[0] for count in _REGISTER_COUNT.findall(notes)), default=255)


def lined_code(cubin: bytes) -> list[LinedCode]:
    """The instructions of each function, with the lines that `.loc` gave."""
    sections = _sections(cubin)
    named = {one.name: one for one in sections}
    found = {n: LinedCode(one.data(), {}) for n, one in enumerate(sections) if one.name.startswith(".text")}
    tables = [named[name] for name in (".rel.debug_line", ".rela.debug_line") if name in named]
    linked = bytearray(named[".debug_line"].data() if tables else b"")
    # Each function begins at 0 until it is linked. Here the number of its section is put above its offsets.
    for one in (one for table in tables for one in table.iter_relocations()):
        symbol, at = named[".symtab"].get_symbol(one["r_info_sym"]), one["r_offset"]
        offset = struct.unpack_from("<Q", linked, at)[0] + symbol["st_value"] + one.entry.get("r_addend", 0)
        struct.pack_into("<Q", linked, at, symbol["st_shndx"] * _SECTION_SPACING + offset)
    for row in _rows(bytes(linked)):
        section, offset = divmod(row.address, _SECTION_SPACING)
        found[section].lines[offset] = 0 if row.end_sequence else row.line
    # Relocatable code has the assembler's own routines, as for an exact division, apart and with no lines.
    return [code for n, code in found.items() if not sections[n].name.startswith(".text.__cuda_")]


def _sections(cubin: bytes) -> list[Any]:
    return list(ELFFile(io.BytesIO(cubin)).iter_sections())


def _rows(line_table: bytes) -> Iterator[Any]:
    stream = io.BytesIO(line_table)
    structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
    while (start := stream.tell()) < len(line_table):
        header = structs.Dwarf_lineprog_header.parse_stream(stream)
        end = start + structs.initial_length_field_size() + header["unit_length"]
        entries = LineProgram(header, stream, structs, stream.tell(), end).get_entries()
        yield from (one.state for one in entries if one.state)
