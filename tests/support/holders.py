"""Ways in which a program may keep a value, for tests of what notices an edit."""

IMPORTS = """\
import collections, dataclasses, decimal, enum, fractions, functools, pathlib, re, types
import numpy as np
"""
# Each keeps a value: a statement with a place for it, and the expression that gives it back.
HOLDERS = [
    ("{name} = {value}", "{name}"),
    ("{name} = (0, {value})", "{name}[1]"),
    ("{name} = [{value}]", "{name}[0]"),
    ("{name} = dict(k={value})", "{name}['k']"),
    ("{name} = frozenset([{value}])", "min({name})"),
    ("{name} = np.array([{value}])", "{name}.sum()"),
    ("{name} = np.array([{value}], object)", "{name}[0]"),
    ("{name} = np.ma.array([{value}, 1], mask=[0, 1])", "{name}.sum()"),
    ("{name} = np.float32({value})", "{name}"),
    ("{name} = fractions.Fraction(int({value}), 1)", "int({name})"),
    ("{name} = decimal.Decimal(int({value}))", "int({name})"),
    ("{name} = pathlib.Path(str({value}))", "float({name}.name)"),
    ("{name} = re.compile(str({value}))", "float({name}.pattern)"),
    ("{name} = range(int({value}))", "len({name})"),
    ("{name} = types.SimpleNamespace(k={value})", "{name}.k"),
    ("{name} = collections.namedtuple('T', 'k')({value})", "{name}.k"),
    ("{name} = collections.Counter(k={value})", "{name}['k']"),
    ("{name} = collections.deque([{value}])", "{name}[0]"),
    ("{name} = functools.partial(max, {value})", "{name}(0)"),
    ("{name} = (lambda k: lambda: k)({value})", "{name}()"),
    ("{name} = (lambda: 1) if {value} == 2 else (lambda: 5)", "{name}()"),
    ("{name} = [{value}].copy", "{name}()[0]"),
    ("{name} = np.poly1d([{value}])", "{name}(1)"),
    ("{name} = np.vectorize(lambda x, k={value}: k)", "{name}(1)"),
    ("{name} = memoryview(bytes([int({value})]))", "{name}[0]"),
    ("def {name}(k={value}):\n    return k", "{name}()"),
    ("def {name}(*, k={value}):\n    return k", "{name}()"),
    ("def {name}():\n    return {name}.k\n{name}.k = {value}", "{name}()"),
    ("@functools.cache\ndef {name}():\n    return {value}", "{name}()"),
    (
        "@functools.singledispatch\ndef {name}(x):\n    return 0\n{name}.register(int, lambda x: {value})",
        "{name}(1)",
    ),
    ("class {name}:\n    k = {value}", "{name}.k"),
    (
        "class C{name}(enum.Enum):\n    K = 1\n    def k(self):\n        return {value}\n{name} = C{name}.K",
        "{name}.k()",
    ),
    ("@dataclasses.dataclass(slots=True)\nclass {name}:\n    k: float = float({value})", "{name}().k"),
    ("class {name}(enum.Enum):\n    K = {value}", "{name}.K.value"),
    ("class {name}:\n    @property\n    def k(self):\n        return {value}", "{name}().k"),
    ("class {name}:\n    @staticmethod\n    def k():\n        return {value}", "{name}.k()"),
    (
        "class B{name}:\n    def k(self):\n        return {value}\nclass {name}(B{name}):\n    pass",
        "{name}().k()",
    ),
    ("class C{name}:\n    __slots__ = 'k',\n{name} = C{name}()\n{name}.k = {value}", "{name}.k"),
    ("class C{name}(dict):\n    pass\n{name} = C{name}(a=1)\n{name}.k = {value}", "{name}.k"),
    ("class C{name}(int):\n    def k(self):\n        return {value}\n{name} = C{name}(1)", "{name}.k()"),
    ("@dataclasses.dataclass\nclass {name}:\n    k: float = float({value})", "{name}().k"),
    ("{name} = collections.defaultdict(lambda: {value})", "{name}[0]"),
    ("{name} = {value}", "globals()['{name}']"),
]
