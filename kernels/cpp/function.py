"""`CFunction`: a `__device__` function that a Python kernel calls."""

import os
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ..errors import WorkloadError
from ..introspection.references import references, users_functions
from .program import CProgram
from .reference import Reference


@dataclass(frozen=True, eq=False)
class CFunction(Reference):
    """Call it from `visit`, a chain or a pass, with numbers and arrays. It is inlined there, on a GPU only.

    Args:
        function: "file.cuh:name", relative to the workload's file, or a name in `source`.

    It also takes `source`, `defines`, `include` and `options`, as a `KernelPass` does.
    """

    function: str | os.PathLike[str]
    _program: CProgram = field(init=False, repr=False)
    _name: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        program, name = self._read(self.function, self.defines)
        if program.name.lower().endswith(".ptx") or not name:
            raise WorkloadError(f'A CFunction takes "file.cuh:name", not {self.function!r:.80}.')
        vars(self).update(_program=program, _name=name)

    def _identity(self) -> tuple[object, ...]:
        """What a fingerprint takes of it, which is not where its files are."""
        return self._name, tuple(self._program.digests().items()), self._program.settings

    def _exact_identity(self) -> str:
        """The same for the cache. Empty if the compiler may read more than this holds."""
        from ..ptx.toolchain import is_self_contained

        program = self._program
        texts = [program.defines, *program.options, *(file.text for file in program.files)]
        return ascii((self._name, program)) if is_self_contained(texts) else ""

    def __call__(self, *arguments: Any) -> NoReturn:
        raise WorkloadError(self._refusal())

    def _refusal(self) -> str:
        return f"{self._name} is a function in CUDA C++, which runs on a GPU, and not on the CPU or in plain Python."


def c_functions(*roots: object) -> list[CFunction]:
    """Those that the user's code under `roots` calls."""
    values = (value for function in users_functions(*roots) for value in references(function).values())
    return list(dict.fromkeys(value for value in values if isinstance(value, CFunction)))
