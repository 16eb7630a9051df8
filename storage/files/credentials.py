"""The credentials in this process's environment, none of which may be written to a store."""

import os
import re
from collections.abc import Mapping

_NAME = re.compile(r"SECRET|PASSW|PASSPHRASE|(TOKEN|KEY|CREDENTIALS?|AUTH|AUTH_STRING)$", re.IGNORECASE)
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/:@\s]*:([^/@\s]+)(?=@)")
# Text that is this short or plain may stand anywhere for another reason.
_ORDINARY = re.compile(r".{0,7}|\d+|[A-Za-z]{0,15}")


def credentials(others: Mapping[str, str] = {}) -> dict[str, str]:
    """By variable, of the environment or `others`. They are known by its name, or as the password in an address."""
    found = {}
    for name, value in (os.environ.copy() | dict(others)).items():
        if in_url := _PASSWORD_IN_URL.search(value):
            found[name] = in_url[1]
        elif _NAME.search(name) and not os.path.exists(value):  # noqa: PTH110 (`Path` may raise.)
            found[name] = value
    return {name: value for name, value in found.items() if not _ORDINARY.fullmatch(value)}


def credentials_in(content: bytes, others: Mapping[str, str] = {}) -> list[str]:
    """The names of their variables."""
    return [name for name, value in credentials(others).items() if os.fsencode(value) in content]


def redacted(text: str) -> str:
    for name, value in credentials().items():
        text = text.replace(value, f"${name}")
    return _PASSWORD_IN_URL.sub("***", text)
