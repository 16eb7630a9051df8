"""Numba's typed form of a function: what it says, and how it is emitted again.

None of that is Numba's public interface. tests/kernels/test_internals.py fails by name when an upgrade changes it.
numba-cuda has its own copy of each class, so they go by name, or are given.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from graphlib import TopologicalSorter
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.analysis import compute_cfg_from_blocks, compute_live_map, compute_use_defs
from numba.core.targetconfig import ConfigStack

from ....graphs import reachable
from ...transforms.ranges import count_of, loop_over
from ...transforms.stand_ins import widened
from ..target import ORIGINAL
from . import promotion

STORES = ("setitem", "setattr", "fill")
# NumPy's functions that make an array of given numbers, with the number of the parameter that takes those.
FILLERS = {np.full: 1, np.full_like: 1, np.array: 0, np.asarray: 0}
REDUCTIONS = {"sum": np.sum, "prod": np.prod}
_PASSING = ("copy", "getiter", "iternext")


@dataclass(eq=False)
class Step:
    """One statement. What `detail` is depends on the kind:

    | kind | operands | detail |
    | const, arg | | the value, or the argument's number |
    | copy, tuple, list, getiter, iternext, pair_first, return, del | as expected | |
    | member, getattr, setattr | the owner, and any value | the index or the name |
    | fill | an array's `fill` or a list's `append`, and the value | |
    | getitem, setitem | the owner, the index, and any value | |
    | call | the arguments, or an array's `sum` or `prod` | the operator or function, or else the type that is cast to |
    | branch, jump | any condition | the blocks that may follow |
    """

    kind: str
    target: str = ""
    operands: tuple[str, ...] = ()
    detail: Any = None
    signature: Any = None
    is_spread: bool = False  # The last operand is a tuple of further arguments.
    keywords: tuple[int, ...] = ()  # The number of the parameter that each of the last operands is for.
    node: Any = None

    @property
    def parameters(self) -> tuple[int, ...]:
        """For each operand of a call, the number of its parameter."""
        return (*range(len(self.operands) - len(self.keywords)), *self.keywords)

    @property
    def reads(self) -> set[str]:
        """Its operands, and the variable of any function that it calls."""
        return {one.name for one in self.node.list_vars()} - {self.target}

    @property
    def line(self) -> int:
        return self.node.loc.line

    @property
    def place(self) -> tuple[str, int]:
        return self.node.loc.filename, self.line


class Use(NamedTuple):
    """Of a function or an operator."""

    function: Any  # Or the name of a method.
    given: list[Any]  # The types of the arguments, after that of a method's owner.
    result: Any
    is_spread: bool  # There is a tuple of further arguments.
    place: tuple[str, int]


class LoopBlocks(NamedTuple):
    blocks: set[int]
    test: Step | None  # The branch that ends it, if that is its only way out and each turn comes there.
    certain: set[int]  # If it has a `test`: those that every turn passes, even the last.
    feet: set[Step]  # The statements that go back to the head.
    counted: Step | None  # The call that makes its range, if it is over one.


class TypedCode:
    """One of the user's functions, for one signature."""

    def __init__(self, lowering: Any, callee: Callable[[Any, Any], Any]) -> None:
        """`callee` is given each function that is called, and the signature. It gives the step's `detail`."""
        self._first, self._callee = lowering, callee
        self.function = function_of(lowering)
        self.types, self.argument_types = lowering.fndesc.typemap, lowering.fndesc.argtypes
        self.result_type = lowering.fndesc.restype
        graph = compute_cfg_from_blocks(lowering.func_ir.blocks)
        self.blocks = {
            label: [self._step(node) for node in lowering.func_ir.blocks[label].body]
            for label in _in_order(graph)
        }
        self.steps = [step for block in self.blocks.values() for step in block]
        self.definitions: dict[str, list[Step]] = defaultdict(list)
        for step in self.steps:
            self.definitions[step.target].append(step)
        self.loops = {head: self._loop(graph, head, set(one.body)) for head, one in graph.loops().items()}

    def live_after(self, step: Step) -> set[str]:
        """The variables that may be read after it."""
        blocks = self._first.func_ir.blocks
        graph, uses = compute_cfg_from_blocks(blocks), compute_use_defs(blocks)
        live_in = compute_live_map(graph, blocks, uses.usemap, uses.defmap)
        label, steps = next(pair for pair in self.blocks.items() if step in pair[1])
        live = {name for following, _ in graph.successors(label) for name in live_in[following]}
        for later in reversed(steps[steps.index(step) + 1 :]):
            live = live - {later.target} | later.reads
        return live

    def stored_type(self, step: Step) -> Any:
        """That of the cell which one of `STORES` writes, or an atomic."""
        owner = promotion.bare(self.types[step.operands[0]])
        owner = owner.this if step.kind == "fill" else getattr(owner, "array_type", owner)
        return (
            owner.typeof(step.detail)
            if isinstance(owner, types.Record) and step.detail
            else getattr(owner, "dtype", types.none)
        )

    def is_in_list(self, step: Step) -> bool:
        """Whether one of `STORES` writes to a list, which in Python converts nothing."""
        owner = self.types[step.operands[0]]
        return isinstance(getattr(owner, "this", owner), types.List)

    def uses(self) -> Iterator[Use]:
        """Every call and operator, even those on whole arrays, which Numba has fused and which are not steps."""
        for node, signature in self._first.promoted.items():
            if (op := getattr(node, "op", "")) in ("binop", "inplace_binop", "unary"):
                function, owner, given = node.fn, [], [node.value] if op == "unary" else [node.lhs, node.rhs]
            elif op == "call":
                called, given = self.types[node.func.name], [*node.args, *dict(node.kws).values()]
                function, owner = (
                    (name, [called.this]) if (name := _method(called)) else (callable_of(called), [])
                )
            else:
                continue
            kinds = [*owner, *(self.types[one.name] for one in given)]
            place = node.loc.filename, node.loc.line
            yield Use(function, kinds, signature.return_type, op == "call" and bool(node.vararg), place)

    def range_of(self, step: Step) -> Step | None:
        """The call of `loop_over` whose values an `iternext` or a `pair_first` takes, if it is of one."""
        name = step.operands[0]
        origins = {one for source in reachable({name}, self._sources) for one in self.definitions[source]}
        made = [one for one in origins if one.kind not in _PASSING]
        return made[0] if len(made) == 1 and made[0].detail is loop_over else None

    def is_only_counted(self, step: Step) -> bool:
        """Whether a call of `range` is that of a generator's `for`, which `count_of` counts."""
        return any(one.detail is count_of and one.operands[0] == step.target for one in self.steps)

    def bounding_test(self, loop: LoopBlocks) -> Step | None:
        """The `a < end` of integers that alone keeps a loop going, if the loop never changes `end`."""
        if not loop.test or loop.test.detail[0] not in loop.blocks:
            return None
        test = loop.test
        while (test is loop.test or test.detail is bool) and len(self.definitions[test.operands[0]]) == 1:
            (test,) = self.definitions[test.operands[0]]
        steps = [one for label in loop.blocks for one in self.blocks[label]]
        if test.detail is not operator.lt or test not in steps or test.is_spread:
            return None
        are_integers = all(isinstance(self.types[name], types.Integer) for name in test.operands)
        return test if are_integers and all(one.target != test.operands[1] for one in steps) else None

    def _loop(self, graph: Any, head: int, body: set[int]) -> LoopBlocks:
        exits = {label for label in body for following, _ in graph.successors(label) if following not in body}
        feet = [label for label, _ in graph.predecessors(head) if label in body]
        counted = next((self.range_of(one) for one in self.blocks[head] if one.kind == "iternext"), None)
        # For `np.array([... for ...])`, Numba asks the iterator for its length, so there must be one.
        if any(self.range_of(one) is counted for one in self.steps if one.kind == "call" and one.operands):
            counted = None
        test, certain = None, body.intersection(*(graph.dominators()[label] for label in feet))
        if len(exits) == 1 and (last := min(exits)) in certain:
            test, certain = self.blocks[last][-1], certain if counted else certain & graph.dominators()[last]
        return LoopBlocks(
            body, test, certain if test else set(), {self.blocks[one][-1] for one in feet}, counted
        )

    def _sources(self, name: str) -> list[str]:
        return [one.operands[0] for one in self.definitions[name] if one.kind in _PASSING]

    def lower_again(self, builder: Any, arguments: list[Any], changes: type, **attributes: Any) -> Any:
        """Emits its body in place of a call, and gives its result. The methods of `changes` replace Numba's.

        They must emit each `return`, by `leave`. An exception goes to the builder's `ret`.
        """
        first = self._first
        with ConfigStack().enter(first.flags):
            lowering = type("Lowering", (changes, type(first)), attributes)(
                first.context, first.context.active_code_library, first.fndesc, first.func_ir, first.metadata
            )
            lowering.builder, lowering.function, lowering.module = builder, builder.function, builder.module
            lowering.fnargs, lowering.call_helper = arguments, lowering.call_conv.init_call_helper(builder)
            lowering.result = cgutils.alloca_once(builder, first.context.get_value_type(first.fndesc.restype))
            lowering.end = builder.append_basic_block("returned")
            lowering.emit_environment_object()
            builder.position_at_end(lowering.lower_function_body())
        builder.branch(lowering.blkmap[lowering.firstblk])
        builder.position_at_end(lowering.end)
        return builder.load(lowering.result)

    def _step(self, node: Any) -> Step:
        step = self._expression(node.value) if type(node).__name__ == "Assign" else self._statement(node)
        step.node, step.target = node, node.target.name if type(node).__name__ == "Assign" else ""
        return step

    def _statement(self, node: Any) -> Step:
        match type(node).__name__:
            case "SetItem":
                return _step("setitem", node.target, node.index, node.value)
            case "StaticSetItem" if isinstance(node.index, str):
                return _step("setattr", node.target, node.value, detail=node.index)
            case "StaticSetItem" if node.index_var:
                return _step("setitem", node.target, node.index_var, node.value)
            case "SetAttr":
                return _step("setattr", node.target, node.value, detail=node.attr)
            case "Branch":
                return _step("branch", node.cond, detail=(node.truebr, node.falsebr))
            case "Jump":
                return Step("jump", detail=(node.target,))
            case "Return":
                return _step("return", node.value)
            case "Del":
                return Step("del", detail=node.value)
        return _step("other", *node.list_vars())

    def _expression(self, value: Any) -> Step:
        match getattr(value, "op", type(value).__name__):
            case "Const" | "Global" | "FreeVar":
                return Step("const", detail=value.value)
            case "Arg":
                return Step("arg", detail=value.index)
            case "Var":
                return _step("copy", value)
            case "cast":
                return _step("copy", value.value)
            case "exhaust_iter" if isinstance(self.types[value.value.name], types.BaseTuple):
                return _step("copy", value.value)
            case "build_tuple":
                return _step("tuple", *value.items)
            case "build_list":
                return _step("list", *value.items)
            case "getiter" | "iternext" | "pair_first" as kind:
                return _step(kind, value.value)
            case "getattr":
                return _step("getattr", value.value, detail=value.attr)
            case "static_getitem" if isinstance(self.types[value.value.name], types.BaseTuple):
                return _step("member", value.value, detail=value.index)
            case "static_getitem" if value.index_var:
                return _step("getitem", value.value, value.index_var)
            case "getitem":
                return _step("getitem", value.value, value.index)
            case "binop" | "inplace_binop":
                return self._call(value, value.fn, value.lhs, value.rhs)
            case "unary":
                return self._call(value, value.fn, value.value)
            case "call" if not value.kws:
                function = self.types[value.func.name]
                if _method(function) in ("fill", "append") and value.args:
                    return _step("fill", value.func, *value.args)
                if _method(function) in REDUCTIONS and not (value.args or value.vararg):
                    return self._call(value, REDUCTIONS[_method(function)], value.func)
                step = self._call(value, callable_of(function), *value.args, *filter(None, [value.vararg]))
                step.is_spread = bool(value.vararg)
                return step
            case "call" if not value.vararg:
                return self._call_with_keywords(value)
        return _step("other", *value.list_vars())

    def _call(self, expression: Any, function: Any, *arguments: Any) -> Step:
        signature = self._first.promoted[expression]
        given = [self.types[one.name] for one in arguments]
        function = promotion.meaning(self._callee(function, signature), given)
        if function is operator.mul:
            arguments = arguments[0], arguments[-1]
        if function is widened and promotion.is_inexact(given[-1]) and signature.return_type == types.int64:
            function, arguments = types.int64, arguments[-1:]
        elif function is widened:
            return _step("copy", arguments[-1])
        return _step("call", *arguments, detail=function, signature=signature)

    def _call_with_keywords(self, call: Any) -> Step:
        """A helper still has keywords here if it is called through a variable."""
        named = dict(call.kws)
        step = self._call(call, callable_of(self.types[call.func.name]), *call.args, *named.values())
        if not (isinstance(step.detail, TypedCode) or step.detail in FILLERS):
            return _step("other", *call.list_vars())
        step.keywords = tuple(map(list(step.signature.pysig.parameters).index, named))
        return step


