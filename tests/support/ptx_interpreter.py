"""Runs PTX in plain Python, for the subset that the tests use, so that CI can test what a GPU would run.

Threads are interleaved at random. Registers, shared memory and local memory begin as random bits, so whatever a pause
fails to save shows. The clock ticks once each time that it is read.
"""

import math
import random
import re
from collections import defaultdict
from itertools import count

import numpy as np
from ptx_arithmetic import function_of, value, width
from slicewise.kernels.launching.backends.machine import Grant
from slicewise.kernels.ptx.instructions import call_parameters, callee
from slicewise.kernels.ptx.parser import parse
from slicewise.kernels.ptx.rewriter.runtime import REPORT
from slicewise.kernels.ptx.syntax import BYTES, INDIRECT, Label, integer

FUNCTIONS, REPORTS, HEAP = 0x5000_0000_0000, 0x6000_0000_0000, 0x7000_0000_0000
WINDOWS = {"shared": 1 << 32, "local": 2 << 32, "const": 3 << 32, "param": 4 << 32, "module": 5 << 32}
ATOMICS = {"exch": lambda old, a: a, "cas": lambda old, a, b: b if old == a else old}


class Block:
    def __init__(self, index, grid, size, shared):
        self.index, self.grid, self.size, self.shared = index, grid, size, shared
        self.threads, self.waiting = [], {}


class Thread:
    def __init__(self, block, number):
        self.block, self.number, self.is_alive, self.carry, self.answer = block, number, True, 0, None
        self.frame = 0  # Each call has all of the module's local variables anew, from this offset.


class Interpreter:
    """A `Machine`. Launches run at once."""

    budget = None

    def __init__(self, resident=2, seed=0, shared_at=0, clock=None):
        self.regions, self.at_once, self.random, self.shared_at = {}, resident, random.Random(seed), shared_at
        self.clock = clock or count(1).__next__
        self.threads, self._reports = 32 * resident, {}

    def confine(self, processors):
        return Grant(1, 1, True)

    def fill_of(self, module, kernel, threads):
        return None

    def enqueue(self, slot, args):
        self.map(REPORTS, REPORT.itemsize)
        args.queue(REPORTS, args.budget)
        self._reports[slot] = self.read(REPORTS, REPORT.itemsize).view(np.uint64)

    def has_ended(self, slot):
        return True

    def wait(self, slot):
        return self._reports.pop(slot)

    def map(self, address, size):
        self.regions[address] = bytearray(size)

    def map_guarded(self, address, size, spill):
        self.map(address, size + 2**16)

    def clear(self, address, size):
        self.write(address, bytes(size))

    def allocate(self, size):
        self.map(address := max([HEAP, *(one + 2**32 for one in self.regions if one >= HEAP)]), size)
        return address

    def free(self, address):
        self.map(address, 0)

    def load(self, ptx, cubin=b""):
        return LoadedModule(self, ptx)

    def fix_stacks(self):
        pass

    def constant(self, module, name):
        return module.constants_at + module._places[name]

    def resident(self, module, kernel, threads, shared):
        return self.at_once

    def allowed(self, resident):
        return resident, math.inf

    def region(self, address):
        """The memory that has this address, and the offset in it."""
        return self.regions.get(address >> 31 << 31, b""), address % 2**31

    def read(self, address, size):
        memory, at = self.region(address)
        return np.frombuffer(bytearray(memory[at : at + size]), np.uint8)

    def write(self, address, data):
        memory, at = self.region(address)
        memoryview(memory)[at : at + len(data)] = bytes(data)

    def launch(self, module, kernel, grid, block, shared, arguments):
        module.launch(kernel, grid, block, shared, arguments)

    def launch_all(self, calls):
        for one in calls:
            self.launch(*one)

    def synchronise(self):
        pass

    def close(self):
        pass


