"""Random programs in C++, each with a constant that depends on overloads, templates, macros or the layout of a struct.

Each name ends in `@`, which becomes the program's number. So nvcc, which is slow, can compile many as one.
"""

import random

HEADERS = "".join(
    f"#include <{name}>\n"
    for name in ["cassert", "cfloat", "climits", "cmath", "cstdint", "cstdio", "numeric", "string", "vector"]
)
TYPES = [
    "char",
    "short",
    "int",
    "long",
    "long long",
    "unsigned long",
    "unsigned long long",
    "float",
    "double",
]
VALUES = [
    "'a'",
    "1",
    "1L",
    "1.f",
    "1.0",
    "uint64_t(1)",
    "INT64_MAX",
    "SIZE_MAX",
    "pow(2.f, 2)",
    "sqrt(2)",
    "FLT_MAX",
]
CONDITIONS = [
    *(
        "DBL_MAX_10_EXP > 300",
        "defined(M_PI)",
        "defined(EOF)",
        "LONG_MAX > INT_MAX",
        "defined(__linux__)",
        "_WIN32",
    ),
    *(
        "__GNUC__ > 4",
        "defined(__GNUC__)",
        "defined(__CUDACC_RTC__)",
        "__CUDA_ARCH__ >= 700",
        "defined(OWN@)",
        "0",
    ),
    *("defined(PATH_MAX)", "__cplusplus >= 201703L", "defined(__NVCC__)", "defined(assert)", "BUFSIZ > 1"),
]
HOST_CODE = [
    "void host@() {}",
    "static std::vector<int> all@, more@(3);",
    'const std::string title@ = "}";',
    "int out@ = 3;",
    "template <class T> T twice@(T x) { return x + x; }",
    "struct Log@ { std::string text; void add(int); };\nvoid Log@::add(int n) { text += std::to_string(n); }",
    'int print@(int n) {\n#ifdef _OPENMP\n#pragma omp barrier\n#endif\n  return fprintf(stderr, "%d", n); }',
    "typedef std::vector<float> Floats@;",
    "void setup@() {\n#define OWN@ 1\n}",
]


def written(draw, template, *rows):
    """Declarations, in one of the ways in which people write several that are alike. `template` has A and B."""
    plain = [template.replace("<A>", f"<{a} >").replace("A", a).replace("B", str(b)) for a, b in rows]
    name = f"MAKE{draw.randrange(10**6)}_@"
    macro, calls = f"#define {name}(A, B) {template}\n", [f"({a}, {b})" for a, b in rows]
    return draw.choice(
        [
            "\n".join(plain),
            "\n".join(plain),
            macro + "\n".join(name + call for call in calls),
            macro + f"#define EACH{name}(X) {' '.join('X' + call for call in calls)}\nEACH{name}({name})",
            "\n".join(f"#if {draw.choice(CONDITIONS)}\n{one}\n#endif" for one in plain),
        ]
    )


def numbered(draw):
    return [(kind, n) for n, kind in enumerate(draw.sample(TYPES, draw.randint(1, 4)), start=2)]


def overloads(draw):
    template = draw.choice(
        [
            "__device__ int f@(A) { return B; }",
            "constexpr int f@(A) { return B; }",
            "constexpr int f@(A) { return std::lcm(B, 6); }",
            "__host__ __device__ inline int f@(A) { return B; }",
        ]
    )
    name = draw.choice(["f@", "f@", "JOIN@(f, @)"])
    general = "#define JOIN@(a, b) a##b\ntemplate <class T> __device__ int f@(T) { return 1; }"
    return [general, written(draw, template, *numbered(draw))], f"{name}({draw.choice(VALUES)})"


def host_overloads(draw):
    template = draw.choice(
        ["A (&f@(A))[B];", "A f@(A x) { return x + B; }", 'A f@(A) { return std::stoi("B"); }']
    )
    general = "#define JOIN@(a, b) a##b\ntemplate <class T> __device__ char f@(T);"
    call = f"{draw.choice(['f@', 'JOIN@(f, @)'])}(({(rows := numbered(draw))[0][0]})1)"
    return [general, written(draw, template, *rows)], f"sizeof({call})"


