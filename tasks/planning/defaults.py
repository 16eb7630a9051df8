"""Whether a default was edited since a campaign began. Resuming with the store's values would then give old results."""

import ast
import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ...kernels import WorkloadError
from ...kernels.declaration.parameters import Field, fields_of
from ...kernels.introspection.canonical import array_digest, digest_of
from ...kernels.introspection.fingerprint import fingerprint
from ...kernels.introspection.ownership import BUILT_IN_PACKAGE
from ...storage.schema.manifest import Manifest
from ...storage.store import Store
from ..errors import BadInput


def defaults_of(params: type) -> dict[str, str]:
    """A digest of each default. A factory's is that of its code, since it may draw a seed or read a file."""
    fields, digests = fields_of(params), {}
    for one in (one for one in dataclasses.fields(params) if one.init):
        if one.default_factory is not dataclasses.MISSING:
            digests[one.name] = digest_of(sorted(fingerprint(one.default_factory).digests.items()))
        elif one.default is not dataclasses.MISSING:
            digests[one.name] = _digest(fields[one.name], one.default)
    return digests


def recorded_defaults(store: Store, params: type) -> dict[str, str]:
    """As `defaults_of` gave them when each value was last given or taken from its default, as far as is known."""
    if (recorded := store.read_defaults()) is not None:
        return recorded
    # Formats 1 and 2 have no such record, but kept whole source files.
    fields, found = fields_of(params), defaultdict[str, set[str]](set)
    for name, value in _written_defaults(store.read_sources(), params.__name__):
        if name in fields and not fields[name].is_input:
            found[name].add(_digest(fields[name], value))
    return {name: digests.pop() for name, digests in found.items() if len(digests) == 1}


def refuse_edited_defaults(
    store: Store, stored: Manifest, params: type, recorded: Mapping[str, str], unstated: Collection[str]
) -> None:
    """`unstated` names the parameters and inputs that the request leaves to the store."""
    if params.__module__.startswith(f"{BUILT_IN_PACKAGE}."):
        return
    fields, present = fields_of(params), defaults_of(params)
    for one in dataclasses.fields(params):
        name, field = one.name, fields[one.name]
        if name not in unstated or name not in present or recorded.get(name) == present[name]:
            continue
        if field.is_input:
            if name in recorded and _default_input(field, one) != stored.inputs[name]:
                raise BadInput(
                    f"{store.path} holds {stored.workload} with another input {name} than its default, which has "
                    "changed since. Restore the default, use `slicewise resume`, or name a new store."
                )
            continue
        kept = (stored.params | stored.given)[name]
        default = one.default if one.default_factory is dataclasses.MISSING else one.default_factory()
        if _digest(field, default) != _digest(field, kept):
            raise BadInput(
                f"{store.path} holds {stored.workload} with {name}={kept}, but the default is now {default}. To go on "
                f"with {kept}, give it in `params` or pass None as the workload. Otherwise name a new store."
            )


def _digest(field: Field, value: Any) -> str:
    with suppress(WorkloadError):  # A default that is never used may be of any type.
        value = field.scalar(value)
    return digest_of(value)


def _default_input(field: Field, declared: dataclasses.Field[Any]) -> str:
    factory = declared.default_factory
    return array_digest(field.array(declared.default if factory is dataclasses.MISSING else factory()))


def _written_defaults(texts: list[str], class_name: str) -> Iterator[tuple[str, object]]:
    """Each as a literal, or else as text such as `10**6`. Nothing is run."""
    for text in texts:
        with suppress(SyntaxError, ValueError):
            classes = [one for one in ast.walk(ast.parse(text)) if isinstance(one, ast.ClassDef)]
            for statement in (line for one in classes if one.name == class_name for line in one.body):
                match statement:
                    case ast.AnnAssign(ast.Name(name), value=ast.Constant(value)):
                        yield name, value
                    case ast.AnnAssign(ast.Name(name), value=ast.BinOp() | ast.UnaryOp() as value):
                        yield name, ast.unparse(value)
