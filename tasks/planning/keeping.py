"""The copy of its code with which a campaign goes on after an edit: what a store may keep, and reading that back."""

import logging

from ...kernels import WorkloadError
from ...kernels.declaration.workload import Bound
from ...kernels.loading.kept import KeptCode
from ...storage import Damaged
from ...storage.files.credentials import credentials_in, redacted
from ...storage.schema.head import Head
from ...storage.store import Store

NOT_KEPT = b"Not kept: "  # The reason follows, in place of the code.

log = logging.getLogger("slicewise")


def try_to_keep(bound: Bound, digests: dict[str, str]) -> KeptCode | str:
    """The copy, or why there can be none."""
    try:
        return KeptCode.of(bound, digests)
    except WorkloadError as error:
        return str(error)


def for_store(kept: KeptCode | str) -> bytes:
    """The copy, if a later run could check it and it gives away no credential. Otherwise the reason."""
    if isinstance(kept, KeptCode):
        if kept.unhashable:
            kept = (
                f"A copy of {', '.join(kept.unhashable)} could not be checked, since that cannot be hashed."
            )
        elif names := credentials_in(content := kept.encode(), kept.variables):
            kept = (
                f"It holds the value of {', '.join(names)}. Read that from os.environ within its functions."
            )
        else:
            return content
    return NOT_KEPT + redacted(kept).encode(errors="replace")


def warn_if_not_kept(store: Store, kept: KeptCode | str) -> None:
    if reason := _reason_in(for_store(kept)):
        log.warning("An edit to its workload will stop %s, which can keep no copy. %s", store.path, reason)


def read_kept_code(store: Store, head: Head) -> KeptCode:
    """Raises with the reason, unless there is a copy of the code that the head describes."""
    if head.manifest.has_main and not (head.midsteps or head.finished):
        raise WorkloadError("A program's code is in its checkpoints, and it has none.")
    try:
        content = store.read_kept_code()
    except Damaged as damage:
        raise WorkloadError(f"{damage.key} {damage.problem}.") from None
    if reason := _reason_in(content):
        raise WorkloadError(f"None was made. {reason}")
    if (kept := KeptCode.decode(content)).original != head.manifest.code:
        raise WorkloadError("It is of code that the campaign no longer has.")
    return kept


def _reason_in(content: bytes) -> str:
    return content.removeprefix(NOT_KEPT).decode() if content.startswith(NOT_KEPT) else ""
