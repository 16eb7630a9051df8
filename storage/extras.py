"""The libraries of file formats that are too large to install for everyone."""

import importlib
from typing import Any

from .errors import StoreError

EXTRAS = {"h5py": "hdf5", "netCDF4": "netcdf", "pyarrow": "parquet"}


def optional_library(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        package = module.partition(".")[0]
        raise StoreError(
            f"This format needs {package}. Run `pip install {package}`, or install Slicewise's extra {EXTRAS[package]}."
        ) from None
