"""Small pieces of Python syntax trees, to build with."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

Block = list[ast.stmt]
Function = ast.FunctionDef | ast.Lambda


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr | bool | int | None) -> ast.Assign:
    return ast.Assign(
        [ast.Name(name, ast.Store())], value if isinstance(value, ast.expr) else ast.Constant(value)
    )


def item(value: ast.expr, index: int, context: Any = ast.Load) -> ast.Subscript:
    return ast.Subscript(value, ast.Constant(index), context())


def last_of(*values: ast.expr) -> ast.Subscript:
    """Evaluates all in order, and gives the last."""
    return item(ast.Tuple(list(values), ast.Load()), len(values) - 1)


def placed_at(statement: ast.AST, block: Sequence[ast.stmt]) -> Block:
    """`block`, with the line of `statement`."""
    return [ast.copy_location(one, statement) for one in block]


def copied(syntax: Any) -> Any:
    """Unlike `deepcopy`, this makes two of a node that stands in two places, so that each can be changed."""
    if isinstance(syntax, list):
        return [copied(node) for node in syntax]
    if not isinstance(syntax, ast.AST):
        return syntax
    copy = type(syntax).__new__(type(syntax))
    # Only the fields: after a traceback, IPython leaves a `parent` on the nodes that all trees share.
    vars(copy).update(vars(syntax), **{name: copied(value) for name, value in ast.iter_fields(syntax)})
    return copy


def within(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """In the order of the source."""
    for node in nodes:
        yield node
        yield from within(list(ast.iter_child_nodes(node)))


def replace_nodes(body: Block, change: Callable[[Any], ast.AST | None]) -> None:
    """Put what `change` gives in place of each node. Where it gives nothing, go on to the nodes within."""
    replace_within(ast.Module(body, []), change)


def replace_within(root: ast.AST, change: Callable[[Any], ast.AST | None]) -> None:
    class Replacing(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return ast.copy_location(new, node) if (new := change(node)) else self.generic_visit(node)

    Replacing().generic_visit(root)


def inner_blocks(statement: ast.AST) -> list[Block]:
    """Those directly within it, unless it defines a function."""
    if isinstance(statement, ast.FunctionDef):
        return []
    parts = [statement, *getattr(statement, "cases", ()), *getattr(statement, "handlers", ())]
    return [
        one for part in parts for name in ("body", "orelse", "finalbody") if (one := getattr(part, name, []))
    ]


def blocks(body: Block) -> list[Block]:
    """`body`, and every block within it that is of the same function."""
    return [body, *(found for one in body for inner in inner_blocks(one) for found in blocks(inner))]


def assignments(body: Sequence[ast.AST]) -> dict[str, list[ast.expr | None]]:
    """What each variable is assigned: an expression, or None where it is anything more involved."""
    found, plain = defaultdict(list), {}
    for node in within(body):
        if isinstance(node, ast.Assign) and len(node.targets) == 1:
            target = node.targets[0]
            plain[id(target)] = node.value
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                pairs = zip(target.elts, node.value.elts, strict=False)
                is_flat = not any(isinstance(part, ast.Starred) for part in (*target.elts, *node.value.elts))
                plain |= {id(part): value for part, value in pairs if is_flat}
        elif isinstance(node, ast.AnnAssign):
            plain[id(node.target)] = node.value
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found[node.id].append(plain.get(id(node)))
        elif isinstance(node, ast.arg):
            found[node.arg].append(None)
        elif isinstance(node, ast.FunctionDef | ast.MatchAs | ast.MatchStar) and node.name:
            found[node.name].append(None)
    return dict(found)


def names(nodes: Sequence[ast.AST], context: type) -> set[str]:
    return {node.id for node in within(nodes) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}
