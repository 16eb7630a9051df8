import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest
import toy_store

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "cli": {"flows", "tasks", "kernels", "storage"},
    "flows": {"tasks", "kernels", "storage"},
    "tasks": {"kernels", "storage"},
    "kernels": set(),
    "storage": set(),
}
PUBLIC = {
    "flows": "BadInput CampaignFailed adjust campaign prefect_server schedule serve unschedule",
    "tasks": "BadInput CampaignFailed auto_devices checkpoints",
    "storage": "Best Damaged Results Status StoreError pause read_results read_status",
    "kernels": "Chains Histogram HostPass Max Min Pass Simulation Sum Sweep WorkloadError add below emit finish "
    "isqrt keep_max keep_min leading_zeros "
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


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_run_downward(layer):
    for file in (ROOT / layer).rglob("*.py"):
        for path in imports(file):
            assert path[0] != "slicewise" or path[1] in {layer, *MAY_IMPORT[layer]}, file
            assert path[0] != "prefect" or layer == "flows" or file.name == "slice_task.py", file
            assert path[0] != "numba" or file.parent.name == "native" or file.name == "partition.py", file


@pytest.mark.parametrize("layer", PUBLIC)
def test_the_public_names(layer):
    assert importlib.import_module(f"slicewise.{layer}").__all__ == PUBLIC[layer].split()


def test_the_built_in_workloads_use_only_public_names():
    for file in (ROOT / "kernels" / "workloads").glob("*.py"):
        assert {path[2] for path in imports(file) if path[0] == "slicewise"} <= set(PUBLIC["kernels"].split())


@pytest.mark.parametrize("command", ["--help", "status", "results"])
def test_the_quick_commands_import_nothing_slow(store, command):
    toy_store.create(store)
    arguments = [sys.executable, "-X", "importtime", "-m", "slicewise.cli", command, store][
        : 6 + (command != "--help")
    ]
    ended = subprocess.run(arguments, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "slicewise.storage" in loaded and not loaded & {"prefect", "numba", "tensorstore", "zarr"}
