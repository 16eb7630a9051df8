"""From a generator's source to one body in which only `while` and `if` hold a yield. All else is refused."""

import ast
import inspect
from collections import Counter
from types import FunctionType
from typing import Any, NoReturn

from ....errors import error_at
from ....introspection.canonical import definition_of
from ....introspection.references import plain_function
from ....python.transforms.definition import outer_names
from ....python.transforms.ranges import bounds_of, count_of
from ....python.transforms.syntax import Block, assign, copied, load, names, within
from .lowered import Counted, Entered, LoweredGenerator, Pause, once, pauses

MOST_YIELDS = 128

_ELSEWHERE = "Move it into a plain helper at the top level of the file."
_REFUSED: dict[Any, str] = {
    (ast.Try, ast.TryStar): "`try` cannot run on a GPU. Test for the condition with `if`.",
    ast.With: "`with` cannot run on a GPU.",
    ast.Match: "`match` is not supported here. Write `if` and `elif`.",
    (ast.Global, ast.Nonlocal): "Lanes share no variables. Use a total, or a local variable.",
    (ast.Import, ast.ImportFrom): "Import at the top of the file.",
    ast.Delete: "`del` is not supported here. A variable that is not read again is not stored, so leave it out.",
    ast.NamedExpr: "`:=` is not supported here. Assign in a statement of its own.",
    (
        ast.FunctionDef,
        ast.AsyncFunctionDef,
        ast.ClassDef,
        ast.Lambda,
    ): f"A generator cannot define this. {_ELSEWHERE}",
    (
        ast.ListComp,
        ast.SetComp,
        ast.DictComp,
        ast.GeneratorExp,
    ): "A comprehension is not supported. Write a loop.",
}
_YIELDS = (ast.Yield, ast.YieldFrom)


def lower(function: FunctionType) -> LoweredGenerator:
    parameters = list(_signature(function).parameters)[:3]
    generator = LoweredGenerator(function, parameters, taken={*function.__code__.co_varnames})
    generator.body = _Lowering(generator, function, ()).whole()
    return generator


def successor(value: Any) -> Any:
    """`value + 1`, which in Numba would make a uint64 signed."""
    return value - ~(value ^ value)


def _signature(function: FunctionType) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=False)


