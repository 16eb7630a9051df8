"""The arguments that several commands take."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from ...tasks.errors import BadInput

if TYPE_CHECKING:
    from ...kernels.declaration.workload import CommandLine

Pairs = Sequence[str]
Params = Annotated[Pairs, Parameter(name=["--param", "-p"], show_default=False)]
Inputs = Annotated[Pairs, Parameter(show_default=False)]
Output = Annotated[Path, Parameter(name=["--output", "-o"])]


def values(file: Path | None, given: Pairs) -> dict[str, str]:
    """The parameters of --params, overridden by those of -p."""
    from ...tasks.planning.inputs.params import read_params

    return (read_params(file) if file else {}) | pairs("-p", given)


def command_line(arguments: Sequence[str]) -> "CommandLine":
    from ...kernels.declaration.workload import CommandLine

    stdin = Path("/dev/stdin")
    return CommandLine(arguments, str(Path.cwd()), str(stdin.resolve()) if stdin.is_file() else "")


def pairs(flag: str, given: Pairs) -> dict[str, str]:
    found = {}
    for pair in given:
        name, equals, value = pair.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or not name:
            raise BadInput(f"{flag} {pair}: write NAME=VALUE, with no space around the sign.")
        if found.setdefault(name, value) != value:
            raise BadInput(f"{flag} gives {name} twice: as {found[name]} and as {value}.")
    return found
