"""Which parameters the user's code may read. Any attribute of a parameter's name counts, since `p` may be passed on."""

import ast
from collections.abc import Iterable
from contextlib import suppress
from types import FunctionType

from ..errors import NoSource
from ..introspection.canonical import definition_of
from ..introspection.references import attributes_read, plain_function, references, users_functions
from ..language.randomness import random_stream


def parameters_read(root: object, with_seeds: bool = True) -> set[str]:
    """By `root` and its helpers. A seed is what goes only to the first argument of `random_stream`."""
    found = set()
    for function in users_functions(root):
        try:
            nodes = list(ast.walk(definition_of(function)))
        except NoSource:
            return attributes_read(root)
        seeds = [] if with_seeds else _seeds(function, nodes)
        found |= parameters_among(
            (node for node in nodes if node not in seeds), function.__code__.co_varnames
        )
    return found


def _seeds(function: FunctionType, nodes: list[ast.AST], callers: tuple[object, ...] = ()) -> list[ast.expr]:
    """The arguments among the function's `nodes` that become nothing but a seed."""
    named = {".".join(path): value for path, value in references(function).items()}
    return [
        argument
        for call in nodes
        if isinstance(call, ast.Call)
        for position, argument in enumerate(call.args)
        if _takes_seed(named.get(ast.unparse(call.func)), position, (*callers, function))
    ]


def _takes_seed(callee: object, position: int, callers: tuple[object, ...]) -> bool:
    if callee is random_stream:
        return position == 0
    if not (helper := plain_function(callee)) or helper in callers or position >= helper.__code__.co_argcount:
        return False
    with suppress(NoSource):
        nodes, name = list(ast.walk(definition_of(helper))), helper.__code__.co_varnames[position]
        seeds = _seeds(helper, nodes, callers)
        return all(node in seeds for node in nodes if isinstance(node, ast.Name) and node.id == name)
    return False


def parameters_among(nodes: Iterable[ast.AST], variables: Iterable[str]) -> set[str]:
    """In a function with the usual names, `s.beta` and `out.beta` are not `p.beta`."""
    others = ("s", "out") if "p" in variables else ()
    return {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in others
    }