class _Lowering:
    """Of the generator itself, or of one `yield from` of a helper, whose variables then bear its name."""

    def __init__(
        self, generator: LoweredGenerator, function: FunctionType, callers: tuple["_Lowering", ...]
    ) -> None:
        self._generator, self._function, self._callers = generator, function, callers
        self._definition: Any = copied(definition_of(function))
        self._prefix = f"{function.__name__}_" if callers else ""
        self._path: list[str] = [*callers[-1]._path, function.__name__] if callers else []
        self._line = 0  # That of the statement being lowered, in the generator's own file.
        self._result = self._returned = ""
        self._read: set[str] = set()

    def whole(self, given: dict[str, ast.expr] | None = None, result: str = "") -> Block:
        """A helper takes the expressions `given` for its parameters, and leaves what it returns in `result`."""
        definition, code, generator = self._definition, self._function.__code__, self._generator
        if not isinstance(definition, ast.FunctionDef) or definition.args.vararg or definition.args.kwarg:
            self._refuse(definition, "Write a generator with `def`, and name each of its parameters.")
        for node in within(definition.body):
            for types, cause in _REFUSED.items():
                if isinstance(node, types):
                    self._refuse(node, cause)
        assigned, head = names(definition.body, ast.Store), []
        if given is None:
            given = {name: self._default(name) for name in list(_signature(self._function).parameters)[3:]}
            if fixed := assigned & set(generator.parameters[1:]):
                self._refuse(definition, f"`{min(fixed)}` is assigned to. Give the new value another name.")
        renamed = {
            name: generator.fresh(self._prefix + name) if self._callers else name for name in code.co_varnames
        }
        for name, value in given.items():
            if isinstance(value, ast.Name) and name not in assigned:
                renamed[name] = value.id  # An array then keeps its one name, and a scalar is stored once.
            else:
                head.append(assign(renamed[name], value))
        if self._callers:
            head.append(entered := Entered())
            entered.unassigned = {renamed[name] for name in assigned - set(given)}
        self._rename(renamed)
        changed = [node.target for node in within(definition.body) if isinstance(node, ast.AugAssign)]
        self._read = names(definition.body, ast.Load) | names(changed, ast.Store)

        *first, last = definition.body
        self._result = result
        if self._callers and any(
            isinstance(node, ast.Return) and node is not last for node in within([*first, last])
        ):
            self._returned = generator.fresh(f"_{self._prefix}returned")
        is_open = result and not isinstance(last, ast.Return)
        body = self._block(definition.body + ([ast.copy_location(ast.Return(None), last)] if is_open else []))
        return [*head, assign(self._returned, False), once(body)] if self._returned else [*head, *body]

    def _rename(self, renamed: dict[str, str]) -> None:
        outer = outer_names(self._function)
        for node in within(self._definition.body):
            if isinstance(node, ast.Name):
                if node.id in renamed:
                    node.id = renamed[node.id]
                elif node.id in outer:
                    node.id = self._generator.refer(outer[node.id], node.id).id
                else:
                    self._refuse(node, f"NameError: name '{node.id}' is not defined")

    def _block(self, statements: Block) -> Block:
        lowered, seen = [], Counter[str]()
        for statement in statements:
            is_here = self._function.__code__.co_filename == self._generator.function.__code__.co_filename
            self._line = line = statement.lineno if is_here else self._callers[-1]._line
            value_type = {ast.For: "for", ast.While: "while", ast.If: "if"}.get(type(statement), "yield")
            seen[value_type] += _yields(statement)
            self._path.append(f"{value_type} {seen[value_type]}")
            for new in self._statement(statement):
                for node in ast.walk(new):
                    if not is_here or not hasattr(node, "lineno"):
                        vars(node)["lineno"] = line
                lowered.append(new)
            self._path.pop()
        return lowered

    def _branch(self, statements: Block, label: str = "") -> Block:
        outer, self._path = self._path, [*self._path, label] if label else self._path
        lowered, self._path = self._block(statements), outer
        return lowered

    def _statement(self, statement: ast.stmt) -> Block:
        match statement:
            case ast.Expr(ast.Yield(value=None)):
                return self._pause(statement)
            case ast.Expr(ast.YieldFrom(call)):
                return self._inlined(call, "")
            case (
                ast.Assign(value=ast.YieldFrom(call))
                | ast.AnnAssign(value=ast.YieldFrom(call))
                | ast.AugAssign(target=ast.Name(), value=ast.YieldFrom(call))
                | ast.Return(value=ast.YieldFrom(call))
            ):
                statement.value = load(result := self._generator.fresh("_result"))
                self._generator.transient.add(result)
                return [*self._inlined(call, result), *self._statement(statement)]
            case ast.If() | ast.While() | ast.For():
                self._refuse_yields(statement.iter if isinstance(statement, ast.For) else statement.test)
                return self._compound(statement)
        self._refuse_yields(statement)
        match statement:
            case ast.AnnAssign(target, _, value):
                return [ast.Assign([target], value) if value else ast.Pass()]
            case ast.Return(value) if self._callers:
                kept = (
                    [assign(self._result, value)] if self._result else [ast.Expr(value or ast.Constant(None))]
                )
                return [*kept, assign(self._returned, True), ast.Break()] if self._returned else [*kept]
            case ast.Return(value) if value and not (isinstance(value, ast.Constant) and value.value is None):
                self._refuse(statement, "A lane returns nothing. Give its results to emit() or to a total.")
        return [statement]

    def _compound(self, statement: ast.If | ast.While | ast.For) -> Block:
        returns = self._returned and any(isinstance(node, ast.Return) for node in within(statement.body))
        statement.body = self._branch(statement.body)
        statement.orelse = self._branch(statement.orelse, "else")
        if isinstance(statement, ast.If):
            return [statement]
        lowered: Block = (
            self._counted(statement)
            if isinstance(statement, ast.For) and pauses(statement.body)
            else [statement]
        )
        return [*lowered, ast.If(load(self._returned), [ast.Break()], [])] if returns else lowered

    def _counted(self, loop: ast.For) -> Block:
        generator, call = self._generator, loop.iter
        if not (
            isinstance(call, ast.Call)
            and generator.static(call.func) is range
            and 1 <= len(call.args) <= 3
            and not any(isinstance(argument, ast.Starred) for argument in call.args)
            and isinstance(loop.target, ast.Name)
        ):
            self._refuse(
                loop, "A `for` that holds a yield must be over range(...). Loop over indices, and index."
            )
        stem, is_used = loop.target.id.strip("_") or "loop", loop.target.id in self._read
        values, following, left, step = (
            generator.fresh(f"_{stem}_{part}") for part in ("all", "next", "left", "step")
        )
        given = [generator.fresh("_argument") for _ in call.args]
        head: Block = list(map(assign, given, call.args))
        call.args = list(map(load, given))
        count = generator.call(count_of, load(values), *bounds_of(copied(call.args)))
        head += [assign(values, call), assign(left, count)]
        turn: Block = [ast.AugAssign(ast.Name(left, ast.Store()), ast.Sub(), ast.Constant(1))]
        if is_used:
            head.append(assign(following, ast.Attribute(load(values), "start", ast.Load())))
            after: ast.expr = generator.call(successor, load(following))
            if len(call.args) == 3:
                head.append(assign(step, ast.Attribute(load(values), "step", ast.Load())))
                after = ast.BinOp(load(following), ast.Add(), load(step))
            turn += [assign(loop.target.id, load(following)), assign(following, after)]
        test = ast.Compare(load(left), [ast.Gt()], [ast.Constant(0)])
        counted = Counted(test, [*turn, *loop.body], loop.orelse)
        counted.left = left
        return [*head, counted]

    def _pause(self, statement: ast.stmt) -> Block:
        generator, pause = self._generator, Pause()
        generator.places.append(", ".join(self._path))
        generator.lines.append(self._line)
        pause.number = len(generator.places)
        if pause.number > MOST_YIELDS:
            self._refuse(
                statement, f"A generator has at most {MOST_YIELDS} yields, with those of its helpers."
            )
        # No helper is returning at a yield. To say so spares the state their flags.
        return [pause, *(assign(one._returned, False) for one in (*self._callers, self) if one._returned)]

    def _inlined(self, call: ast.expr, result: str) -> Block:
        helper = plain_function(self._generator.static(call.func)) if isinstance(call, ast.Call) else None
        if not (isinstance(call, ast.Call) and helper and inspect.isgeneratorfunction(helper)):
            self._refuse(
                call, "`yield from` takes a call of a generator function that is defined at the top level."
            )
        if helper in [one._function for one in (*self._callers, self)]:
            cause = f"{helper.__name__} calls itself, which a GPU cannot do. Loop, with a local_array as the stack."
            self._refuse(call, cause)
        self._refuse_yields(call)
        if any(isinstance(argument, ast.Starred) for argument in call.args) or any(
            not k.arg for k in call.keywords
        ):
            self._refuse(call, "`*` and `**` are not supported in `yield from`. Write each argument out.")
        inner, signature = _Lowering(self._generator, helper, (*self._callers, self)), _signature(helper)
        keywords = {str(keyword.arg): keyword.value for keyword in call.keywords}
        try:
            bound = signature.bind(*call.args, **keywords).arguments
        except TypeError as error:
            self._refuse(call, f"{helper.__name__}() cannot take these arguments: {error}.")
        # In the order in which Python evaluates them.
        given = {name: bound[name] for name in bound if name not in keywords} | keywords
        return inner.whole(
            given | {n: inner._default(n) for n in signature.parameters if n not in given}, result
        )

    def _default(self, name: str) -> ast.expr:
        return self._generator.refer(_signature(self._function).parameters[name].default, f"_{name}")

    def _refuse_yields(self, node: ast.AST) -> None:
        if _yields(node):
            cause = "A `yield` only marks a pause, and stands alone on its line, with no value. Use emit() for results."
            self._refuse(node, f"{cause} `yield from` stands alone too, or after `=` or `return`.")

    def _refuse(self, node: ast.AST, cause: str) -> NoReturn:
        raise error_at(self._function.__code__.co_filename, getattr(node, "lineno", self._line), cause)


def _yields(node: ast.AST) -> bool:
    return any(isinstance(inner, _YIELDS) for inner in ast.walk(node))
