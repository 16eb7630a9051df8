"""A stack in a local array of the kernel, which grows upward. It holds what `alloca` gives, and recursion's frames.

Its names belong to the kernel, so a function that uses them must be inlined.
"""

from dataclasses import dataclass, replace
from typing import Self

from ..syntax import Function, Instruction, Module, Source, Statement, Symbol, code, integer
from .call_sequences import failure

STACK = "$sw_stack"  # Its first word is a count of bytes, beyond which none is in use.
TOP = "$sw_top"  # The local address of the first free byte.
GOAL = "$sw_goal"  # The number of the place to which a call or a return is on its way, or 0.
OPERATIONS = ("alloca", "stacksave", "stackrestore")


@dataclass(frozen=True)
class Stack:
    size: int
    unit: int  # The top is always a multiple of this.

    @classmethod
    def of(cls, module: Module, size: int) -> Self:
        functions = module.functions.values()
        variables = [
            one for f in functions if not f.is_kernel for one in (*f.variables, *f.parameters, *f.results)
        ]
        alignments = [one.alignment for one in variables if one.space != "shared"]
        allocas = (one for f in functions for one in f.instructions() if one.operation == "alloca")
        unit = max([8, *alignments, *(integer(text) or 0 for one in allocas for text in one.operands[2:])])
        return cls(size + -size % unit, unit)

    def rounded(self, size: int) -> int:
        return size + -size % self.unit

    def grow(self, function: Function, size: str, source: Source | None) -> list[Statement]:
        """By a number of bytes that is a multiple of the unit."""
        used, is_over = function.register("b64"), function.register("pred")
        cause = (
            f"needs more than its stack of {self.size:,} bytes, for recursion or alloca. "
            "Enlarge that with `stack=`, or in a program with cudaDeviceSetLimit."
        )
        growing = f"""add.u64 {TOP}, {TOP}, {size}; mov.u64 {used}, {STACK}; sub.u64 {used}, {TOP}, {used}
            setp.gt.u64 {is_over}, {used}, {self.unit + self.size}"""
        return [
            *code(growing, source),
            failure(source, cause, is_over),
            *code(f"st.local.u32 [{STACK}], {used}"),
        ]

    def lower_allocas(self, function: Function) -> str:
        """Returns the name that holds the top as it was when the function began."""
        if not any(one.operation in OPERATIONS for one in function.instructions()):
            return TOP
        mark = function.register("b64", "mark")

        def lowered(one: Statement) -> list[Statement]:
            if not isinstance(one, Instruction) or one.operation not in (*OPERATIONS, "ret"):
                return [one]
            if one.operation == "ret":
                return [Instruction("mov.u64", (TOP, mark), one.guard), one]
            if one.operation != "alloca":
                operands = (one.operands[0], TOP) if one.operation == "stacksave" else (TOP, one.operands[0])
                return [replace(one, opcode="mov.u64", operands=operands)]
            (result, wanted, *_), size, end = one.operands, function.register("b64"), function.fresh("skip")
            skip = f"@!{one.guard} bra {end}".replace("!!", "!") if one.guard else ""
            # Rounding up a size that is absurd could wrap around.
            rounding = f"""{skip}; min.u64 {size}, {wanted}, {self.size + 1}; add.u64 {size}, {size}, {self.unit - 1}
                and.b64 {size}, {size}, {-self.unit}; mov.u64 {result}, {TOP}"""
            return [*code(rounding, one.source), *self.grow(function, size, one.source), *code(f"{end}:")]

        body = [*function.body, Instruction("ret")]
        function.body = [*code(f"mov.u64 {mark}, {TOP}"), *(new for one in body for new in lowered(one))]
        return mark

    def declare(self, module: Module, kernel: Function) -> None:
        """If any of its functions uses the stack."""
        if any(
            TOP in one.operands for function in module.functions.values() for one in function.instructions()
        ):
            kernel.variables.append(Symbol("local", STACK, "b8", self.unit + self.size, self.unit))
            kernel.registers |= {TOP: "b64", GOAL: "b32"}
            start = f"mov.u64 {TOP}, {STACK}; add.u64 {TOP}, {TOP}, {self.unit}; st.local.u32 [{STACK}], {self.unit}"
            kernel.body[:0] = code(start)
