"""What the files `*_internals.py` assume of Numba. After an upgrade, these fail first and by name."""

import inspect
import operator
import pickle
import re

import numba
import numpy as np
import pytest
from numba import types
from numba.core import cgutils, codegen
from numba.core.base import BaseContext
from slicewise.kernels.introspection.dispatcher_internals import best_signature, decoration_of
from slicewise.kernels.python.compiler.cpu_target import CpuTarget
from slicewise.kernels.python.compiler.integers.ir_internals import TypedCode
from slicewise.kernels.python.compiler.integers.typing_internals import watching
from slicewise.kernels.python.compiler.numba_internals import Wording, lines_on_stack, types_in
from slicewise.kernels.python.compiler.primitives import words_at

TABLE = {}


@pytest.mark.parametrize(
    ("owner", "name", "parameters"),
    [
        (codegen.JITCodeLibrary, "_optimize_functions", "self ll_module"),
        (codegen.JITCodeLibrary, "_optimize_final_module", "self"),
        (codegen.JITCodeLibrary, "_finalize_final_module", "self"),
        (cgutils._StructProxy, "_getvalue", "self"),
        (BaseContext, "call_internal_no_propagate", "self builder fndesc sig args"),
        (BaseContext, "add_linking_libs", "self libs"),
    ],
)
def test_numba_has_the_method(owner, name, parameters):
    assert list(inspect.signature(getattr(owner, name)).parameters) == parameters.split()


def test_machine_code_with_an_inlined_helper_survives_pickling():
    def double(x):
        return x + x

    def entry(address):
        words_at(address)[0] = double(words_at(address)[0])

    words = np.array([21], np.uint64)
    pickle.loads(pickle.dumps(CpuTarget().entry(entry)))(np.uint64(words.ctypes.data))
    assert words[0] == 42


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_numba_lets_us_choose_types_and_keep_its_lowering_and_is_left_as_it_was(platform):
    def function(x):
        for _ in range(3):
            x = x % 10
        return x

    target = CpuTarget()
    if platform == "cuda":
        target = pytest.importorskip("slicewise.kernels.python.compiler.cuda.target").CudaTarget((7, 5))
    (inferer, lower), lowerings = target.compiler_classes, {}
    before = inferer.__init__, lower.init
    with watching(target.compiler_classes, lambda one: one.__name__ == "function", lowerings):
        compiled = target.compile(target.translate(function), (types.uint64,))
    assert compiled.signature.return_type == types.uint64 and (inferer.__init__, lower.init) == before
    code = TypedCode(lowerings[compiled.fndesc], lambda callee, signature: callee)
    assert {range, operator.mod} == {one.detail for one in code.steps if one.kind == "call"}
    assert len(code.loops) == 1 and {"getiter", "iternext", "pair_first"} < {one.kind for one in code.steps}


def test_a_compiled_function_gives_its_statements_and_types():
    def function(x):
        for _ in range(3):
            x = x - 0.5
        return x

    target, lowerings = CpuTarget(), {}
    with watching(target.compiler_classes, lambda one: False, lowerings):
        compiled = target.compile(target.translate(function), (types.float64,))
    code = TypedCode(lowerings[compiled.fndesc], lambda callee, signature: callee)
    (minus,) = [one for one in code.steps if one.detail is operator.sub]
    assert (code.function, minus.line) == (function, function.__code__.co_firstlineno + 2)
    assert minus.target in code.live_after(minus) and minus.operands[0] not in code.live_after(minus)
    assert (
        minus.operands[0].startswith("x")
        and types_in(compiled)[minus.target] == code.result_type == types.float64
    )
    assert {one.function for one in code.uses()} == {range, operator.sub}


@pytest.mark.parametrize(
    ("pattern", "function", "found"),
    [
        (Wording.UNDEFINED, lambda x: missing, "missing"),  # noqa: F821
        (Wording.NO_ATTRIBUTE, lambda x: x.missing, "missing"),
        (Wording.NO_MATCHING_CALL, lambda x: len(x), "len"),
        (Wording.UNTYPED_GLOBAL, lambda x: TABLE, "TABLE"),
        (Wording.PLACE, lambda x: x.missing, "test_internals.py"),
    ],
)
def test_numba_words_its_error_as_expected(pattern, function, found):
    with pytest.raises(numba.TypingError) as raised:
        numba.njit(function)(1)
    assert pattern.search(Wording.COLOUR.sub("", str(raised.value)))[1].endswith(found)


def test_numba_cuda_compiles_a_helper_with_no_device_and_is_left_as_it_was():
    internals = pytest.importorskip("slicewise.kernels.python.compiler.cuda.numba_cuda_internals")
    real, device_function = internals.dispatcher.get_current_device, numba.cuda.jit(device=True)
    helper, wrong = device_function(lambda x: x + 1), device_function(lambda x: x.missing)
    assert internals.compile_device(helper, (types.int64,), (6, 1)).signature.return_type == types.int64
    assert types_in(helper.overloads[(types.int64,)])["x"] == types.int64
    with pytest.raises(Exception, match="missing") as raised:
        internals.compile_device(wrong, (types.int64,), (6, 1))
    places = [*lines_on_stack(raised.value), *Wording.PLACE.findall(str(raised.value))]
    assert "test_internals.py" in str(places) and internals.dispatcher.get_current_device is real
    assert re.fullmatch(r"1[23]\.\d+", internals.toolkit_version()) and internals.intrinsic(
        lambda typing: None
    )


def test_a_decorator_shows_what_it_was_told():
    told = decoration_of(numba.njit("int8(int64)", locals={"y": types.int8}, boundscheck=True)(lambda x: x))
    assert (told.signatures, told.locals) == ([types.int8(types.int64)], {"y": types.int8})
    assert told.options["boundscheck"] and not decoration_of(numba.njit(lambda x: x)).signatures
    ufunc = decoration_of(numba.vectorize(["int8(int8)", "float64(float64)"])(lambda x: x))
    assert ufunc.is_ufunc and best_signature(ufunc.signatures, [types.float32]) == ufunc.signatures[1]
