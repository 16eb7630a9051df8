"""Objects of libraries that a few values describe in full, so that a fingerprint can digest them.

Their libraries are never imported here. What has a state that changes as it is used, as a random generator has, or
stands for something outside the process, as an open file does, does not belong.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

_series = attrgetter("coef", "domain", "window")
_pieces = attrgetter("c", "x", "extrapolate", "axis")


def _sparse(matrix: Any) -> object:
    entries = matrix.tocoo()
    return matrix.shape, entries.data, getattr(entries, "coords", None) or (entries.row, entries.col)


def _labels(index: Any) -> object:
    return tuple(index.names), str(index.dtype), index.to_numpy()


def _column(series: Any) -> object:
    return series.name, str(series.dtype), series.to_numpy()


def _table(frame: Any) -> object:
    return _labels(frame.index), *(_column(series) for _, series in frame.items())


def _arguments(value: Any) -> object:
    return value.__reduce__()[1]


# By package, and by the exact class, since a subclass may hold more.
_CONTENTS: dict[str, dict[str, Callable[[Any], object]]] = {
    "numpy": {
        **dict.fromkeys(("Polynomial", "Chebyshev", "Legendre", "Laguerre", "Hermite", "HermiteE"), _series),
        **dict.fromkeys(("finfo", "iinfo"), attrgetter("dtype")),
        "poly1d": attrgetter("coeffs"),
    },
    "scipy": {
        **dict.fromkeys(("PPoly", "BPoly", "CubicSpline", "CubicHermiteSpline"), _pieces),
        **dict.fromkeys(("PchipInterpolator", "Akima1DInterpolator"), _pieces),
        "BSpline": attrgetter("t", "c", "k", "extrapolate", "axis"),
        **{
            f"{form}_{kind}": _sparse for form in ("coo", "csc", "csr", "dia") for kind in ("array", "matrix")
        },
    },
    "pandas": {"DataFrame": _table, "Series": lambda series: (_labels(series.index), _column(series))},
    "array": {"array": lambda array: (array.typecode, *array)},
    "datetime": {"timezone": _arguments},
    "operator": {"attrgetter": _arguments, "itemgetter": _arguments},
    "string": {"Template": attrgetter("template")},
    "_struct": {"Struct": attrgetter("format")},
    "uuid": {"UUID": attrgetter("int")},
}


def contents_of(value: Any) -> object:
    """None if it is no such object."""
    package, name = (type(value).__module__ or "").partition(".")[0], type(value).__name__
    contents = _CONTENTS.get(package, {}).get(name)
    return contents(value) if contents else None
