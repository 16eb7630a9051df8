"""Random kernels in CUDA C, each of which has one right result.

They have divergent loops, collectives that lanes reach by different calls, flags and locks, pointers to every space,
fast mathematics, objects, recursion and barriers of the grid. A block is whole warps of `LANES` threads, which is 4
for the interpreter.
"""

import random
import re
from typing import NamedTuple

HEADER = """typedef unsigned int u32;
const u32 ALL = ~0u >> 32 - LANES, PATIENCE = 1 << 20;
__constant__ u32 fixed[9] = {3, 1, 4, 1, 5, 9, 2, 6, 5};
__device__ u32 stored[9] = {2, 7, 1, 8, 2, 8, 1, 8, 3};
__device__ const u32* left;
__device__ volatile u32 far_turns[64];

__device__ __noinline__ u32 helper(u32 x, u32* cell) {
    #pragma unroll 1
    for (u32 k = x % 3; k; k--) *cell += x = x * 5 + k;
    return x;
}
__device__ __noinline__ float wave(float x, u32 turns) {
    float s = __sinf(x);
    for (u32 k = turns % 3; k; k--) s = s * s - __fdividef(1.5f, x);
    return s;
}
// A number from 1 to 2 with the low bits of another, so that no difference is lost and nothing overflows.
__device__ float kept(float x) { return __uint_as_float(__float_as_uint(x) & 0x7fffff | 0x3f800000); }

#ifdef HAS_GRID
#include <cooperative_groups.h>
__device__ u32 far_cells[7 * 96];
#endif

#ifdef HAS_OBJECTS
struct Step {
    __device__ virtual u32 apply(u32 x, float& f) const { return f = f * 0.75f + 0.3f / f, x + 1; }
    __device__ virtual ~Step() {}
};
struct Repeat : Step {
    u32 turns;
    __device__ Repeat(u32 turns) : turns(turns) {}
    __device__ u32 apply(u32 x, float& f) const override { return f = kept(wave(f, turns)), helper(x + turns, &x); }
};
struct Both : Step {
    const Step *first, *second;
    __device__ Both(const Step* first, const Step* second) : first(first), second(second) {}
    __device__ u32 apply(u32 x, float& f) const override { return second->apply(first->apply(x, f), f) * 3; }
};
__device__ const Step* steps[3];
#endif

extern "C" __global__ void first_kernel(unsigned long long* out, int n) {
    left = n ? fixed + 4 : stored + 4;
#ifdef HAS_OBJECTS
    if (threadIdx.x || blockIdx.x) return;
    steps[0] = new Step, steps[1] = new Repeat(n), steps[2] = new Both(steps[1], steps[0]);
#endif
}
"""
# The writer fills the bodies of these. They may call each other, and have what the kernel's statements name.
RECURSIVE = """
__device__ __noinline__ u32 NAME(int level, u32 a, u32 b, float& x, u32* own, u32* table, int n) {
    u32 t = threadIdx.x, c = level, local[9] = {a, 2, b, 4, 5, 6, 7, 8, t};
    float y = 1.3f + level / 16.f, z = 1.7f, raw = 0.3f;
    if (level < 0) return a + b;
    BODY
    x = kept(x + y * z + raw);
    return a + 3 * b + 5 * c + local[a % 9];
}"""
KERNEL = """
extern "C" __global__ void main_kernel(unsigned long long* out, int n) {
    __shared__ u32 own[96], passed[96], table[9], batons[3], lock, total;
    __shared__ volatile u32 turns[3];
    u32 t = threadIdx.x, lane = t % 32, warp = t / 32, spins = 0;
    u32 a = t + blockIdx.x, b = n, c = 7, local[9] = {1, t, 3, 4, 5, 6, 7, 8, 9};
    float x = 1.1f + t / 128.f, y = 1.3f + n / 16.f, z = 1.7f, raw = 0.3f;
    own[t] = t;
    if (!t) lock = total = batons[0] = batons[1] = batons[2] = 0;
    for (u32 k = t; k < 9; k += blockDim.x) table[k] = k * k;
    __syncthreads();
    for (int i = 0; i < n; i++) a = a * 3 + i;
"""
FOOTER = """
    for (int k = 0; k < 9; k++) a = a * 7 + local[k];
    unsigned long long* mine = out + 3 * (blockIdx.x * blockDim.x + t);
    mine[0] = a + 3ull * b + 5ull * c + own[t];
    mine[1] = __float_as_uint(x) + 3ull * __float_as_uint(y) + 5ull * __float_as_uint(z) + __float_as_uint(raw);
    mine[2] = spins >= PATIENCE;  // No wait is endless, so that a fault cannot hang a GPU.
}"""

LONGEST_BODY = 2000  # Characters. A longer one may take a quarter of a minute to compile.

ANYWHERE = ("assign", "store", "call", "pointer", "floats", "floats")
LOWERED = ("virtual", "allocate", "recurse")  # Anywhere, too.
NESTING = ("loop", "loop", "branch", "even_loop")
TOGETHER = (
    "barrier",
    "collectives",
    "two_sites",
    "two_sites",
    "flag",
    "lock",
    "grid",
)  # All threads must come.
KINDS = frozenset((*ANYWHERE, *LOWERED, *NESTING, *TOGETHER, "jump"))


