"""Parameters from a file in TOML."""

import tomllib
from pathlib import Path

from ...errors import BadInput


def read_params(path: Path) -> dict[str, str]:
    """As text, like those of -p, so that 1e18 is exact if the parameter is an integer."""
    try:
        given = tomllib.loads(path.expanduser().read_text("utf-8-sig"), parse_float=str)
    except (OSError, ValueError) as error:
        raise BadInput(f'--params {path}: {error}. Write TOML in UTF-8, like stop = "2**40".') from None
    params = {}
    for key, value in given.items():
        if (name := key.replace("-", "_")) in params or not isinstance(value, str | int):
            raise BadInput(f"--params {path}: give {name} once, as a number, boolean or text, in no [table].")
        params[name] = value if isinstance(value, str) else str(value).lower()
    return params
