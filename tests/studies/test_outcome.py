"""A result says what it is, in every output: failed, unfinished or doubtful, and of how many steps."""

import csv
import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import toy_store
import zarr
from campaigns import WALKS, option, run, session
from pyarrow import parquet
from slicewise.kernels.declaration.parameters import Field
from slicewise.storage import Finding, read_results, read_status, read_table
from slicewise.storage.schema.entries import Failure
from slicewise.storage.schema.spans import Span
from slicewise.storage.store import Store
from slicewise.tasks import BadInput, fork, verify
from slicewise.tasks.planning.inputs import read_input

RACE = Finding("race", "Two indices write u[0].")
CHANGES = {"unfinished": {}, "failed": {"failure": Failure(Span(30, 31), "Item 30 diverged.")}}


def toy(store, items, **changes):
    toy_store.create(store)
    writer = toy_store.Toy(store, "a")
    writer.commit(writer.reserve(items))
    writer.vanish()
    writer.store.update(lambda head: replace(head, **changes))
    writer.store.publish()


def exported_attributes(file):
    if file.suffix == ".npz":
        return json.loads(np.load(file)["_attributes"].item())
    if file.suffix == ".parquet":
        return json.loads(parquet.read_schema(file).metadata[b"slicewise"])
    with pytest.importorskip("h5py").File(file) as opened:
        found = {n: v.decode() if isinstance(v, bytes) else v for n, v in opened.attrs.items()}
    return found | {"findings": json.loads(found["findings"])}


@pytest.mark.parametrize("outcome", CHANGES)
def test_every_output_gives_the_outcome_the_progress_and_the_findings(store, slicewise, tmp_path, outcome):
    toy(store, 30, findings=(RACE,), **CHANGES[outcome])

    def said(*words):
        status, out, err = slicewise(*words)
        assert status == (outcome == "failed" and words[0] != "status")
        return out, err

    results = read_results(store)
    assert (results.outcome, results.findings, read_status(store).findings) == (outcome, (RACE,), (RACE,))
    dataset = results.to_xarray().attrs
    described = [
        json.loads(said("results", store, "--json")[0]),
        zarr.open_group(store, mode="r").attrs,
        dataset | {"findings": json.loads(dataset["findings"])},
    ]
    for name in ("t.npz", "t.h5", "t.nc", "t.parquet"):
        assert RACE.message in said("export", store, "-o", name)[1]
        described.append(exported_attributes(tmp_path / name))
    for one in described:
        assert (one["outcome"], one["done"], one["total"], one["findings"]) == (
            outcome,
            30,
            120,
            [vars(RACE)],
        )
        assert one.get("failure") == results.failure == ("Item 30 diverged." if outcome == "failed" else None)

    said("report", store, "-o", "r.html")
    texts = [(tmp_path / "r.html").read_text("utf-8"), said("results", store)[0]]
    for text in (*texts, *(said("results", store, form)[1] for form in ("--csv", "--text"))):
        assert RACE.message in text and "30 of 120 items" in text
        assert ("failed" if outcome == "failed" else "not finished") in text
    assert RACE.message in said("status", store)[0]

    out = said("results", store, "--csv")[0]
    assert out.startswith(f"n,x,{outcome}_after_items,may_be_wrong_race\n")
    rows = np.loadtxt(io.StringIO(out), delimiter=",", skiprows=1)
    assert rows[:, 2:].tolist() == [[30, 1]] * results.records.rows
    (tmp_path / "a.csv").write_text(out)
    for given in ("a.csv", "a.csv:n"):
        with pytest.raises(BadInput, match=f"its column {outcome}_after_items"):
            read_input("a", tmp_path / given, Field("a", is_input=True))

    toy(tmp_path / "whole.zarr", 120)
    assert read_table(tmp_path)["findings"] == ["race", None]
    assert "may be wrong (race)" in said("status", tmp_path)[0]
    assert said("results", tmp_path)[0].splitlines()[1].split()[2:6] == ["30", "120", "items", "race"]
    assert next(csv.DictReader(io.StringIO(said("results", tmp_path, "--csv")[0])))["findings"] == "race"
    assert json.loads(said("results", tmp_path, "--json")[0].splitlines()[0])["outcome"] == outcome
    assert verify(store) == []


