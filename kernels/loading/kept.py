"""A copy of a workload that needs none of the user's files, so that a campaign can outlast an edit to them.

It is a narrowed pickle in which the user's modules are copied too, and the CUDA C++ that binding the workload reads.
"""

import pickle
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Self

from ..cpp.program import CProgram, SourceFile
from ..cpp.reference import Programs, reading_from
from ..declaration.identity import code_of
from ..declaration.workload import Bound, Workload, bind
from ..errors import WorkloadError
from ..introspection.canonical import source_form
from ..introspection.fingerprint import Fingerprint, Walk
from ..introspection.narrowing import Narrowing
from ..introspection.ownership import file_of, is_users_file
from .pickling import copy_of, unpickled

MOST_BYTES = 2**28

Digests = dict[str, str]


@dataclass(frozen=True, repr=False)
class KeptCode:
    workload: bytes
    programs: Programs
    original: Digests  # Those of the campaign's code.
    narrowed: Digests  # Those of the copy, which differ where it holds only a part of a dict or an object.
    # These two decide whether a store may keep it, and are not encoded.
    unhashable: tuple[str, ...] = ()  # What no digest covers.
    variables: dict[str, str] = field(default_factory=dict)  # The strings of the modules that it copies from.

    @classmethod
    def of(cls, bound: Bound, digests: Digests) -> Self:
        """Raises `WorkloadError` with the reason, unless the copy is shown to be `bound`, which has these digests."""
        try:
            data, narrowing, modules = copy_of(bound.kept_workload(), _is_users, keeps_slots=True)
            if len(data) > MOST_BYTES:
                raise WorkloadError(f"It holds {len(data) / 2**20:,.0f} MiB, and the limit is 256 MiB.")
            narrowed = code_of(bound, lambda *roots, objects: _narrowed(narrowing, roots, objects))
            texts = {n: one for module in modules for n, one in vars(module).items() if type(one) is str}
            kept = cls(data, {}, digests, narrowed.digests, tuple(narrowed.unknown), texts)
            copy = bind(kept.load(), bound.given_params, bound.given_inputs, bound.first_format)
            found = code_of(copy).digests
        except WorkloadError:
            raise
        except Exception as error:  # The user's objects decide how they are pickled.
            raise WorkloadError(f"It cannot be copied: {error}.") from None
        if differing := sorted({name for name, _ in found.items() ^ kept.narrowed.items()}):
            raise WorkloadError(f"A copy of it differs in: {', '.join(differing)}.")
        return kept

    def load(self) -> Workload:
        with reading_from(self.programs):
            return unpickled(self.workload)

    def standing_for(self, found: Digests) -> Digests:
        """The digests of the campaign's code, if those found of the loaded copy are what they were."""
        return dict(self.original) if found == self.narrowed else found

    def encode(self) -> bytes:
        """Of Python's own types only, since a store keeps it."""
        programs = {
            key: (vars(program) | {"files": [*map(tuple, program.files)]}, name)
            for key, (program, name) in self.programs.items()
        }
        return pickle.dumps((self.workload, programs, self.original, self.narrowed), protocol=5)

    @classmethod
    def decode(cls, content: bytes) -> Self:
        workload, programs, original, narrowed = pickle.loads(content)
        programs = {
            key: (CProgram(**parts | {"files": tuple(map(SourceFile._make, parts["files"]))}), name)
            for key, (parts, name) in programs.items()
        }
        return cls(workload, programs, original, narrowed)


def _is_users(module: ModuleType) -> bool:
    """A package with no `__init__.py` has only a folder."""
    place = file_of(module) or next(iter(vars(module).get("__path__", ())), "")
    is_compiled = place.endswith((".so", ".pyd"))
    is_ours = module.__name__.partition(".")[0] == "slicewise"
    return bool(place) and not (is_compiled or is_ours) and is_users_file(place)


def _narrowed(narrowing: Narrowing, roots: tuple[object, ...], objects: Any) -> Fingerprint:
    """The fingerprint that the original would have without the parts that none of its functions reads."""

    class NarrowedWalk(Walk):
        def _text(self, value: Any) -> str:
            return super()._text(narrowing.narrowed(value))

    return NarrowedWalk(source_form, roots, objects).finish()