def detections(draw):
    """A function that comes after the template is found only by the type of its argument."""
    call = draw.choice(["show@", "JOIN@(show, @)"])
    detection = f"""#define JOIN@(a, b) a##b
    template <class T> __device__ auto can@(T t, int) -> decltype({call}(t), 0) {{ return 2; }}
    template <class T> __device__ int can@(T, long) {{ return 1; }}"""
    shown = draw.choice(["void show@(S@);", "void show@(S@) {}", 'void show@(S@) { puts("s"); }', ""])
    return [detection, "struct S@ {};", shown], "can@(S@(), 0)"


def specialisations(draw):
    general, special, use = draw.choice(
        [
            (
                "struct W@ { static const int n = 1; };",
                "struct W@<A> { static const int n = B; };",
                "W@<{}>::n",
            ),
            ("__device__ int w@() { return 1; }", "__device__ int w@<A>() { return B; }", "w@<{}>()"),
            ("constexpr int v@ = 1;", "constexpr int v@<A> = B;", "v@<{}>"),
        ]
    )
    kind = draw.choice([(rows := numbered(draw))[0][0], "int64_t", "uint64_t", "int_fast16_t", "size_t"])
    return [f"template <class T> {general}", written(draw, f"template <> {special}", *rows)], use.format(kind)


def members(draw):
    own = [
        "S@() {}",
        "~S@() {}",
        "int size() const { return 1; }",
        "virtual void show() {}",
        "static int count;",
    ]
    own += [
        'std::string name() const { return "s"; }',
        "int (*call)(int);",
        "short bits : 3;",
        "private: char d;",
    ]
    base = f"struct S@ {{ {draw.choice(TYPES)} a; char b; {' '.join(sorted(draw.sample(own, 2), key=own.index))} }};"
    if draw.random() < 0.3:
        base = f'void pack@() {{ }}\n_Pragma("pack(push, 1)")\nvoid packed@();\n{base}\n#pragma pack(pop)'
    detection = """template <class T> __device__ auto has@(T* t, int) -> decltype(t->size(), 0) { return 100; }
    template <class T> __device__ int has@(T*, long) { return 0; }"""
    return [base, "struct D@ : S@ { char c; };", detection], "sizeof(D@) + has@((S@*)0, 0)"


def constants(draw):
    inner = draw.choice(
        [
            "const int n@ = 2;",
            "const int m@ = 5, n@ = 2;",
            "constexpr int n@ = std::gcd(4, 6);",
            "enum { n@ = 2 };",
        ]
    )
    use = draw.choice(["n@", "JOIN@(n, @)"])
    host = draw.choice(HOST_CODE[:2]).replace("@", "_@")
    space = f"namespace in@ {{\n{inner}\n{host}\n__device__ int get@() {{ return {use}; }}\n}}"
    return ["#define JOIN@(a, b) a##b\nconst int n@ = 1;", space], "in@::get@()"


def conditions(draw):
    test = draw.choice(
        [f"#if {draw.choice(CONDITIONS)}", f"#define TEST@ ({draw.choice(CONDITIONS[:1])})\n#if TEST@"]
    )
    return [f"{test}\ntypedef double real@;\n#else\ntypedef float real@;\n#endif"], "sizeof(real@)"


def assertions(draw):
    switch = draw.choice(["#define NDEBUG", "#undef NDEBUG"])
    counting = "__device__ int calls@() { int n = 1; assert(++n); return n; }"
    return [f"{switch}\n#include <cassert>\n{counting}\n#undef NDEBUG\n#include <cassert>"], "calls@()"


KINDS = [overloads, host_overloads, detections, specialisations, members, constants, conditions, assertions]


def program(seed):
    """Without `HEADERS` and `main`. Its kernel is `k` with the seed."""
    draw = random.Random(seed)
    parts, value = draw.choice(KINDS)(draw)
    for noise in draw.sample(HOST_CODE, draw.randint(1, 3)):
        parts.insert(draw.randint(0, len(parts)), noise)
    parts.append(f'extern "C" __global__ void k@(int* out@) {{ *out@ = {value}; }}\n')
    return "\n".join(parts).replace("@", str(seed))
