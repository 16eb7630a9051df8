"""Makes the read of a variable that has no value raise, as it does in Python. Numba would give some other value.

Each variable for which that may happen gets a flag, which the optimiser removes wherever it can prove it false.
"""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from .definition import Definition
from .syntax import (
    Block,
    Function,
    assign,
    assignments,
    blocks,
    copied,
    inner_blocks,
    item,
    last_of,
    load,
    names,
    placed_at,
    replace_nodes,
    replace_within,
    within,
)

Names = frozenset[str]
FALSE = "_is_not_unassigned"  # A variable, since Numba can lose any other value of a `:=`.
_SCOPES = Function | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def check_function(definition: Definition) -> None:
    """Adds the flags and their checks to a function, and to each function within it."""
    inner = [node for node in within(definition.body) if isinstance(node, ast.FunctionDef)]
    for body, parameters in [
        (definition.body, definition.parameters),
        *((n.body, assignments([n.args])) for n in inner),
    ]:
        flags = check_reads(definition, body, find_unassigned(body, set(parameters)))
        if flags:
            body[:0] = placed_at(body[0], [assign(FALSE, False), *(assign(f, True) for f in flags.values())])


def find_unassigned(body: Block, parameters: set[str]) -> dict[ast.stmt, Names]:
    """For each statement that can be reached, the variables that may have no value before it."""
    found: dict[ast.stmt, Names] = {}
    breaks: list[list[Names | None]] = []

    def joined(*paths: Names | None) -> Names | None:
        reached = [path for path in paths if path is not None]
        return Names().union(*reached) if reached else None

    def after(block: Block, unset: Names | None) -> Names | None:
        for statement in block:
            if unset is not None:
                found[statement] = unset
                unset = after_one(statement, unset)
        return unset

    def after_one(statement: ast.stmt, unset: Names) -> Names | None:
        match statement:
            case ast.If(_, body, orelse):
                return joined(after(body, unset), after(orelse, unset))
            case ast.While(body=body, orelse=orelse) | ast.For(body=body, orelse=orelse):
                breaks.append([])
                after(body, unset - _assigned_by(statement))
                broken, test = breaks.pop(), getattr(statement, "test", None)
                return joined(
                    None if isinstance(test, ast.Constant) and test.value else after(orelse, unset), *broken
                )
            case ast.Break():
                return breaks[-1].append(unset)
            case ast.Continue() | ast.Return() | ast.Raise():
                return None
        for block in inner_blocks(statement):
            after(block, unset)
        return unset - _assigned_by(statement)

    after(body, Names(_variables(body) - parameters))
    return found


def check_reads(definition: Definition, body: Block, unassigned: Mapping[ast.stmt, Names]) -> dict[str, str]:
    """Returns the flag of each variable in doubt. The caller sets them to True at the top."""
    reads = {node: node.id for one, unset in unassigned.items() for node in _reads(one) if node.id in unset}
    flags = {name: definition.fresh(f"_{name}_unassigned") for name in sorted(set(reads.values()))}
    checks = {name: definition.call(_raiser(definition, name), load(flag)) for name, flag in flags.items()}
    named = {node for one in unassigned for node in _own_nodes(one) if isinstance(node, ast.NamedExpr)}
    definition.variables |= set(flags.values())

    def change(node: Any) -> ast.AST | None:
        # Not before the statement, which may never read it.
        if node in reads and isinstance(node.ctx, ast.Load):
            return last_of(copied(checks[node.id]), node)
        if node in named and node.target.id in flags:
            replace_within(node, change)
            cleared = ast.NamedExpr(ast.Name(flags[node.target.id], ast.Store()), load(FALSE))
            return item(ast.Tuple([node, cleared], ast.Load()), 0)
        return None

    def flagged(statement: ast.stmt) -> Block:
        cleared = placed_at(
            statement, [assign(flags[name], False) for name in sorted(_assigned_by(statement) & set(flags))]
        )
        if isinstance(statement, ast.AugAssign) and statement.target in reads:
            return placed_at(statement, [ast.Expr(copied(checks[reads[statement.target]])), statement])
        if isinstance(statement, ast.For):
            statement.body[:0], cleared = cleared, []
        return [statement, *cleared]

    replace_nodes(body, change)
    for block in blocks(body):
        block[:] = [new for statement in block for new in flagged(statement)]
    return flags


def _assigned_by(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.Assign(targets):
            return names(targets, ast.Store)
        case ast.For(target) | ast.AnnAssign(target, value=ast.expr()):
            return names([target], ast.Store)
    return set()


def _variables(body: Block) -> set[str]:
    """Those of this function that get their values only in ways that `check_reads` follows."""
    statements = [statement for block in blocks(body) for statement in block]
    found = {name for statement in statements for name in _assigned_by(statement)}
    found |= {
        node.target.id for one in statements for node in _own_nodes(one) if isinstance(node, ast.NamedExpr)
    }
    for node in within(body):
        found -= {
            getattr(node, "name", ""),
            *(node.names if isinstance(node, ast.Nonlocal | ast.Global) else ()),
        }
    return found


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Those of a statement, apart from its blocks and from the scopes within it."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield child
            yield from () if isinstance(child, _SCOPES) else _own_nodes(child)


def _reads(statement: ast.stmt) -> Iterator[ast.Name]:
    if isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
        yield statement.target
    nodes, assigned = list(_own_nodes(statement)), set()
    if isinstance(statement, ast.Assign):  # Its value comes first, and then each target in turn.
        nodes = list(_own_nodes(ast.Tuple([statement.value, *statement.targets], ast.Load())))
    for node in [statement] if isinstance(statement, ast.FunctionDef) else nodes:
        if isinstance(node, _SCOPES):
            own = assignments([node])
            yield from (n for n in within([node]) if isinstance(n, ast.Name) and n.id not in own)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id not in assigned:
            yield node
        elif (
            isinstance(node, ast.Name)
            and isinstance(statement, ast.Assign)
            and node in within(statement.targets)
        ):
            assigned.add(node.id)


def _raiser(definition: Definition, name: str) -> Any:
    """A function of the flag. Compiled code can raise only with a constant text."""
    error = definition.call(UnboundLocalError, ast.Constant(f"`{name}` is read before it is assigned"))
    return definition.define(["_is_unassigned"], [ast.If(load("_is_unassigned"), [ast.Raise(error)], [])])
