"""What was asked for, and the workload that it means."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...kernels import WorkloadError
from ...kernels.declaration.identity import changes_in_memory
from ...kernels.declaration.workload import CommandLine, Workload
from ...kernels.loading.finding import Location, is_from_script, load
from ...storage.schema.head import Head
from ...storage.store import Store
from ..errors import BadInput
from ..options import Options
from .privacy import refuse_credentials_in_workload

# In place of a workload: the one that the store holds or names, whatever was edited since.
AS_STORED = "stored"


@dataclass(frozen=True)
class Request:
    """`params` of None resumes with those in the store, and a `workload` of None from where it last was.

    If the workload is named and one of its defaults was edited, what the caller means is unclear, and that is refused.

    With no `workload`, or with `keeps_params`, the parameters that are not given are the store's, and not the defaults.
    """

    workload: str | os.PathLike[str] | Workload | Location | None
    store: str | os.PathLike[str]
    params: Mapping[str, object] | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    extend: bool = False
    options: Options = field(default_factory=Options)
    # By a schedule or the queue. It was asked for long ago, so it overrides no setting and lifts no pause.
    is_scheduled: bool = False
    take_over: bool = False  # Once ready to compute, take the devices over from a process that has them.
    keeps_params: bool = False
    is_replay: bool = False  # Of work that is done. Where that ended stands, so `until` is not asked.
    command_line: CommandLine | None = None

    @property
    def names_workload(self) -> bool:
        return self.workload is not None and self.workload != AS_STORED

    @property
    def may_use_kept_code(self) -> bool:
        return (self.is_scheduled or self.workload == AS_STORED) and not self.options.accept_code

    @property
    def only_resumes(self) -> bool:
        """Whether it asks for the store's campaign, whatever the workload's defaults are."""
        return self.keeps_params or self.is_scheduled or self.is_replay or not self.names_workload


def find_workload(request: Request, store: Store, head: Head | None) -> tuple[Location, Workload]:
    given = request.workload
    if isinstance(given, Workload):
        location, workload = _find_object(given)
        refuse_credentials_in_workload(location.pickle)
        return location, workload
    is_the_copy = head and head.manifest.is_workload_stored and given == head.manifest.reference
    if given is not None and request.names_workload and not is_the_copy:
        location = given if isinstance(given, Location) else Location.of(given)
        return location, load(location)
    assert head
    manifest = head.manifest
    if manifest.is_workload_stored:
        if request.options.accept_code and given is None:
            raise BadInput(
                f"{store.path} holds a copy of its workload, which no edit to your program has reached. To accept an "
                "edit, run that program again with accept_code=True, or name the workload with --workload. To go "
                f"on with the copy, as when only a module that it imports has changed, add --workload {AS_STORED}."
            )
        location = Location(manifest.reference, manifest.folder, store.read_workload())
        return location, load(location)
    location = Location(manifest.reference, manifest.folder)
    try:
        return location, load(location)
    except WorkloadError as error:
        raise WorkloadError(f"{error}\nIf the workload has moved, say where it is with --workload.") from None


def _find_object(held: Workload) -> tuple[Location, Workload]:
    """By its name where that gives this very workload, so that later runs follow the file. Otherwise as a copy."""
    location = Location.of(held)
    try:
        loaded = load(location)
        if not location.pickle and (changed := changes_in_memory(held, loaded)):
            raise WorkloadError(
                f"This workload is not what {location.reference} defines, and workers and later runs have only that "
                f"file. They differ in: {', '.join(changed)}. Make what you set a parameter. If you edited the file, "
                "import it again or pass its name. If it draws random values, seed them."
            )
        return location, loaded
    except WorkloadError:
        if location.pickle or not is_from_script(held):
            raise
    location = Location.holding(held)
    return location, load(location)
