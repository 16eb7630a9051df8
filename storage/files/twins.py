"""Files that cannot be computed again. Each is written twice, and either of the two is the other's *twin*."""

from contextlib import suppress

from ..errors import Damaged
from .base import Files, seal

SUFFIX = "-twin"


def twin_of(key: str) -> str:
    return key.removesuffix(SUFFIX) if key.endswith(SUFFIX) else key + SUFFIX


def both(key: str) -> tuple[str, str]:
    return key, twin_of(key)


def write(files: Files, key: str, content: bytes) -> None:
    sealed = seal(content)
    for one in both(key):
        files.write(one, sealed)


def read(files: Files, key: str) -> bytes:
    """Raises `Damaged` if both are lost."""
    try:
        return files.unseal(key)
    except Damaged:
        with suppress(Damaged):
            return files.unseal(twin_of(key))
        raise


def mend(files: Files, key: str) -> None:
    """Write a file again from its twin, unless that is lost too."""
    with suppress(Damaged):
        files.write(key, seal(read(files, key)))
