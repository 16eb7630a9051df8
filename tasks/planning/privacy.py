"""What a plan must know so that its store gives away nothing: where its inputs came from, and any credentials."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...kernels import WorkloadError
from ...storage.files.credentials import credentials_in
from ..errors import BadInput
from .inputs.containers import path_and_member


def originals_of(given: Any) -> list[Path]:
    """The files of an input that is given as PATH or PATH:MEMBER. An array has none, nor has an address on S3."""
    if not isinstance(given, str | os.PathLike) or "://" in (text := os.fspath(given)):
        return []
    path = path_and_member(text)[0].absolute()
    return [path, *path.rglob("*")] if os.access(path, os.F_OK) else []


def refuse_credentials_in_workload(pickle: bytes) -> None:
    if names := credentials_in(pickle):
        raise WorkloadError(
            f"This workload holds the value of {', '.join(names)}, which its store would keep. Read that from "
            "os.environ within the function that needs it, and give the others only the values that they use."
        )


def refuse_credentials_in_params(params: Mapping[str, object]) -> None:
    for name, value in params.items():
        if isinstance(value, str) and (names := credentials_in(value.encode(errors="replace"))):
            raise BadInput(
                f"The parameter {name} holds the value of {', '.join(names)}, and a store shows its parameters. "
                "Read that from os.environ within the function that needs it."
            )
