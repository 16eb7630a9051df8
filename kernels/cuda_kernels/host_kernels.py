"""The kernels that host steps launch. Their blocks and arguments are known only at each launch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..introspection.fingerprint import Walk
from ..language.outputs import finish
from .bound import BoundKernel, Values, plain_params, resources_of
from .declaration import Kernel

NO_VALUES = Values([], {}, {})


@dataclass(frozen=True, eq=False)
class HostKernel(BoundKernel):
    """Until it `is_launched`, its block and its values stand for nothing."""

    given: Values = NO_VALUES

    def values(self, launch: int | range | None = None) -> Values:
        return self.given

    @property
    def functions(self) -> list[Any]:
        return []  # The steps reach them.


def bind_host_kernel(declared: Kernel, common: Mapping[str, Any]) -> HostKernel:
    program, name = declared._program(common["p"], common["first_format"])
    shape = (0, 1, 1), (1, 1, 1), 0, resources_of(declared, p := common["p"])
    return HostKernel(
        declared, program, name, *shape, 0, None, p, plain_params(common), common["inputs"], is_launched=False
    )


class ReachedKernels(Walk):
    """The `kernels` that some functions can reach, and whether they can call `finish`.

    It looks wherever a fingerprint does, so each kernel that it finds is part of the campaign's identity.
    """

    def __init__(self, functions: Sequence[Any]) -> None:
        self.kernels, self.can_finish = dict[Kernel, None](), False
        super().__init__(lambda function: "", tuple(functions), {})
        self.finish()

    def _text(self, value: Any) -> str:
        self.can_finish |= value is finish
        if isinstance(value, Kernel):
            self.kernels[value] = None
        return "" if isinstance(value, Kernel | np.ndarray) else super()._text(value)