class LoadedModule:
    def __init__(self, machine, ptx):
        self._machine, self._random, self._shared_at = machine, machine.random, machine.shared_at
        self._module, self._steps, self._places = parse(ptx), {}, {}
        self._sizes = defaultdict(int, shared=self._shared_at)
        variables = [*self._module.variables]
        for function in self._module.functions.values():
            variables += [*function.parameters, *function.results, *function.variables]
        for one in sorted(variables, key=lambda one: not one.size):
            space = "module" if one.space == "global" else one.space
            self._sizes[space] += -self._sizes[space] % 16
            self._places[one.name] = self._sizes[space] + (WINDOWS["module"] if space == "module" else 0)
            self._sizes[space] += one.size
        self._functions = dict(zip(count(FUNCTIONS, 16), self._module.functions.values(), strict=False))
        self._places |= {one.name: address for address, one in self._functions.items()}
        self._locals = {one.name for one in variables if one.space == "local"}
        self.constants_at = machine.allocate(self._sizes["const"])
        self._workspace = machine.allocate(8)
        self._memory = {
            "module": bytearray(self._sizes["module"]),
            "const": machine.regions[self.constants_at],
        }
        for one in self._module.variables:
            for n, text in enumerate(one.initial):
                size, mask = (
                    BYTES[one.type],
                    re.match(r"(0x\w+)\(", text, re.I),
                )  # It picks a byte of an address.
                parts = text.rpartition("(")[2].replace(")", "").split("+")
                bits = sum(self._source(None, part)(None) for part in parts)
                bits >>= int(mask[1], 16).bit_length() - 8 if mask else 0
                self._store(None, one.space, self._places[one.name] + n * size, size, bits)

    def launch(self, kernel, grid, block, shared, arguments):
        function, parameters = self._module.functions[kernel], bytearray(self._sizes["param"])
        assert len(arguments) >= len(function.parameters)  # The driver ignores any more.
        for one, data in zip(function.parameters, arguments, strict=False):
            parameters[self._places[one.name] : self._places[one.name] + one.size] = data
        waiting = [(x, y, z) for z in range(grid[2]) for y in range(grid[1]) for x in range(grid[0])]
        running = {}
        while waiting or running:
            while waiting and len({thread.block for thread in running}) < self._machine.at_once:
                new = Block(
                    waiting.pop(0),
                    grid,
                    block,
                    bytearray(self._random.randbytes(self._sizes["shared"] + shared)),
                )
                new.threads = [Thread(new, number) for number in range(block[0] * block[1] * block[2])]
                for thread in new.threads:
                    thread.local, thread.param = (
                        bytearray(self._random.randbytes(self._sizes["local"])),
                        parameters[:],
                    )
                    running[thread] = self._run(thread, function)
            ready = [thread for thread in running if thread not in thread.block.waiting]
            assert ready or any(
                type(key[0][1]) is int for thread in running for key, _ in thread.block.waiting.values()
            ), "the threads wait for each other for ever"
            for thread in self._random.sample(ready, len(ready)):
                if next(running[thread], "ended") == "ended":
                    thread.is_alive = False
                    del running[thread]
            for one in dict.fromkeys(thread.block for thread in running):
                self._release(one)

    def _release(self, block):
        """Lets go all who wait for a group whose living members have all come."""
        groups = defaultdict(dict)
        for thread, (key, offered) in block.waiting.items():
            groups[key][thread.number] = offered
        for ((_, mode), members), offers in groups.items():
            is_impatient = type(mode) is int and self._random.random() < 0.3  # See `_active_step`.
            if is_impatient or all(n in offers or not block.threads[n].is_alive for n in members):
                for number in offers:
                    block.threads[number].answer = offers
                    del block.waiting[block.threads[number]]

    def _run(self, thread, function):
        if function.name not in self._steps:
            labels = {one.name: n for n, one in enumerate(function.body) if isinstance(one, Label)}
            self._steps[function.name] = [self._step(function, labels, one) for one in function.body]
        steps, at, quantum = self._steps[function.name], 0, 0
        outer, thread.registers = (
            getattr(thread, "registers", None),
            defaultdict(lambda: self._random.getrandbits(64)),
        )
        while at < len(steps):
            (guard, step), at = steps[at], at + 1
            if (quantum := quantum - 1) < 0:
                quantum = self._random.randrange(60)
                yield
            if step and (not guard or guard(thread)):
                outcome = step(thread)
                if type(outcome) is int:
                    at = outcome
                elif outcome is not None:
                    yield from outcome
        thread.registers = outer

    def _step(self, function, labels, one):
        """Its guard, and a function of the thread that gives where to jump, or a generator, or None."""
        if isinstance(one, Label) or one.operation in ("", "membar", "fence", "nanosleep"):
            return None, None
        guard, operation, operands = (
            one.guard and self._source(function, one.guard),
            one.operation,
            one.operands,
        )
        if operation in ("bra", "ret", "exit"):
            target = labels[operands[0]] if operands else len(function.body)
            return guard, lambda thread: target
        if operation == "trap":
            return guard, self._trap
        if operation == "brx":
            index = self._source(function, operands[0])
            return guard, lambda thread: labels[operands[1 + index(thread)]]
        maker = {
            "ld": self._load_step,
            "st": self._store_step,
            "alloca": self._alloca_step,
            "atom": self._atomic_step,
            "red": self._atomic_step,
        }
        maker |= dict.fromkeys(("bar", "barrier", "shfl", "vote", "elect"), self._meeting_step)
        maker["activemask"] = self._active_step
        return guard, (maker | {"call": self._call_step}).get(operation, self._computing_step)(function, one)

    def _source(self, function, text):
        if text[0] == "!":
            inner = self._source(function, text[1:])
            return lambda thread: 1 - inner(thread)
        if text[0] == "[":
            base, _, offset = text[1:-1].partition("+")
            inner, at = self._source(function, base), int(offset or 0)
            return lambda thread: (inner(thread) + at) % 2**64
        if function and text in function.registers:
            mask = 2 ** width(function.registers[text]) - 1
            return lambda thread: thread.registers[text] & mask
        if found := re.fullmatch(r"%(n?)(tid|ctaid)\.([xyz])", text):
            return lambda thread: self._coordinate(thread, *found.groups())
        if text.startswith(("%clock", "%globaltimer")):
            return self._tick
        if text == "%dynamic_smem_size":
            return lambda thread: len(thread.block.shared) - self._sizes["shared"]
        if text in self._locals:
            return lambda thread: thread.frame + self._places[text]
        if text in ("%envreg1", "%envreg2"):  # The halves of the address of the grid's barrier.
            return lambda thread: self._workspace >> (32 if text == "%envreg1" else 0)
        if text == "%laneid":
            return lambda thread: thread.number % 32
        constant = (
            int(text[2:], 16) if re.match("0[fd]", text) else 32 if text == "WARP_SZ" else integer(text)
        )
        bits = self._places[text] if constant is None else constant % 2**64
        return lambda thread: bits

    def _trap(self, thread):
        raise AssertionError("a trap")

    def _tick(self, thread):
        return self._machine.clock()

    def _coordinate(self, thread, is_size, name, axis):
        block, (x, y, _) = thread.block, thread.block.size
        own = (thread.number % x, thread.number // x % y, thread.number // x // y)
        return {"tid": (own, block.size), "ctaid": (block.index, block.grid)}[name][bool(is_size)][
            "xyz".index(axis)
        ]

    def _computing_step(self, function, one):
        target, *sources = one.operands
        kind, has_carry = one.modifiers[-1], one.operation in ("addc", "subc", "madc")
        if "{" in target + sources[0]:
            return self._packing_step(function, target, sources[0], width(kind))
        sources = [self._source(function, text) for text in sources]
        if one.operation == "cvta":
            offset = WINDOWS.get(one.modifiers[-2], 0) * (-1 if "to" in one.modifiers else 1)
            return lambda thread: thread.registers.__setitem__(target, sources[0](thread) + offset)
        compute = function_of(one.opcode.replace("c.", ".", 1) if has_carry else one.opcode)
        if not (has_carry or "cc" in one.modifiers):
            return lambda thread: thread.registers.__setitem__(
                target, compute(*(read(thread) for read in sources))
            )

        def with_carry(thread):
            *factors, last = (read(thread) % 2 ** width(kind) for read in sources)
            first = factors[0] if len(factors) == 1 else compute(*factors) % 2 ** width(kind)
            last += thread.carry if has_carry else 0
            thread.registers[target] = total = first - last if one.operation[:3] == "sub" else first + last
            if "cc" in one.modifiers:
                thread.carry = total >> width(kind) & 1

        return with_carry

    def _packing_step(self, function, target, source, size):
        targets, sources = (
            target.strip("{}").split(","),
            [self._source(function, one) for one in source.strip("{}").split(",")],
        )

        def step(thread):
            each = size // len(sources)
            whole = sum(read(thread) % 2**each << n * each for n, read in enumerate(sources))
            thread.registers.update(
                {name: whole >> n * size // len(targets) for n, name in enumerate(targets)}
            )

        return step

    def _cell(self, thread, space, address, size):
        if space in ("", "global"):
            space = next((name for name, base in WINDOWS.items() if address >> 32 == base >> 32), "global")
            address -= WINDOWS.get(space, 0)
        address %= 2**32 if space == "shared" else 2**64
        if space == "global":
            memory, address = self._machine.region(address)
        else:
            memory = self._memory.get(space) or (
                thread.block.shared if space == "shared" else getattr(thread, space)
            )
        assert 0 <= address <= len(memory) - size and not address % size, (
            f"{size} bytes at {space} {address:#x}"
        )
        return memoryview(memory)[address : address + size]

    def _store(self, thread, space, address, size, bits):
        self._cell(thread, space, address, size)[:] = (bits % 256**size).to_bytes(size, "little")

    def _access(self, function, one, text):
        space = next((name for name in (*WINDOWS, "global") if name in one.modifiers), "")
        return space, self._source(function, text), one.modifiers[-1], BYTES[one.modifiers[-1]]

    def _load_step(self, function, one):
        space, address, kind, size = self._access(function, one, one.operands[1])
        targets = one.operands[0].strip("{}").split(",")

        def step(thread):
            data = self._cell(thread, space, address(thread), size * len(targets))
            for n, name in enumerate(targets):
                thread.registers[name] = value(
                    int.from_bytes(data[n * size : n * size + size], "little"), kind.replace("f", "b")
                )

        return step

    def _store_step(self, function, one):
        space, address, _, size = self._access(function, one, one.operands[0])
        sources = [self._source(function, text) for text in one.operands[1].strip("{}").split(",")]

        def step(thread):
            bits = sum(read(thread) % 256**size << 8 * size * n for n, read in enumerate(sources))
            self._store(thread, space, address(thread), size * len(sources), bits)

        return step

    def _alloca_step(self, function, one):
        size = self._source(function, one.operands[1])

        def step(thread):
            thread.registers[one.operands[0]] = self._grow(thread, size(thread))

        return step

    def _grow(self, thread, size):
        start = len(thread.local) + -len(thread.local) % 16
        thread.local = thread.local + self._random.randbytes(start + size - len(thread.local))
        return start

    def _atomic_step(self, function, one):
        target, place, *sources = one.operands if one.operation == "atom" else ("_", *one.operands)
        space, address, kind, size = self._access(function, one, place)
        sources = [self._source(function, text) for text in sources]
        (name,) = {*ATOMICS, "add", "and", "or", "xor", "min", "max"}.intersection(one.modifiers)
        combine = ATOMICS.get(name) or function_of(f"{name}.{kind}")

        def step(thread):
            at = address(thread)
            old = int.from_bytes(self._cell(thread, space, at, size), "little")
            self._store(
                thread, space, at, size, combine(old, *(read(thread) % 256**size for read in sources))
            )
            thread.registers[target] = old

        return step

    def _active_step(self, function, one):
        """Lanes run together if they come to this very instruction at about the same time."""

        def step(thread):
            first = thread.number // 32 * 32
            thread.block.waiting[thread] = (
                ((True, id(one)), range(len(thread.block.threads))[first : first + 32]),
                1,
            )
            yield
            thread.registers[one.operands[0]] = sum(1 << n % 32 for n in thread.answer)

        return step

    def _meeting_step(self, function, one):
        """A barrier or a warp collective. A thread that has exited counts as having come, and offers nothing."""
        has_target = one.operation in ("shfl", "vote", "elect") or "red" in one.modifiers
        targets, *sources = one.operands if has_target else ("_", *one.operands)
        sources, is_of_warp = [self._source(function, text) for text in sources], "warp" in one.modifiers
        is_of_warp |= one.operation in ("shfl", "vote", "elect")
        mode = (
            next((name for name in one.modifiers if name not in ("sync", "red", "cta")), "elect")
            if has_target
            else ""
        )

        def step(thread):
            given, first, lane = (
                [read(thread) for read in sources],
                thread.number // 32 * 32,
                thread.number % 32,
            )
            members = range(len(thread.block.threads))
            if is_of_warp:
                members = tuple(n for n in members[first : first + 32] if given[-1] >> n - first & 1)
            thread.block.waiting[thread] = (
                ((is_of_warp, mode), members),
                given[0] if is_of_warp else given[-1],
            )
            yield
            offers = thread.answer
            if one.operation == "shfl":
                segment = given[2] >> 8 & 31
                lowest, step = lane & segment, given[1] % 32
                limit = lowest | given[2] & 31 & ~segment
                other = {
                    "up": lane - step,
                    "down": lane + step,
                    "bfly": lane ^ step,
                    "idx": lowest | step & ~segment,
                }[mode]
                is_valid = other >= limit if mode == "up" else other <= limit
                results = (
                    offers.get(first + (other if is_valid else lane), self._random.getrandbits(32)),
                    is_valid,
                )
            elif one.operation == "elect":
                results = min(offers) % 32, min(offers) == thread.number
            else:
                folds = {"popc": sum, "or": any, "any": any, "and": all, "all": all, "": all}
                results = [
                    sum(bit << n % 32 for n, bit in offers.items())
                    if mode == "ballot"
                    else folds[mode](offers.values())
                ]
            thread.registers.update(zip(targets.split("|"), map(int, results), strict=False))

        return step

    def _call_step(self, function, one):
        (results, arguments), name = call_parameters(one), callee(one)
        address = self._source(function, one.operands[-2] if name == INDIRECT else name)

        def cells(name, size):
            return slice(self._places[name], self._places[name] + size)

        def step(thread):
            called = self._functions[address(thread)]
            outer, frame, height = thread.param, thread.frame, len(thread.local)
            thread.param, thread.frame = outer[:], self._grow(thread, self._sizes["local"])
            for formal, given in zip(called.parameters, arguments, strict=True):
                thread.param[cells(formal.name, formal.size)] = outer[cells(given, formal.size)]
            yield from self._run(thread, called) if called.body else self._serve(thread, called)
            for formal, given in zip(called.results, results, strict=True):
                outer[cells(given, formal.size)] = thread.param[cells(formal.name, formal.size)]
            thread.param, thread.frame, thread.local = outer, frame, thread.local[:height]

        return step

    def _serve(self, thread, function):
        """The driver's heap, in which each block is a region that ends with its last byte."""
        given = int.from_bytes(
            self._cell(thread, "param", self._places[function.parameters[0].name], 8), "little"
        )
        if function.name != "free":
            block = self._machine.allocate(given) if given <= 2**23 else 0
            self._store(thread, "param", self._places[function.results[0].name], 8, block)
        elif given:
            self._machine.free(given)
        return ()
