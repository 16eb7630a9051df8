"""A program's files and options. Reading them needs no compiler."""

import hashlib
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import WorkloadError
from .probe import TypeProbe
from .tokens import Token, directives, replaced, tokens, words

MOST_FILES, MOST_BYTES = 2000, 2**26
STRING = "source.cu"  # The name of a source that was given as text.
MAIN = "main.cu"  # That of the file that a compiler is given, which includes the program.
QUESTIONS = "the workload's names"  # In messages, that of the code which follows the program there.
HAS_INCLUDE = re.compile(r'__has_include\s*\(\s*("[^"\n]+"|<[^>\n]+>)\s*\)')
# These are for the host, or choose a card, which Slicewise does.
_NO_EFFECT = re.compile(
    r"-O\d|-g|-c|-w|-m64|--?lineinfo|-[lL].*|--?expt-.*|--?(arch|gencode|code|Xcompiler|ccbin)=.*"
)
_WITH_A_VALUE = ("-I", "-D", "-arch", "-gencode", "-code", "-Xcompiler", "-ccbin", "-std", "-maxrregcount")


class SourceFile(NamedTuple):
    name: str  # As messages give it.
    text: str  # Each `#include` of another of the program's files has that one's `alias`.


def alias(number: int) -> str:
    return f"slicewise_file_{number}.cuh"


@dataclass(frozen=True)
class CProgram:
    files: tuple[SourceFile, ...]  # The first includes the others.
    options: tuple[str, ...] = ()
    defines: str = ""  # Directives, to come before the first file.
    host_options: tuple[str, ...] = field(default=(), compare=False)  # Those of `-Xcompiler`.
    present: frozenset[str] = frozenset()  # The user's headers that a `__has_include` asks for, and finds.
    # Its campaign began with a release of that format, and keeps that one's reading.
    is_of_format_2: bool = False

    @property
    def name(self) -> str:
        return self.files[0].name

    @property
    def settings(self) -> tuple[object, ...]:
        return self.options, self.defines

    def digests(self) -> dict[str, str]:
        return {name: hashlib.sha256(encoded(text)).hexdigest()[:32] for name, text in self.files}


def main_file(program: CProgram, after: str) -> str:
    return f'{TypeProbe.header()}{program.defines}#include "{alias(0)}"\n#line 1 "{QUESTIONS}"\n{after}'


