"""How another process binds a workload, and proves that it has the very one that this process has."""

import sys
from dataclasses import dataclass, replace
from typing import Any, Self

from numpy.typing import NDArray

from ...kernels.declaration.identity import code_of
from ...kernels.declaration.parameters import Scalar
from ...kernels.declaration.workload import Bound, bind
from ...kernels.errors import WorkloadError
from ...kernels.loading.finding import Location, load
from ...kernels.loading.kept import KeptCode
from ...storage.schema.manifest import Manifest
from .describe import as_begun, describe, differences


@dataclass(frozen=True)
class Recipe:
    location: Location
    params: dict[str, Scalar]
    inputs: dict[str, NDArray[Any]]
    manifest: Manifest
    search_path: list[str]
    kept: KeptCode | None = None  # For a worker that starts after an edit.

    @classmethod
    def of(cls, location: Location, bound: Bound, manifest: Manifest, kept: KeptCode | None = None) -> Self:
        return cls(location, bound.given_params, bound.given_inputs, manifest, list(sys.path), kept)

    def bind(self) -> Bound:
        sys.path[:] = self.search_path
        try:
            return self._bind(self.location)
        except WorkloadError:
            if not self.kept:
                raise
        return self._bind(replace(self.location, kept=self.kept))

    def _bind(self, location: Location) -> Bound:
        bound = as_begun(bind(load(location), self.params, self.inputs), self.manifest)
        code = code_of(bound).digests
        code = location.kept.standing_for(code) if location.kept else code
        if changed := differences(self.manifest, describe(location, bound, code)):
            question = "Was it edited, or does it draw values with no seed as it is imported?"
            if location.pickle:
                question = "Was a module that it uses edited, or changed in memory, after it was imported?"
            where = location.name if location.pickle else location.reference
            raise WorkloadError(
                f"A new worker finds other code in {where} than this run began with: "
                f"{', '.join(changed)}. {question}"
            )
        return bound
