"""Whose a piece of code is, judged by where its file lies and never by its name alone."""

import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType

import numpy as np

BUILT_IN_PACKAGE = "slicewise.kernels.workloads"  # Stores name their workload by it, so it never moves.

# Numba knows what these mean, or cannot compile them anyway. Any other installed package is compiled like a user's.
NUMERICAL = {"numpy", "numba", "numba_cuda", "scipy", "cuda", "cupy", "cupyx"}


def is_library(value: FunctionType | ModuleType | type) -> bool:
    """Whether it belongs to Python itself or to a numerical library."""
    if file := file_of(value):
        package = installed_as(file)
        return package in NUMERICAL if package else _is_pythons(file)
    name = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    return name.partition(".")[0] in NUMERICAL | sys.stdlib_module_names


def is_ours(value: FunctionType | type) -> bool:
    """Whether it is part of Slicewise itself. The built-in workloads count as a user's."""
    module = value.__module__ or ""
    return module.startswith("slicewise.") and not module.startswith(f"{BUILT_IN_PACKAGE}.")


def is_users_file(file: str) -> bool:
    return not (installed_as(file) or _is_pythons(file))


def file_of(value: FunctionType | ModuleType | type) -> str:
    """Empty for what is built in, frozen or made by `exec`."""
    if isinstance(value, FunctionType):
        return "" if (file := value.__code__.co_filename).startswith("<") else file
    module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
    return getattr(module, "__dict__", {}).get("__file__") or ""


@cache
def installed_as(file: str) -> str:
    """The package that an installer put this file in, if one did."""
    path = Path(file).resolve()
    if path.is_relative_to(Path(np.__file__).resolve().parent):
        return "numpy"
    # Some installers fill site-packages with links into a cache.
    linked = _package_at(Path(file).absolute())
    return linked if linked in NUMERICAL else _package_at(path)


def _package_at(path: Path) -> str:
    return next((path.relative_to(root).parts[0] for root in path.parents if _holds_packages(root)), "")


@cache
def _holds_packages(folder: Path) -> bool:
    on_path = folder.resolve() in {Path(entry).resolve() for entry in sys.path}
    return on_path and any(next(folder.glob(pattern), None) for pattern in ("*.dist-info", "numba*.egg-info"))


@cache
def _is_pythons(file: str) -> bool:
    path = Path(file).resolve()
    folders = [sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), Path(sys.base_prefix, "DLLs")]
    return "site-packages" not in path.parts and any(
        path.is_relative_to(Path(one).resolve()) for one in folders
    )
