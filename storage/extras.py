"""The libraries of file formats that are too large to install for everyone."""

import importlib
from typing import Any

from .errors import StoreError

EXTRAS = {"h5py": "hdf5", "netCDF4": "netcdf", "xarray": "xarray"}


def optional_library(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise StoreError(
            f"This file needs {module}. Run `pip install {module}`, or install Slicewise's extra {EXTRAS[module]}."
        ) from None
