"""The arguments that several commands take, each with its help."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from ...tasks.errors import BadInput

if TYPE_CHECKING:
    from ...kernels.declaration.workload import CommandLine

Pairs = Sequence[str]

Campaign = Annotated[str, Parameter(help="The campaign's folder.")]
Campaigns = Annotated[str, Parameter(help="The campaign's folder, or a folder of campaigns.")]
More = Annotated[str, Parameter(help="Further campaigns.")]
Arguments = Annotated[str, Parameter(help="For a whole program. Put -- before them.")]
Moved = Annotated[str | None, Parameter(help="Where the workload is now, if it has moved.")]
Extend = Annotated[
    bool,
    Parameter(
        help="Continue the campaign to a larger value of the parameter that the workload names for that."
    ),
]
Overwrite = Annotated[
    bool, Parameter(help="Replace the file even if Slicewise did not write it, or it has been changed since.")
]
Verbose = Annotated[bool, Parameter(help="Show Prefect's own log.")]
Params = Annotated[Pairs, Parameter(name=["--param", "-p"], show_default=False)]
Output = Annotated[Path, Parameter(name=["--output", "-o"])]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ValueFlags:
    """What a workload is given.

    Parameters
    ----------
    param
        NAME=VALUE. Integers may be written 1e12, 2**40 or 1_000_000.
    params
        A TOML file of parameters, with lines like stop = 1e12. Each -p overrides it.
    input
        NAME=PATH of an array: .npy, .npz, HDF5, netCDF, CSV, text, Zarr, or a result such as other.zarr/state/u.
        PATH:NAME picks one of several arrays, and PATH:A,B columns. A store keeps a copy.
    """

    param: Params = ()
    params: Path | None = None
    input: Annotated[Pairs, Parameter(show_default=False)] = ()

    def read(self) -> tuple[dict[str, str], dict[str, str]]:
        """The parameters, and the paths of the inputs."""
        from ...tasks.planning.inputs.params import read_params

        from_file = read_params(self.params) if self.params else {}
        return from_file | pairs("-p", self.param), pairs("--input", self.input)


NO_VALUES = ValueFlags()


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