def _step(kind: str, *operands: Any, **fields: Any) -> Step:
    return Step(kind, operands=tuple(one.name for one in operands), **fields)


def callable_of(function: Any) -> Any:
    if isinstance(function, types.NumberClass | types.NamedTupleClass):
        return getattr(function, "instance_type", tuple)
    return getattr(function, "dispatcher", None) or getattr(function, "typing_key", None)


def _method(function: Any) -> str:
    """Its name, if it is the type of a method of an array or a list."""
    if not isinstance(getattr(function, "this", None), types.Array | types.List):
        return ""
    key = function.typing_key
    return key[1] if isinstance(key, tuple) else key.rpartition(".")[2]


def original(function: Any) -> Any:
    """The function of which this is a clone, or a compiled clone. Anything else is given back."""
    return getattr(getattr(function, "py_func", function), "__globals__", {}).get(ORIGINAL, function)


def function_of(lowering: Any) -> FunctionType:
    return original(lowering.func_ir.func_id.func)


def _in_order(graph: Any) -> Iterable[int]:
    """Each block after all that lead to it, but for the ends of loops. Numba's `topo_order` is not always so."""
    before = graph.dominators()
    earlier = {
        one: [n for n, _ in graph.predecessors(one) if one not in before[n]] for one in sorted(graph.nodes())
    }
    return TopologicalSorter(earlier).static_order()


def leave(lowering: Any, name: str) -> None:
    """Emits a `return` of a variable, within `lower_again`."""
    value = lowering.context.cast(
        lowering.builder, lowering.loadvar(name), lowering.typeof(name), lowering.fndesc.restype
    )
    lowering.builder.store(value, lowering.result)
    lowering.builder.branch(lowering.end)


def arguments_of(lowering: Any, step: Step) -> list[Any]:
    call = step.node.value
    return lowering.fold_call_args(None, step.signature, call.args, call.vararg, call.kws)


def handler(builder: Any) -> Any:
    """The block of the `except` that would catch an exception here, if any."""
    return getattr(builder, "_in_try_block", {}).get("target")
