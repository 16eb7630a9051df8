"""Random kernels in CUDA C: nested and divergent loops, local and shared arrays, barriers, shuffles and calls."""

from hypothesis import strategies as st

HEADER = """typedef unsigned int u32;
__device__ __noinline__ u32 helper(u32 x, u32* cell) {
    for (u32 k = x % 3; k; k--) *cell += x = x * 5 + k;
    return x;
}
extern "C" __global__ void main_kernel(unsigned long long* out, int n) {
    __shared__ u32 shared[8];
    u32 t = threadIdx.x, a = t + blockIdx.x, b = n, c = 7, local[3] = {1, t, 3};
    shared[t] = t;
"""
FOOTER = """a += local[0] + 7 * local[1] + 11 * local[2];
    out[blockIdx.x * blockDim.x + t] = a + 3ull * b + 5ull * c + shared[t];
}"""

variables = st.sampled_from("abc")
atoms = st.sampled_from([*"abct", "n", "5", "local[a % 3]", "shared[t]", "blockIdx.x"])
values = st.builds("({} {} {} + {})".format, atoms, st.sampled_from("+*^-"), atoms, st.integers(0, 9))


@st.composite
def blocks(draw, depth, is_together=True, may_jump=False):
    """Where the block's threads are together, they may wait for each other."""
    kinds = ["assign", "assign", "store", "call"] + ["for", "while", "if", "even"] * (depth > 0)
    kinds += ["barrier", "shuffle"] * is_together + ["jump"] * may_jump
    lines = []
    for kind in draw(st.lists(st.sampled_from(kinds), min_size=2, max_size=4)):
        name, value, i = draw(variables), draw(values), f"i{depth}"
        if kind in ("for", "while", "if", "even"):
            heads = {
                "for": [
                    f"for (int {i} = 0, end = {value} % 9; {i} < end; {i}++)",
                    f"for (int {i} = {value} % 9; {i} >= 0; {i} -= 2)",
                ],
                "while": [f"for (u32 {i} = {value} % 50; {i} % 4; {i} = {i} * 3 / 4)"],
                "if": [f"if ({value} % 3)"],
                "even": [f"for (int {i} = 0; {i} < n; {i}++)"],
            }
            inner = blocks(
                depth - 1,
                is_together and kind == "even",
                kind in ("for", "while") or (may_jump and kind == "if"),
            )
            lines.append(f"{draw(st.sampled_from(heads[kind]))} {{\n{draw(inner)}\n}}")
            continue
        choices = {
            "assign": [f"{name} = {name} * 3 + {value};"],
            "store": [f"local[{name} % 3] = {value};", f"shared[t] += {value};"],
            "call": [f"{name} += helper({value}, local + c % 3);"],
            "barrier": [
                f"__syncthreads(); {name} += shared[(t + 1) % blockDim.x]; __syncthreads();",
                f"{name} += __syncthreads_count({value} & 1);",
            ],
            "shuffle": [
                f"{name} += __shfl_xor_sync(15, {value}, 1);",
                f"{name} ^= __ballot_sync(15, {value} & 2);",
            ],
            "jump": [f"if ({value} % 4 == 0) {jump};" for jump in ("break", "continue")],
        }
        lines.append(draw(st.sampled_from(choices[kind])))
    return "\n".join(lines)


def cuda_programs():
    """For blocks of four threads."""
    return blocks(3).map(lambda body: f"{HEADER}for (int i = 0; i < n; i++) a = a * 3 + i;\n{body}\n{FOOTER}")
