"""The text of a file, and parameters from one in TOML."""

import tomllib
from pathlib import Path

from ...errors import BadInput

MOST_TEXT_BYTES = 2**28


def read_text(path: Path) -> str:
    from bs4.dammit import UnicodeDammit

    if (size := path.stat().st_size) > MOST_TEXT_BYTES:
        raise ValueError(
            f"it is {size >> 20:,} MiB, and the limit for text is {MOST_TEXT_BYTES >> 20} MiB. Save it with np.save."
        )
    return (
        UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""
    )


def read_params(path: Path) -> dict[str, str]:
    """As text, like those of -p, so that 1e18 is exact if the parameter is an integer."""
    try:
        given = tomllib.loads(path.expanduser().read_text("utf-8-sig"), parse_float=str)
    except OSError as error:
        raise BadInput(f"--params {path} cannot be read: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        raise BadInput(
            f'--params {path} is not TOML: {error}. Write lines like dt = 0.01, or with quotes stop = "2**40".'
        ) from None
    except UnicodeError:
        raise BadInput(f"--params {path} is not in UTF-8, as TOML must be. Save it so.") from None
    params = {}
    for key, value in given.items():
        if not isinstance(value, str | int):
            kind = (
                "table" if isinstance(value, dict) else "list" if isinstance(value, list) else "date or time"
            )
            raise BadInput(
                f"--params {path}: {key} is a {kind}. A parameter is one number, boolean or text, outside any [table]."
            )
        if (name := key.replace("-", "_")) in params:
            raise BadInput(f"--params {path} gives {name} twice.")
        params[name] = str(value).lower() if isinstance(value, bool) else str(value)
    return params
