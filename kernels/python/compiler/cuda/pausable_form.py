"""Makes a kernel of Slicewise's own pausable, for work of which one item, index or step outlasts a launch."""

from dataclasses import replace

from ....errors import NoteKind, WorkloadError
from ....ptx.addresses import Addresses
from ....ptx.assembler import assemble
from ....ptx.instructions import callee
from ....ptx.parser import parse
from ....ptx.rewriter.rewrite import Pausable, make_pausable
from ....ptx.rounding.cubins import machine_code
from ....ptx.rounding.opcodes import tally
from ....ptx.syntax import Function, Instruction, Statement, code
from ..target import KERNEL_NAME

BLOCK = 256  # Unless the kernel has a size of its own.


def pausable_form(
    ptx: str, native: bytes, architecture: int, block_size: int, addresses: Addresses
) -> tuple[Pausable, bytes]:
    """With its machine code. Raises unless it is certain to give the bits of `native`."""
    module = parse(ptx, "its Python code")
    if any(
        callee(one) == "vprintf" for function in module.functions.values() for one in function.instructions()
    ):
        raise WorkloadError("it prints")
    if tally(machine_code(assemble(ptx, architecture)), architecture) != tally(
        machine_code(native), architecture
    ):
        raise WorkloadError(
            "NVIDIA's assembler and linker here are of different versions, and may round differently"
        )
    for function in module.functions.values():
        function.body = [
            new for one in function.body for new in _with_stoppable_clock(function, one, addresses.time_is_up)
        ]
    pausable = make_pausable(
        module,
        KERNEL_NAME,
        architecture=architecture,
        grid=(0, 1, 1),
        block=(block_size or BLOCK, 1, 1),
        variables_at=addresses.own_variables,
        is_ever_short=False,
    )
    # The other notes are of our own clocks and counters, on which no result depends.
    if any(note.kind is NoteKind.DOUBT for note in pausable.notes):
        raise WorkloadError("some of its floats might then be rounded differently")
    return replace(pausable, notes=()), assemble(pausable.ptx, architecture)


def _with_stoppable_clock(function: Function, one: Statement, flag: int) -> list[Statement]:
    """Once the host has filled the word at `flag` with ones, every deadline has passed."""
    if not isinstance(one, Instruction) or "%globaltimer" not in one.operands:
        return [one]
    time, word = one.operands[0], function.register("b64")
    return [
        one,
        *code(
            f"mov.u64 {word}, {flag}; ld.volatile.global.u64 {word}, [{word}]; or.b64 {time}, {time}, {word}"
        ),
    ]
