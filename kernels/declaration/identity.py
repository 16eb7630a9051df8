"""What a campaign's results depend on, besides its parameters and inputs."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from ..errors import WorkloadError
from ..introspection.canonical import digest_of, running_form
from ..introspection.fingerprint import Fingerprint, fingerprint, fingerprint_2
from ..introspection.fingerprint_1 import fingerprint_1
from ..introspection.ownership import file_of
from ..introspection.references import attributes_read, plain_function
from .validation import given
from .workload import Bound, Workload

FILE = "the file "  # How the entries of `depends_on` begin. They count even where there is a `version`.
APPLIED_TWICE = "`__post_init__`, which an earlier Slicewise applied twice"


def code_of(bound: Bound, digest: Callable[..., Fingerprint] = fingerprint) -> Fingerprint:
    workload = bound.workload
    # Only `until` is given the dataclass itself, with its methods and whatever else it holds.
    found = digest(*bound.functions, workload.until, objects={"p": bound.p} if workload.until else {})
    found.digests |= bound.declared_code() | _files(bound)
    return found


def code_in_format_2(bound: Bound) -> dict[str, str]:
    return code_of(bound, fingerprint_2).digests


def code_in_format_1(bound: Bound) -> dict[str, str]:
    """What a store of that format holds, if it is of this workload and its results are right."""
    digests = fingerprint_1(*bound.functions, bound.workload.until) | bound.declared_code()
    if bound.converted() & {name for function in bound.functions for name in attributes_read(function)}:
        digests[APPLIED_TWICE] = ""
    return digests


def changes_in_memory(held: Workload, loaded: Workload) -> list[str]:
    """Where a workload object differs from what its file now defines, by the names of functions and constants."""
    a, b = (fingerprint(tuple(vars(one).items()), form=running_form).digests for one in (held, loaded))
    # Loading gives the file a name of its own, which `logging.getLogger(__name__)` reads.
    return sorted({name for name, _ in a.items() ^ b.items()} - {"__name__", "__file__"})


def _files(bound: Bound) -> dict[str, str]:
    declared = given("depends_on", bound.workload.depends_on, bound.p)
    function = plain_function(bound.workload._anchor())
    folder, digests = Path(file_of(function) if function else "").parent, {}
    for name in [declared] if isinstance(declared, str | os.PathLike) else declared:
        try:
            with (folder / Path(name).expanduser()).open("rb") as file:
                digests[f"{FILE}{Path(name).name}"] = digest_of(
                    (digests.get(f"{FILE}{Path(name).name}"), hashlib.file_digest(file, "sha256").hexdigest())
                )
        except (OSError, TypeError) as error:
            cause = (
                f"{folder / name} cannot be read: {error.strerror}"
                if isinstance(error, OSError)
                else f"{name!r:.80} is no path"
            )
            raise WorkloadError(f"`depends_on` lists files, and {cause}.") from None
    return digests