def test_a_whole_campaign_has_no_mark(store, slicewise):
    toy(store, 120)
    status, out, err = slicewise("results", store, "--csv")
    assert (status, out.splitlines()[0], err) == (0, "n,x", "")
    assert zarr.open_group(store, mode="r").attrs["outcome"] == read_results(store).outcome == "done"


def test_a_campaign_that_failed_before_its_first_checkpoint_is_exported_as_failed(store, slicewise, tmp_path):
    toy_store.create(store)
    Store(store).update(lambda head: replace(head, **CHANGES["failed"]))
    assert slicewise("export", store, "-o", "t.npz")[0] == 1
    assert exported_attributes(tmp_path / "t.npz")["outcome"] == "failed"


def test_the_steps_of_a_released_store_are_counted_from_its_state(kept, store):
    """Its generator was expected to yield 720 times, and some lanes of its chains finish early."""
    results = read_results(kept / "generator-done.zarr")
    assert results.done == results.total == read_status(kept / "generator-done.zarr").done == 776
    assert results.to_xarray().attrs["done"] == 776 and not results.findings
    for name in ("done", "half", "failed"):
        walks = read_results(kept / f"chains-{name}.zarr")
        assert walks.done == walks.totals["steps"]

    shutil.copytree(kept / "generator-done.zarr", store)
    Store(store).update(lambda head: replace(head, summary={"mean": 1.0}))
    assert "given 720 as `done`, but 776 steps" in read_results(store).findings[0].message
    for file in store.glob("_slicewise/saves/*/_place/c*"):
        file.unlink()
    assert (read_status(store).done, read_status(store).unit) == (12, "lanes")


@pytest.mark.slow
@pytest.mark.parametrize("estimate", [1, 20, 10**6])
def test_done_is_the_steps_taken_whatever_the_estimate(store, tmp_path, estimate):
    (file := tmp_path / "estimated.py").write_text(f"""
from dataclasses import dataclass
from slicewise.kernels import Chains, Sum, add
@dataclass(frozen=True)
class Params:
    enough: int = 150
def count(lane, p, out):
    for _ in range(40 * lane):
        add(out.steps, 1)
        yield
workload = Chains(
    count, params=Params, lanes=4, steps={estimate}, totals={{"steps": Sum(int)}},
    summary=lambda results, p: {{"done": results.done}},
    until=lambda results, p: results.done >= p.enough, until_every=10,
)
""")
    status, results = run(str(file), store), read_results(store)
    assert status.done == results.totals["steps"] == results.summary["done"] == 40 + 60 + 60 < status.total
    fork(store, rest := tmp_path / "rest.zarr", {"enough": 10**9})
    status, results = run(None, rest), read_results(rest)
    assert status.done == status.total == results.summary["done"] == results.totals["steps"] == 20 + 60
    assert zarr.open_group(rest, mode="r").attrs["done"] == 80 and verify(rest) == []


@pytest.mark.slow
def test_lanes_that_finish_early_count_only_their_steps_also_when_the_state_before_is_lost(store, device):
    def lose_the_places(checkpoint):
        results = read_results(store)
        seen.append((results.done, results.totals["residues"].sum()))
        if len(seen) == 2:
            next((store / Store(store).read().carried.saves[0].key).glob("_place/c*")).unlink()

    seen, params = [], {"lanes": 50, "steps": 400, "life": 100, "work": 20_000, "every": 1000}
    with session(WALKS, store, params, on=lose_the_places, device=option(device), slice="10ms") as running:
        status = running.run()
    assert len(seen) > 2 and all(done == tallied for done, tallied in seen)
    assert status.done == status.total == seen[-1][1] < 50 * 400