def by_alias(files: Iterable[SourceFile]) -> dict[str, str]:
    return {alias(n): f'#line 1 "{name}"\n{text}\n' for n, (name, text) in enumerate(files)}


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def read_text(file: Path) -> str:
    """Bytes that are not UTF-8 pass through, as they would for nvcc."""
    try:
        if file.stat().st_size > MOST_BYTES:
            raise WorkloadError(f"{file} is larger than the limit of 64 MiB. Make large tables inputs.")
        text = file.read_text("utf-8-sig", "surrogateescape")
    except OSError as error:
        raise WorkloadError(f"{file} cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise WorkloadError(f"{file} is not plain text. If it is in UTF-16, save it as UTF-8.")
    return text


def read_program(
    source: Path | str,
    folder: Path,
    defines: Mapping[str, object],
    include: Sequence[Path],
    options: Sequence[str],
) -> CProgram:
    """`source` is a file or a text. Relative paths start at `folder`."""
    macros, folders, kept = {name: _macro(name, value) for name, value in defines.items()}, list(include), []
    overriding = set(macros)  # As for nvcc, a `-D` gives way to a `#define`.
    given = list(_joined(options))
    for option in given:
        if option.startswith(("-I", "--include-path=")):
            folders.append(folder / option.removeprefix("--include-path").removeprefix("-I").lstrip("="))
        elif option.startswith("-D"):
            name, has_value, value = option[2:].lstrip("=").partition("=")
            macros.setdefault(name, value if has_value else "1")
        elif re.match(r"--?(pre-)?(include|isystem|options-file|optf)", option):
            raise WorkloadError(
                f"A change to the file in {option} would go unnoticed. Use #include, and `include`."
            )
        elif not _NO_EFFECT.fullmatch(option):
            kept.append(option)
    for one in folders:
        if not one.is_dir():
            raise WorkloadError(f"The include folder {one} does not exist.")
    first = (source, read_text(source)) if isinstance(source, Path) else (folder / STRING, _as_read(source))
    by_path = list(_with_headers(*first, folders, macros, overriding))
    files = tuple(file for _, file in by_path)
    # Defined earlier than the file does it, a name such as N could break the headers that it includes.
    early = sorted(macros.keys() - overriding.intersection(_always_defined(files[0].text)))
    return CProgram(
        files,
        tuple(kept),
        "".join(f"#define {name} {macros[name]}\n" for name in early),
        tuple(option for option in given if re.match("--?Xcompiler=", option)),
        frozenset(
            wanted
            for path, file in by_path
            for wanted in HAS_INCLUDE.findall(file.text)
            if _header(wanted, path, folders)
        ),
    )


def _as_read(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _always_defined(text: str) -> Iterator[str]:
    depth = 0
    for directive in (one for one in tokens(text) if one.is_directive):
        kind, name, *_ = (*(one.text for one in words(directive)), "", "")
        depth += kind.startswith("if") - (kind == "endif")
        yield from [name] if kind == "define" and not depth else []


def _joined(options: Sequence[str]) -> Iterator[str]:
    """With each option and its value as one word."""
    given = iter(shlex.split(options) if isinstance(options, str) else map(str, options))
    for option in given:
        yield f"{option}={next(given, '')}" if option in _WITH_A_VALUE else option


def _macro(name: str, value: object) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if (
        not re.fullmatch(r"[A-Za-z_]\w*", str(name))
        or not isinstance(value, int | float | str)
        or "\n" in str(value)
    ):
        raise WorkloadError(
            f"`defines` gives each macro a number or a line of text, unlike {name}: {value!r:.80}."
        )
    return str(int(value)) if isinstance(value, bool) else str(value)


def _with_headers(
    first: Path, text: str, folders: list[Path], macros: Mapping[str, str], overriding: set[str]
) -> Iterator[tuple[Path, SourceFile]]:
    """All that it could include, whatever the conditions. A `#define` of one of `overriding` gets the value given."""
    paths, names = [first], set[str]()
    for path in paths:
        text, changes = text if path is first else read_text(path), []
        for directive, parts in directives(text, "include"):
            if header := _header(included(text, parts, macros), path, folders):
                paths += [] if header.resolve() in paths else [header.resolve()]
                changes.append(
                    (directive.start, directive.end, f'#include "{alias(paths.index(header.resolve()))}"')
                )
        for directive, (name, *rest) in directives(text, "define"):
            takes_arguments = rest and rest[0].text == "(" and rest[0].start == name.end
            if name.text in overriding and not takes_arguments:
                changes.append((directive.start, directive.end, f"#define {name.text} {macros[name.text]}"))
        if len(paths) > MOST_FILES:
            raise WorkloadError(
                f"{first} includes more than {MOST_FILES:,} files. Leave CUDA's own folders out."
            )
        name = path.name if path.name not in names else f"{path.parent.name}/{path.name}"
        name = name if name not in names else f"{name} ({len(names)})"
        names.add(name)
        yield path, SourceFile(name, replaced(text, changes))


def _header(wanted: str, including: Path, folders: list[Path]) -> Path | None:
    places = [including.parent, *folders] if wanted.startswith('"') else folders
    return next((one for place in places if (one := place / wanted[1:-1]).is_file()), None)


def included(text: str, parts: list[Token], macros: Mapping[str, str] = {}) -> str:
    """What follows an `#include`, with its quotes or brackets."""
    wanted = text[parts[0].start : parts[-1].end]
    return "".join(one.text for one in tokens(macros.get(wanted, wanted))).replace("\\", "/")
