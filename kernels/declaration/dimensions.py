"""Names for the dimensions of the state and the maps, and coordinates along them. They change no result."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..errors import WorkloadError, suggest
from .items import MOST_COORDINATES, coordinates_of
from .validation import check_names

STORES_OWN = ("axis", "frame", "frame_step", "lane", "record", "word")
GENERATED = ("_bin", "_rank", "_item")  # The store names other arrays and dimensions by adding these.

Dims = dict[str, tuple[str, ...]]
Coords = dict[str, list[Any]]


def checked_dimensions(
    dims: Any, coords: Any, shapes: Sequence[tuple[str, tuple[int, ...]]], others: Iterable[str]
) -> tuple[Dims, Coords]:
    """`shapes` are those of the arrays that may have names, and `others` the names of the other results."""
    if not isinstance(dims, Mapping) or not isinstance(coords, Mapping):
        raise WorkloadError(
            '`dims` names the dimensions of arrays, like {"u": ("y", "x")}, and `coords` gives values along '
            'those, like {"x": np.linspace(0, 1, 64)}.'
        )
    named = {
        array: tuple(names) if isinstance(names, tuple | list) else (names,) for array, names in dims.items()
    }
    taken = {*others, *(array for array, _ in shapes)}
    taken |= {f"{array}_axis{n}" for array, shape in shapes for n in range(len(shape) + 1)}
    taken |= {name + ending for name in others for ending in GENERATED}
    for names in named.values():
        check_names("dimension", map(_text, names), reserved=(*STORES_OWN, *taken))
    lengths = _lengths(named, shapes)
    check_names("dimension", lengths)
    return named, {name: _coordinates(name, values, lengths) for name, values in coords.items()}


def _text(name: Any) -> str:
    if not isinstance(name, str):
        raise WorkloadError(f'`dims` takes names, like ("y", "x"), and not {name!r:.80}.')
    return name


def _lengths(named: Dims, shapes: Sequence[tuple[str, tuple[int, ...]]]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for array, names in named.items():
        if not (found := [shape for name, shape in shapes if name == array]):
            hint = suggest(str(array), [name for name, _ in shapes])
            raise WorkloadError(
                f"`dims` names {array}, which is neither in the state nor a map among the `totals`. {hint}"
            )
        for shape in found:
            if len(shape) != len(names):
                raise WorkloadError(f"`dims` gives {array} the dimensions {names}, but its shape is {shape}.")
            for name, length in zip(names, shape, strict=True):
                if lengths.setdefault(name, length) != length:
                    raise WorkloadError(
                        f"The dimension {name} has the length {length:,} in {array}, and {lengths[name]:,} in "
                        "another array. Give it two names."
                    )
    return lengths


def _coordinates(name: str, values: Any, lengths: Mapping[str, int]) -> list[Any]:
    if name not in lengths:
        raise WorkloadError(
            f"`coords` names {name}, which is no dimension in `dims`. {suggest(str(name), lengths)}"
        )
    if lengths[name] > MOST_COORDINATES:
        raise WorkloadError(
            f"The dimension {name} has the length {lengths[name]:,}, and only one of up to {MOST_COORDINATES:,} can "
            "have coordinates. Leave it out of `coords`."
        )
    if len(listed := coordinates_of(name, values)) != lengths[name]:
        raise WorkloadError(
            f"The dimension {name} has the length {lengths[name]:,}, and {len(listed):,} coordinates."
        )
    return listed
