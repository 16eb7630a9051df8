"""Gives each argument by position. Numba ignores the keywords in a call of an inner function, and fails on others."""

import ast
import inspect
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from ...introspection.references import plain_function
from .definition import Definition
from .syntax import (
    Function,
    assign,
    assignments,
    blocks,
    copied,
    load,
    placed_at,
    replace_nodes,
    replace_within,
    within,
)


def make_positional(definition: Definition, is_chosen_by_type: Callable[[Any], bool]) -> None:
    inner, signatures = _inner_functions(definition)
    # The parameters of the inner functions that are passed on, whose calls cannot be told from others.
    functions = [
        node
        for node in within(definition.body)
        if isinstance(node, Function) and node.args not in inner.values()
    ]
    unresolved = {name for node in functions for name in assignments([node.args])}

    def change(call: ast.AST) -> ast.expr | None:
        if not isinstance(call, ast.Call):
            return None
        callee = definition.static(call.func)
        if (name := getattr(call.func, "id", "")) in inner:
            signature = signatures[name]
        elif function := plain_function(callee):
            if not (call.keywords or function.__kwdefaults__ or is_chosen_by_type(callee)):
                return None
            name, signature = function.__name__, _signature_of(definition, function)
        else:
            if (
                callee is None
                and not isinstance(call.func, ast.Attribute)
                and unresolved & {one.arg for one in call.keywords}
            ):
                definition.refuse(call, "Numba would ignore this keyword. Give the arguments by position.")
            return None
        if any(isinstance(one, ast.Starred) for one in call.args) and name not in inner:
            return None
        replace_within(call, change)
        return _positional(definition, call, name, signature)

    replace_nodes(definition.body, change)


def name_dtypes(definition: Definition) -> None:
    """In `np.array([... for ...], dtype)`, Numba ignores a dtype that is given by position."""
    for call in within(definition.body):
        if isinstance(call, ast.Call) and definition.static(call.func) is np.array and len(call.args) == 2:
            call.keywords.append(ast.keyword("dtype", call.args.pop()))


def _positional(definition: Definition, call: ast.Call, name: str, signature: Signature) -> ast.Call:
    if any(isinstance(one, ast.Starred) for one in call.args) or not all(one.arg for one in call.keywords):
        definition.refuse(call, "`*` and `**` are not supported in this call. Write each argument out.")
    try:
        bound = signature.bind(*call.args, **{str(one.arg): one.value for one in call.keywords})
    except TypeError as error:
        definition.refuse(call, f"{name}() cannot take these arguments: {error}.")
    bound.apply_defaults()
    written = [*call.args, *(one.value for one in call.keywords)]
    ordered = [*bound.args, *bound.kwargs.values()]
    computed = [one for one in written if not isinstance(one, ast.Constant)]
    has_calls = any(isinstance(node, ast.Call) for node in within(computed))
    if not has_calls or [one for one in ordered if one in computed] == computed:
        return ast.Call(call.func, copied(ordered), [])
    # A call may draw a random number or write to an array, so all must be evaluated in the order written.
    names = {one: definition.fresh("_argument") for one in computed}
    definition.variables |= set(names.values())
    forwarded = ast.Call(
        call.func, [load(names[one]) if one in names else copied(one) for one in ordered], []
    )
    # Not a lambda, after which Numba drops the unread variables that show types.
    if definition.static(call.func):
        return definition.call(definition.define([*names.values()], [ast.Return(forwarded)]), *computed)
    parameters = ast.arguments([], [ast.arg(name) for name in names.values()], None, [], [], None, [])
    return ast.Call(ast.Lambda(parameters, forwarded), computed, [])


def _signature_of(definition: Definition, function: Any) -> Signature:
    """With an expression for each default."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return Signature(
        [
            one
            if one.default is one.empty
            else one.replace(default=definition.refer(one.default, "_default"))
            for one in parameters
        ]
    )


def _inner_functions(definition: Definition) -> tuple[dict[str, ast.arguments], dict[str, Signature]]:
    """Those that are only ever called by their one name. Their defaults move into each call."""
    found, signatures, assigned = {}, {}, assignments(definition.body)
    called = {node.func for node in within(definition.body) if isinstance(node, ast.Call)}
    passed_on = {
        n.id
        for n in within(definition.body)
        if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load) and n not in called
    }
    bodies = [definition.body, *(n.body for n in within(definition.body) if isinstance(n, ast.FunctionDef))]
    for block in (block for body in bodies for block in blocks(body)):
        for statement in list(block):
            match statement:
                case ast.FunctionDef(name, arguments) | ast.Assign([ast.Name(name)], ast.Lambda(arguments)):
                    if (
                        len(assigned[name]) == 1
                        and name not in passed_on
                        and not (arguments.vararg or arguments.kwarg)
                    ):
                        found[name] = arguments
                        signatures[name], defaults = _without_defaults(definition, arguments)
                        block[block.index(statement) : block.index(statement)] = placed_at(
                            statement, defaults
                        )
    return found, signatures


def _without_defaults(definition: Definition, arguments: ast.arguments) -> tuple[Signature, list[ast.stmt]]:
    ordered = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(ordered) - len(arguments.defaults)) + arguments.defaults + arguments.kw_defaults
    parameters, kept = [], []
    for one, default in zip([*ordered, *arguments.kwonlyargs], defaults, strict=True):
        if default and not isinstance(default, ast.Constant):
            variable = definition.fresh("_default")
            kept.append(assign(variable, default))
            definition.variables.add(variable)
            default = load(variable)
        kind = Parameter.POSITIONAL_OR_KEYWORD if one in ordered else Parameter.KEYWORD_ONLY
        parameters.append(Parameter(one.arg, kind, default=default or Parameter.empty))
    vars(arguments).update(
        args=[*arguments.args, *arguments.kwonlyargs], kwonlyargs=[], defaults=[], kw_defaults=[]
    )
    return Signature(parameters), kept
