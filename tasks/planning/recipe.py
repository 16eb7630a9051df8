"""How another process binds a workload, and proves that it has the very one that this process has."""

import sys
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray

from ...kernels.declaration.identity import code_of
from ...kernels.declaration.parameters import Scalar
from ...kernels.declaration.workload import Bound, bind
from ...kernels.errors import WorkloadError
from ...kernels.loading.finding import Location, load
from ...storage.schema.manifest import Manifest
from .describe import as_begun, describe, differences


@dataclass(frozen=True)
class Recipe:
    location: Location
    params: dict[str, Scalar]
    inputs: dict[str, NDArray[Any]]
    manifest: Manifest
    search_path: list[str]

    @classmethod
    def of(cls, location: Location, bound: Bound, manifest: Manifest) -> Self:
        return cls(location, bound.given_params, bound.given_inputs, manifest, list(sys.path))

    def bind(self) -> Bound:
        sys.path[:] = self.search_path
        bound = as_begun(bind(load(self.location), self.params, self.inputs), self.manifest)
        if changed := differences(self.manifest, describe(self.location, bound, code_of(bound).digests)):
            question = "Was it edited, or does it draw values with no seed as it is imported?"
            if self.location.pickle:
                question = "Was a module that it uses edited, or changed in memory, after it was imported?"
            where = self.location.name if self.location.pickle else self.location.reference
            raise WorkloadError(
                f"A new worker finds other code in {where} than this run began with: "
                f"{', '.join(changed)}. {question}"
            )
        return bound
