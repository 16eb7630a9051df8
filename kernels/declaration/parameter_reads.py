"""Which parameters the user's code may read. Any attribute of a parameter's name counts, since `p` may be passed on."""

import ast
from collections.abc import Iterable

from ..errors import NoSource
from ..language.randomness import random_stream
from ..source.canonical import definition_of
from ..source.references import attributes_read, references, users_functions


def parameters_read(root: object, with_seeds: bool = True) -> set[str]:
    """By `root` and its helpers. A seed is what stands as in `random_stream(p.seed, ...)`."""
    found = set()
    for function in users_functions(root):
        try:
            nodes = list(ast.walk(definition_of(function)))
        except NoSource:
            return attributes_read(root)
        makers = {".".join(path) for path, value in references(function).items() if value is random_stream}
        calls = [node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) in makers]
        seeds = [] if with_seeds else [argument for call in calls for argument in call.args[:1]]
        found |= parameters_among(
            (node for node in nodes if node not in seeds), function.__code__.co_varnames
        )
    return found


def parameters_among(nodes: Iterable[ast.AST], variables: Iterable[str]) -> set[str]:
    """In a function with the usual names, `s.beta` and `out.beta` are not `p.beta`."""
    others = ("s", "out") if "p" in variables else ()
    return {
        node.attr
        for node in nodes
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in others
    }