class Program(NamedTuple):
    source: str
    options: tuple


def random_program(seed, lanes, kinds=KINDS, depth=2):
    writer = _Writer(random.Random(seed), kinds)
    options = writer.pick((), (), ("--use_fast_math",), ("--use_fast_math",), ("--prec-div=false",))
    body = writer.block(depth, is_together=True)
    while len(body) > LONGEST_BODY:
        body = writer.block(depth, is_together=True)
    source = (writer.recursive_functions() if "descend" in body else "") + KERNEL + body + FOOTER
    parts = [
        f"-DHAS_{name}" for name, sign in (("GRID", "this_grid"), ("OBJECTS", "apply")) if sign in source
    ]
    return Program(HEADER + source, (f"-DLANES={lanes}", *parts, *options))


class _Writer:
    """Each kind of statement is a method, which takes how deep it may nest and whether all threads run it."""

    def __init__(self, chance, kinds):
        self.chance, self.kinds, self.is_in_function = chance, kinds, False

    def pick(self, *choices):
        return self.chance.choice(choices)

    def block(self, depth, is_together=False, may_jump=False, fewest=2):
        kinds = [*ANYWHERE, *LOWERED, *(NESTING if depth else ()), *(TOGETHER if is_together else ())]
        kinds = [kind for kind in (*kinds, *(["jump"] if may_jump else [])) if kind in self.kinds]
        chosen = self.chance.choices(kinds, k=self.chance.randint(fewest, fewest + 2 + is_together))
        return "\n".join(getattr(self, kind)(depth, is_together) for kind in chosen)

    def name(self):
        return self.pick(*"abc")

    def value(self):
        left, right = (self.pick(*"abct", "n", "5", "local[a % 9]", "own[t]", "blockIdx.x") for _ in range(2))
        return f"(u32)({left} {self.pick(*'+*^-')} {right} + {self.chance.randrange(10)})"

    def positive(self):
        return self.pick(*"xyzxyz", "3.f", "1.3f", "(float)gridDim.x", "(float)(n + 1)", "kept(x * y)")

    def term(self):
        p, q = self.positive(), self.positive()
        return self.pick(
            *(
                p,
                f"{p} * {q}",
                f"{p} * {q}",
                f"{p} / {q}",
                f"{p} / {q}",
                f"__fdividef({p}, {q})",
                f"1.f / {p}",
            ),
            f"{self.pick('__sinf', '__cosf', '__expf', '__logf', '__log2f', 'rsqrtf', 'sqrtf')}({p})",
            f"wave({self.pick(p, '7.f', '5.f')}, {self.name()})",
            f"(float)((double){p} * {q} - 0.1)",
        )

    def work(self, name):
        """A loop that lasts longer in some lanes."""
        return f"for (u32 k = {self.value()} % 5; k; k = k * 3 / 4) {name} = {name} * 5 + k;"

    def assign(self, depth, is_together):
        name = self.name()
        return f"{name} = {name} * 3 + {self.value()};"

    def store(self, depth, is_together):
        return self.pick(f"local[{self.name()} % 9] = {self.value()};", f"own[t] += {self.value()};")

    def call(self, depth, is_together):
        return f"{self.name()} += helper({self.value()}, {self.pick('local + c % 9', 'own + t')});"

    def pointer(self, depth, is_together):
        """The index is from the table's middle, so the compiler's register may point outside the table."""
        first, second = self.chance.sample(["fixed", "stored", "table", "local", "left - 4"], 2)
        first, second = self.pick((first, second), (first, second), ("left - 4", "left - 4"))
        middle = self.pick(0, 4, 128, 4096)
        return f"""{{ const u32* p = {self.value()} % 3 ? {first} : {second};
            long long at = (long long)({self.value()} % 9) - {middle} * (n > 0); {self.work(self.name())}
            {self.name()} += p[at + {middle}]; }}"""

    def virtual(self, depth, is_together):
        name, given = self.name(), f"{self.value()}, {self.pick(*'xyz')}"
        return self.pick(
            f"{name} += steps[{self.value()} % 3]->apply({given});",
            f"""{{ Step* made = a & 1 ? new Step : new Repeat(b);
                {name} += Both(made, steps[2]).apply({given}); delete made; }}""",
        )

    def allocate(self, depth, is_together):
        return f"""{{ u32 count = 1 + {self.value()} % 20, *words = new u32[count];
            for (u32 k = 0; k < count; k++) words[k] = {self.value()} * k;
            {self.work(self.name())} {self.name()} += words[{self.value()} % count]; delete[] words; }}"""

    def recurse(self, depth, is_together):
        level = f"level - 1 - {self.name()} % 2" if self.is_in_function else f"{self.value()} % 3"
        given = f"{level}, {self.value()}, {self.name()}, {self.pick(*'xyz')}, own, {self.pick('table', 'local')}, n"
        return f"{self.name()} += descend{self.pick(1, 2)}({given});"

    def recursive_functions(self):
        self.is_in_function, found = True, ""
        for name in ("descend1", "descend2"):
            body = ""
            while body.count("descend") not in (1, 2) or len(body) > LONGEST_BODY / 3:
                body = self.block(1, fewest=1)
            found += RECURSIVE.replace("NAME", name).replace("BODY", body)
        return RECURSIVE.partition(" {")[0].replace("NAME", "descend2") + ";" + found

    def floats(self, depth, is_together):
        terms = f"{self.term()} {self.pick(*'+-')} {self.pick(self.term(), self.term(), 'raw')}"
        return self.pick(f"raw = {self.term()};", *(f"{name} = kept({terms});" for name in "xyz"))

    def jump(self, depth, is_together):
        return f"if ({self.value()} % 4 == 0) {self.pick('break', 'continue')};"

    def loop(self, depth, is_together):
        i, value = f"i{depth}", self.value()
        head = self.pick(
            f"int {i} = 0, end = {value} % 5; {i} < end; {i}++",
            f"int {i} = {value} % 7; {i} >= 0; {i} -= 2",
            f"u32 {i} = {value} % 50; {i} % 4; {i} = {i} * 3 / 4",
        )
        body = self.block(depth - 1, may_jump=True)
        pragma = (
            "#pragma unroll 1" if re.search(r"for|helper|wave|descend|apply", body) else ""
        )  # Or its loops would multiply.
        return f"{pragma}\nfor ({head}) {{\n{body}\n}}"

    def branch(self, depth, is_together):
        return f"if ({self.value()} % 3) {{\n{self.block(depth - 1)}\n}}"

    def even_loop(self, depth, is_together):
        return f"#pragma unroll 1\nfor (int j = 0; j < n; j++) {{\n{self.block(depth - 1, is_together)}\n}}"

    def barrier(self, depth, is_together):
        return self.pick(
            f"__syncthreads(); {self.name()} += own[(t + 1) % blockDim.x]; __syncthreads();",
            f"{self.name()} += __syncthreads_count({self.value()} & 1);",
        )

    def grid(self, depth, is_together):
        sync, other = "cooperative_groups::this_grid().sync();", "(blockIdx.x + 1) % gridDim.x"
        return f"""far_cells[96 * blockIdx.x + t] = {self.value()}; {sync}
            {self.name()} += far_cells[96 * ({other}) + t]; {sync}"""

    def collective(self, kind):
        name, value = self.name(), self.value()
        return {
            "shuffle": f"{name} += __shfl_xor_sync(ALL, {value}, {self.pick(1, 2, 3)});",
            "pairs": f"{name} += __shfl_xor_sync(3u << (lane & 30), {value}, 1);",
            "ballot": f"{name} ^= __ballot_sync(ALL, {value} & 2);",
            "sync": f"passed[t] = {value}; __syncwarp(ALL); {name} += passed[t ^ 1]; __syncwarp(ALL);",
        }[kind]

    def sequence(self):
        return self.chance.choices(["shuffle", "shuffle", "pairs", "ballot", "sync"], k=self.pick(1, 2, 3))

    def collectives(self, depth, is_together):
        return "\n".join(map(self.collective, self.sequence()))

    def two_sites(self, depth, is_together):
        """Both sides make the same calls, with other work between them."""
        kinds = self.sequence()
        first, second = (
            "\n".join(self.pick("", self.work(self.name())) + self.collective(kind) for kind in kinds)
            for _ in range(2)
        )
        between = self.pick("else", f"{self.work(self.name())} if (!side)")
        return f"{{ bool side = {self.value()} % 3;\nif (side) {{\n{first}\n}} {between} {{\n{second}\n}} }}"

    def flag(self, depth, is_together):
        """Four lanes of each warp take turns. With 32, even the native kernel may run out of patience."""
        turn = self.pick("turns[warp]", "turns[warp]", "far_turns[3 * blockIdx.x + warp]")
        read = self.pick(turn, turn, f"atomicAdd((u32*)&{turn}, 0)")
        name, rest = self.name(), self.pick("", "__nanosleep(20)")
        return f"""if (!lane) {turn} = 0;
            __syncthreads();
            if (LANES == 4 || lane < 4) {{
                u32 mine = lane ^ {self.chance.randrange(4)};
                while ({read} != mine && ++spins < PATIENCE) {rest};
                __threadfence();
                {name} += ((volatile u32*)batons)[warp]; {self.work(name)} ((volatile u32*)batons)[warp] = {name};
                __threadfence();
                {turn} = mine + 1;
            }}
            __syncthreads();"""

    def lock(self, depth, is_together):
        name = self.name()
        return f"""for (bool is_done = lane >= 4; !is_done && ++spins < PATIENCE;)
                if (!atomicCAS(&lock, 0, 1)) {{
                    __threadfence_block();
                    u32 before = *(volatile u32*)&total; {self.work(name)} *(volatile u32*)&total = before + {name};
                    __threadfence_block();
                    atomicExch(&lock, 0), is_done = true;
                }}
            __syncthreads(); {self.name()} += total; __syncthreads();"""
