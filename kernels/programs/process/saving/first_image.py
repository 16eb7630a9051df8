"""A start is the restore of an image made here, in which the dynamic linker is about to run."""

import os
import random
import struct
import sys
from pathlib import Path

from ....errors import WorkloadError
from ..building import Runtime
from ..command import Command
from ..loader import libc
from ..native import layout
from ..native.layout import LINKER_ADDRESS, PAGE, STACK_END
from .descriptors import OpenFile
from .image import PRIVATE, SHARED, Image, ImageWriter
from .memory import EXECUTE, READ, VDSO_FACT, WRITE, MemoryMapping

# The linker is told to load this path, and opening it gives this descriptor.
LIBRARY_PATH, LIBRARY_DESCRIPTOR = "/slicewise/runtime.so", 3
_LEAST_STACK, _MOST_STACK = 64 << 20, 1 << 30
_LOAD, _INTERPRETER = 1, 3
_ELF_HEADER, _SEGMENT = struct.Struct("<6s12xH4xQQ16xH"), struct.Struct("<I4xQQ8xQQ8x")
_PHDR, _PHENT, _PHNUM, _ENTRY, _PLATFORM, _RANDOM, _EXECFN = 3, 4, 5, 9, 15, 25, 31
_INHERITED = (6, 11, 12, 13, 14, 16, 17, 26, 51)  # The page size, ids, tick, and the processor's abilities.


def first_image(command: Command, runtime: Runtime) -> Image:
    folder = Path(command.folder).absolute()
    executable = Path(command.executable).absolute()
    linker = _linker_of(executable)
    writer = ImageWriter()
    code, entry, headers, header_count = _loaded(linker)
    writer.add(PRIVATE, LINKER_ADDRESS, code)

    arguments = [str(linker), str(executable), *command.arguments]
    own_name = str(command.name or executable)
    ours = {  # native/surroundings.c removes them.
        "LD_PRELOAD": f"{LIBRARY_PATH} {command.environment.get('LD_PRELOAD', '')}",
        "SLICEWISE_NAME": own_name,
    }
    variables = [f"{name}={value}" for name, value in {**command.environment, **ours}.items()]
    facts = {_PHDR: headers, _PHENT: _SEGMENT.size, _PHNUM: header_count, _ENTRY: entry}
    facts |= {VDSO_FACT: layout.LOADER_ADDRESS} | {
        key: value for key in _INHERITED if (value := libc().getauxval(key))
    }
    stack = _stack(arguments, variables, facts)
    pointer = STACK_END - len(stack)
    writer.add(PRIVATE, pointer - PAGE, _context(entry, pointer).ljust(PAGE, b"\0") + stack)

    lasting = layout.Lasting(heap_end=layout.HEAP_ADDRESS)
    lasting.process_id = lasting.last_id = random.SystemRandom().randrange(1000, 1 << 22)
    lasting.threads[0] = layout.ThreadSlot(real_id=1, id=lasting.process_id, context=pointer - PAGE)
    writer.add(SHARED, 0, bytes(lasting))
    writer.add(LIBRARY_DESCRIPTOR, 0, runtime.library)

    stdin = OpenFile(0, "named", str(folder / command.stdin)) if command.stdin else OpenFile(0, "stream", 0)
    library = OpenFile(LIBRARY_DESCRIPTOR, "memory", LIBRARY_DESCRIPTOR, size=len(runtime.library))
    description = {
        "executable": str(executable),
        "arguments": [own_name, *command.arguments],
        "environment": dict(command.environment),
        "withheld": list(command.withheld),
        "is_terminal": command.is_terminal,
        "traps_stdin": not command.stdin,
        "files": [stdin, OpenFile(1, "stream", 1), OpenFile(2, "stream", 2), library],
        "mappings": [
            MemoryMapping(LINKER_ADDRESS, LINKER_ADDRESS + len(code), READ | WRITE | EXECUTE),
            MemoryMapping(STACK_END - _stack_size(), STACK_END, READ | WRITE),
        ],
        "state": {"folder": str(folder)},
    }
    return Image({}, writer.finish(description, runtime.loader))


def _stack_size() -> int:
    assert sys.platform == "linux"
    import resource

    limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
    return _MOST_STACK if limit < 0 else min(max(limit // PAGE * PAGE, _LEAST_STACK), _MOST_STACK)


def _segments(file: Path) -> tuple[int, int, list[tuple[int, ...]]]:
    """The entry point, where the segments' headers are, and each one's kind, offset, address and two sizes."""
    try:
        with file.open("rb") as elf:
            magic, machine, entry, offset, count = _ELF_HEADER.unpack(elf.read(_ELF_HEADER.size))
            if (magic, machine) == (b"\x7fELF\x02\x01", 62):
                headers = os.pread(elf.fileno(), count * _SEGMENT.size, offset)
                return entry, offset, list(_SEGMENT.iter_unpack(headers))
    except OSError as error:
        raise WorkloadError(f"{file} cannot be read: {error.strerror}.") from None
    except struct.error:
        pass
    raise WorkloadError(f"{file} is not an executable for Linux on x86-64.")


def _linker_of(executable: Path) -> Path:
    for kind, offset, _, size, _ in _segments(executable)[2]:
        if kind == _INTERPRETER:
            with executable.open("rb") as elf:
                return Path(os.fsdecode(os.pread(elf.fileno(), size - 1, offset)))
    raise WorkloadError(
        f"{executable} is linked statically, or is a library. Link a program, without -static."
    )


def _loaded(linker: Path) -> tuple[bytearray, int, int, int]:
    """Its memory, its entry point, and the address and number of its segments' headers."""
    entry, headers, segments = _segments(linker)
    file, loads = linker.read_bytes(), [segment[1:] for segment in segments if segment[0] == _LOAD]
    end = max(address + memory_size for _, address, _, memory_size in loads)
    code = bytearray(end + -end % PAGE)
    for offset, address, size, _ in loads:
        code[address : address + size] = file[offset : offset + size]
    return code, LINKER_ADDRESS + entry, LINKER_ADDRESS + headers, len(segments)


def _stack(arguments: list[str], variables: list[str], facts: dict[int, int]) -> bytes:
    """As the System V ABI has it at a process's start, in whole pages."""
    texts = [os.fsencode(text) + b"\0" for text in (*arguments, *variables, "x86_64")] + [os.urandom(16)]
    addresses = [STACK_END - sum(map(len, texts))]
    for text in texts[:-1]:
        addresses.append(addresses[-1] + len(text))
    facts = facts | {_PLATFORM: addresses[-2], _RANDOM: addresses[-1], _EXECFN: addresses[0]}
    words = [len(arguments), *addresses[: len(arguments)], 0, *addresses[len(arguments) : -2], 0]
    words += [word for fact in facts.items() for word in fact] + [0, 0]
    table, strings = struct.pack(f"{len(words)}Q", *words), b"".join(texts)
    return table + bytes(-(len(table) + len(strings)) % PAGE) + strings


def _context(entry: int, stack_pointer: int) -> bytes:
    """A `ucontext_t` with no signal stack, and zeros in all other registers."""
    no_signal_stack, flags, segments = 2, 0x202, 0x33 | 0x2B << 48
    return struct.pack("24xQ8x120x4Q", no_signal_stack, stack_pointer, entry, flags, segments)
