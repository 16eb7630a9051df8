import ast
import importlib
import re
import subprocess
import sys
import tomllib
from collections import Counter
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import toy_store

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
SOURCE = [
    file for top in ("cli", "flows", "kernels", "storage", "tasks") for file in (ROOT / top).rglob("*.py")
]
MOST_MODULES = 12

# What each folder holds, from the top down. A part imports only from later lines, and never from its own.
LAYERS = {
    "": ["cli", "flows", "tasks", "kernels storage"],
    "cli": [
        "__main__",
        "commands",
        "options running debugging profiling checking",
        "stores",
        "output signals streams",
    ],
    "flows": [
        "service",
        "campaign_flow server_process",
        "deployed",
        "queueing",
        "reporting scheduled_runs",
        "schedules",
        "run_owners timetable",
        "server children",
        "prefect_internals hosts",
    ],
    "tasks": [
        "api",
        "forking",
        "creation repair profiling",
        "loop",
        "claiming",
        "lease replay checking",
        "workers",
        "context",
        "planning devices stalls",
        "options process",
        "errors policy",
    ],
    "kernels": [
        "workloads loading",
        "public",
        "shapes",
        "programs",
        "launching",
        "cuda_kernels",
        "python",
        "declaration",
        "cpp",
        "language introspection",
        "ptx",
        "cache errors faults graphs scratch",
    ],
    "kernels/python": ["interpreter", "device", "compiler", "transforms"],
    "kernels/launching": ["pausable", "stepped duty_cycle", "base collector ordering", "backends batch"],
    "kernels/shapes": ["sweep chains simulation program"],
    "storage": [
        "verify pausing studies",
        "commit",
        "reader",
        "exporting",
        "store extras text origin outcome images",
        "arrays",
        "schema",
        "files threads",
        "errors",
        "commands",
    ],
}
INTERNAL = (
    *(
        f"numba.core.{name}"
        for name in ("analysis", "codegen", "compiler", "registry", "runtime", "serialize")
    ),
    *(f"prefect.{name}" for name in ("engine", "flow_engine", "server", "utilities")),
    "numba.cuda.cudadrv",
    "numba.cuda.dispatcher",
)
PUBLIC = {
    "flows": "BadInput CampaignFailed adjust campaign list_queue prefect_server queue schedule serve unqueue "
    "unschedule",
    "tasks": "BadInput CampaignFailed auto_devices checkpoints create fork verify",
    "storage": "Best Damaged Finding Results Status StoreError export find_stores pause read_results read_status "
    "read_table unpause",
    "kernels": "CFunction Chains Histogram HostPass Kernel KernelPass Max Min Pass Program Simulation SortPass "
    "SpanKernel Sum Sweep WorkloadError add below emit finish isqrt keep_max keep_min leading_zeros "
    "local_array mul_high mul_mod normal popcount pow_mod random_bits random_stream split_device tally "
    "total_of trailing_zeros uint128 uniform",
}


def imports(file):
    package = ["slicewise", *file.relative_to(ROOT).parent.parts]
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = (package[: len(package) - node.level + 1] if node.level else []) + (
                node.module or ""
            ).split(".")
            yield from ([*filter(None, base), alias.name] for alias in node.names)


def own_imports(file):
    """The files of the product that it imports, anywhere in it."""
    for path in imports(file):
        candidates = [Path(ROOT, *path[1:end]) for end in (None, -1)] if path[0] == "slicewise" else []
        found = [one for base in candidates for one in (base.with_suffix(".py"), base / "__init__.py")]
        yield from [one for one in found if one.is_file()][:1]


@pytest.mark.parametrize("folder", LAYERS)
def test_imports_run_downward(folder):
    depth = {part: number for number, line in enumerate(LAYERS[folder]) for part in line.split()}

    def part_of(file):
        name = (
            file.relative_to(ROOT / folder).parts[0] if file.is_relative_to(ROOT / folder) else "__init__.py"
        )
        return None if name == "__init__.py" else name.removesuffix(".py")

    assert {part_of(file) for file in SOURCE} - {None} == depth.keys()
    for file in filter(part_of, SOURCE):
        for part in {part_of(other) for other in own_imports(file)} - {None, part_of(file)}:
            assert depth[part] > depth[part_of(file)], f"{file} imports {part}"


def test_there_is_no_import_cycle():
    assert (
        len(list(TopologicalSorter({file: set(own_imports(file)) for file in SOURCE}).static_order())) > 100
    )


def test_no_folder_is_crowded_or_left_out_of_the_package():
    folders = Counter(file.parent for file in SOURCE if file.name != "__init__.py")
    assert max(folders.values()) <= MOST_MODULES, folders.most_common(1)
    assert all((folder / "__init__.py").is_file() for folder in folders)


def test_each_class_has_a_name_of_its_own():
    ours = [file for file in SOURCE if file.parent.name != "workloads"]
    names = Counter(
        name for file in ours for name in re.findall(r"(?m)^class (\w+)", file.read_text("utf-8"))
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_only_a_shape_knows_which_it_is():
    asking = re.compile(
        r"\.(shape|stored_as) (==|!=|in )|isinstance\(\S*bound|[gs]etattr\(\S*bound|hasattr\(\S*bound"
        r"|(if|not|and|or|bool\() ?[\w.]+\.(stepping|carried)\b(?! [=!]=)"
    )
    shared = [file for file in SOURCE if not file.is_relative_to(ROOT / "kernels" / "shapes")]
    assert [(file, found[0]) for file in shared if (found := asking.search(file.read_text("utf-8")))] == []


def test_libraries_are_declared_and_kept_in_their_places():
    declared = {re.match(r"[\w-]+", line)[0] for line in PROJECT["project"]["dependencies"]}
    declared.add("xarray")  # An extra. The versions of the `cuda` packages are left to numba-cuda.
    distributions = {f"win32{name}": ["pywin32"] for name in ("api", "con", "file", "gui", "process")}
    distributions |= {"pywintypes": ["pywin32"], "tenacity": ["tenacity"], **packages_distributions()}
    for file in SOURCE:
        place = file.relative_to(ROOT).as_posix()
        for path in imports(file):
            if path[0] not in {"slicewise", "cuda", *sys.stdlib_module_names}:
                assert declared & {name.lower().replace("_", "-") for name in distributions[path[0]]}, path
            is_internal = ".".join(path).startswith(INTERNAL) or any(name[0] == "_" for name in path[1:])
            assert path[0] != "unittest" and (
                path[0] == "slicewise" or not is_internal or "_internals" in place
            ), place
            assert path[0] != "prefect" or place.startswith(("flows/", "tasks/loop/slice_task")), place
            assert path[0] != "numba" or place.startswith("kernels/"), place


@pytest.mark.parametrize("layer", PUBLIC)
def test_the_public_names(layer):
    assert importlib.import_module(f"slicewise.{layer}").__all__ == PUBLIC[layer].split()


def test_the_built_in_workloads_use_only_public_names():
    for file in (ROOT / "kernels" / "workloads").glob("*.py"):
        assert {path[2] for path in imports(file) if path[0] == "slicewise"} <= set(PUBLIC["kernels"].split())


@pytest.mark.parametrize("command", ["--help", "status", "results"])
def test_the_quick_commands_import_nothing_slow(store, command):
    toy_store.create(store)
    arguments = [sys.executable, "-X", "importtime", "-m", "slicewise.cli", command]
    arguments += [] if command == "--help" else [store]
    ended = subprocess.run(arguments, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "slicewise.storage" in loaded and not loaded & {
        "prefect",
        "numba",
        "tensorstore",
        "zarr",
        "slicewise.kernels.public",
    }
