"""Commands that are given several stores, or a folder of them."""

import csv
import io
import json
import shutil
from dataclasses import replace

import pytest
import toy_store
from campaigns import STEADY, WORKLOADS, assert_steady, run, snapshot
from slicewise.storage import find_stores, read_results, read_status, read_table
from slicewise.storage.schema.timeline import Sample
from slicewise.tasks import BadInput, create, verify

NAMES = ["runs/T1.25.zarr", "runs/T1.5.zarr", "runs/deep/run2", "runs/deep/run10"]


@pytest.fixture
def study(tmp_path):
    """The first is done, and the second has done a quarter in 30 s."""
    for number, name in enumerate(NAMES):
        toy_store.create(tmp_path / name)
        toy = toy_store.Toy(tmp_path / name, "a")
        if number < 2:
            toy.commit(toy.reserve(30 if number else 120))
        toy.vanish()
        params = {"size": 8, "t": number / 2, "state": "=1+1"}

        def change(head, params=params):
            timeline = (
                head.timeline.adding(Sample(0, "a", head.done, head.done), []) if head.done else head.timeline
            )
            return replace(head, manifest=replace(head.manifest, params=params), timeline=timeline)

        toy.store.update(change)
        toy.store.publish()
    (tmp_path / "runs/notes.txt").touch()
    (tmp_path / "runs/deep/again").symlink_to(tmp_path / "runs")
    return tmp_path / "runs"


def test_stores_are_found_once_each_and_in_the_order_of_their_numbers(study):
    assert find_stores([study, study / "T1.5.zarr"]) == [str(study.parent / name) for name in NAMES]


def test_status_shows_the_parameters_that_differ_and_the_time_left(study, slicewise):
    assert slicewise("status", "runs")[1].splitlines() == [
        "runs/T1.25.zarr  done         100.0%  toy  t=0.0",
        "runs/T1.5.zarr   interrupted   25.0%  toy  t=0.5",
        "runs/deep/run2   interrupted    0.0%  toy  t=1.0",
        "runs/deep/run10  interrupted    0.0%  toy  t=1.5",
    ]


def test_results_make_one_table_in_which_text_stays_text(study, slicewise):
    sums = [toy_store.sum_of((0, 120)), toy_store.sum_of((0, 30)), None, None]
    table = read_table(study)
    assert (table["sum"], table["done"], table["state_params"]) == (sums, [120, 30, 0, 0], ["=1+1"] * 4)
    assert table["unit"] == ["items"] * 4
    assert slicewise("results", "runs", "--text")[0] == 2
    rows = list(csv.DictReader(io.StringIO(slicewise("results", "runs", "--csv")[1])))
    assert [(row["store"], row["sum"]) for row in rows] == [
        (n, str(s or "")) for n, s in zip(NAMES, sums, strict=True)
    ]
    assert rows[0]["state_params"] == "'=1+1"
    header, first, *_ = map(str.split, slicewise("results", "runs")[1].splitlines())
    assert (header, first) == (
        ["store", "state", "done", "total", "unit", "t", "sum"],
        [NAMES[0], "done", "120", "120", "items", "0", str(sums[0])],
    )
    assert [
        json.loads(line)["store"] for line in slicewise("results", "runs", "--json")[1].splitlines()
    ] == NAMES


def test_a_table_of_unlike_campaigns_agrees_with_each(kept):
    table = read_table(kept)
    for at, store in enumerate(table["store"]):
        results = read_results(store)
        for name, value in results.summary.items():
            assert table.get(f"{name}_summary", table[name])[at] == value
    assert table["furthest_item"][table["store"].index(str(kept / "scan-half.zarr"))] == (1.0, 24, 7)


def test_one_bad_store_stops_none_of_the_rest(study, slicewise):
    for name in ("head", "head.copy"):
        (study / "T1.5.zarr/_slicewise" / name).write_bytes(b"broken")

    def states_after(*arguments):
        status, _, err = slicewise(arguments[0], "none", "runs", *arguments[1:])
        assert status == 2 and err.count("T1.5.zarr is damaged") == err.count("no campaign at") == 1
        return [read_status(name).state for name in NAMES[2:]]

    assert states_after("pause") == ["paused"] * 2
    assert states_after("resume", "--later") == states_after("set", "--share=50%") == ["interrupted"] * 2
    assert [read_status(name).settings for name in NAMES[2:]] == [{"share": 0.5}] * 2
    assert states_after("status") == states_after("results")
    (study / "T1.25.zarr/records/n/c.0").unlink()
    status, out, _ = slicewise("verify", "runs")
    assert status == 1 and out.count("is sound") == 2 and "runs/T1.25.zarr:\ndamaged: records/n/c.0" in out
    assert [damage.key for damage in verify(NAMES[0])] == ["records/n/c.0"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("status runs/deep/run2/totals", "has none in it"),
        ("resume runs/T1.5.zarr runs/deep/run2", "use `slicewise queue`"),
        ("set runs", "Give something to set"),
        ("queue", "Name the campaigns' stores"),
        ("queue none", "There is no campaign"),
        ("queue runs --list", "--list goes alone"),
        ("queue runs --priority high", "high"),
        ("queue runs --share 5", "with its percent sign"),
        ("create collatz s --params none.toml", "No such file"),
        ("create collatz runs/T1.5.zarr -p stop=9", "holds toy"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(study, slicewise, arguments, message):
    before = snapshot(study.parent)
    status, out, err = slicewise(*arguments.split())
    assert (status, out, err.count("slicewise: ")) == (2, "", 1) and message in err
    assert snapshot(study.parent) == before


@pytest.mark.slow
def test_create_computes_nothing_and_a_waiting_campaign_takes_no_edit(store, tmp_path):
    file = shutil.copy(STEADY, tmp_path)
    status = create(file, store, {"stop": 1000})
    assert (status.state, status.done, status.total) == ("created", 0, 1000) and not verify(store)
    before = snapshot(store)
    assert create(file, store, {"stop": "1e3"}) == status and snapshot(store) == before
    (tmp_path / "steady.py").write_text((WORKLOADS / "steady.py").read_text().replace("n % 5", "n % 4"))
    with pytest.raises(BadInput, match="whose code has changed"):
        create(file, store, {"stop": 1000})
    run(STEADY, store)
    assert_steady(store, 1000)


@pytest.mark.slow
def test_create_extends_and_leaves_no_store_for_what_does_not_compile(store, tmp_path, slicewise):
    (tmp_path / "typo.py").write_text((WORKLOADS / "steady.py").read_text().replace("out.count", "out.cuont"))
    status, _, err = slicewise("create", "typo.py", store, "-p", "stop=9")
    assert status == 2 and "Did you mean count?" in err and not store.exists()
    run(STEADY, store, {"stop": 100})
    assert create(STEADY, store, {"stop": 200}, extend=True).state == "interrupted"
    run(None, store)
    assert_steady(store, 200)
