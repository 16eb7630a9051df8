"""Several writers of one store, switched at every read, write and swap. Each head must be whole at every moment."""

import random
import uuid
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import toy_lanes
import toy_store
from interleaving import Inline, Interrupted, Memory, Scheduler
from object_store import BUCKET, seaweedfs
from slicewise.storage import Damaged, read_results, verify
from slicewise.storage import store as stores
from slicewise.storage.arrays import maps, pending_records, state, table
from slicewise.storage.errors import Fenced
from slicewise.storage.reader import results_of
from slicewise.storage.schema.spans import Span
from slicewise.storage.store import PARKED, Store
from toy_lanes import ToyLanes, check_lanes
from toy_store import Toy, cells_of, records_of, sum_of

ITEMS, WRITERS = 24, 4
FILES_AT = stores._files_at


@pytest.fixture(autouse=True)
def small_and_in_one_thread(monkeypatch):
    for module in ("arrays.table", "arrays.zarr_metadata", "verify"):
        monkeypatch.setattr(f"slicewise.storage.{module}.CHUNK_ROWS", 8)
    monkeypatch.setattr("slicewise.storage.arrays.table.CHUNKS_AT_ONCE", 3)
    monkeypatch.setattr(maps, "WritingThreads", Inline)
    monkeypatch.setattr(table, "_threads", Inline())
    monkeypatch.setattr(toy_lanes, "ThreadPoolExecutor", Inline)
    monkeypatch.setattr(stores, "LONGEST_BACKOFF", 0)


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as environment:
        yield environment


@pytest.fixture(params=["disk model", "s3 model", "disk", pytest.param("s3", marks=pytest.mark.slow)])
def places(request, tmp_path, monkeypatch):
    """Seeds, each with new files: many for the models, and a few for the real things."""
    if request.param.endswith("model"):
        count = 200 if request.config.getoption("slow") else 20
        return ((seed, Memory(request.param == "s3 model")) for seed in range(count))
    root = tmp_path
    if request.param == "s3":
        root = f"s3://{BUCKET}/{uuid.uuid4().hex}"
        for name, value in request.getfixturevalue("bucket").items():
            monkeypatch.setenv(name, value)
    return ((seed, FILES_AT(f"{root}/{seed}")) for seed in range(2))


def interleave(seed, files, create, work, check, writers=WRITERS):
    """Returns the finished store."""
    with pytest.MonkeyPatch.context() as patch:
        scheduler = Scheduler(seed, lambda: check(store, store.read()))
        patch.setattr(stores, "_files_at", lambda place: Interrupted(files, scheduler.before))
        create("any")
        store = Store("any")
        try:
            scheduler.run(
                *(lambda n=n: work(f"device {n}", random.Random(f"{seed} {n}")) for n in range(writers))
            )
        except BaseException as error:
            error.add_note(f"with the seed {seed}")
            raise
    head = store.read()
    assert head.finished and not head.claims and not head.event_counts and not verify.find_damage(store), seed
    return store


def check_sweep(store, head):
    results, done = results_of(store, head), Span(0, head.frontier)
    np.testing.assert_equal(dict(results.records), records_of(done))
    np.testing.assert_equal(results.totals, {"sum": sum_of(done), "cells": cells_of(done)})
    for chunk in range(table.chunk_count(head.table.rows)):
        item, row = table.read_mark(store.files, chunk)
        assert len(records_of((0, item))["n"]) == row <= chunk * table.CHUNK_ROWS
    for parked in head.parked:
        store.files.unseal(parked.key)


def sweep(device, chance):
    toy = Toy("any", device)
    while span := toy.reserve(chance.randint(1, 4)):
        toy.commit(span)
        toy.settle()
    toy.vanish()
    toy.settle()


def create_sweep(path):
    toy_store.create(path, ITEMS, has_map=True)


def test_writers_of_a_sweep_keep_each_others_records_marks_and_maps(places):
    for seed, files in places:
        interleave(seed, files, create_sweep, sweep, check_sweep)
        assert not files.list(PARKED) and len(files.list(maps.MAPS)) == 2, seed


def test_a_writer_that_takes_in_fewer_parked_slices_leaves_the_rows_of_one_that_took_more(store):
    toy_store.create(store)
    slow, other, quick = (Toy(store, name) for name in "abc")
    first, second, third = (toy.reserve(2) for toy in (slow, other, quick))
    other.commit(second), slow.commit(first)
    head = slow.store.read()
    quick.commit(third)

    def let_the_slow_one_write(operation, key):
        if (operation, key) == ("swap", stores.HEAD) and not written:
            written.append(table.append(slow.store.files, head, [records_of(second)], lambda: None))

    written, quick.store.files = [], Interrupted(quick.store.files, let_the_slow_one_write)
    assert quick.settle().table.rows > written[0].rows
    np.testing.assert_equal(dict(read_results(store).records), records_of((0, third.stop)))


@pytest.mark.parametrize("generations_repeat", [False, True])
def test_the_scheduler_finds_a_writer_that_pads_its_last_chunk_with_zeros(generations_repeat, monkeypatch):
    monkeypatch.setattr(table, "_sound_content", lambda *_: b"")
    with pytest.raises(Damaged, match="records/"):
        for seed in range(1000):
            interleave(seed, Memory(generations_repeat), create_sweep, sweep, check_sweep)


def step_lanes(device, chance):
    toy = ToyLanes("any", device)
    for _ in range(3):  # One that finds no work may still merge, publish and clear up.
        while group := toy.reserve(chance.randint(2, 6), chance.randrange(6)):
            toy.commit(group, chance.randint(2, 7))
            toy.settle()
        toy.settle()
    toy.vanish()
    toy.settle()


@pytest.mark.parametrize("shape", ["chains", "simulation"])
def test_writers_with_state_keep_each_others_saves_records_maps_and_frames(places, shape):
    for seed, files in places:
        store = interleave(seed, files, lambda path: toy_lanes.create(path, shape), step_lanes, check_lanes)
        assert set(files.list(state.SAVES)) == {saved.key for saved in store.read().carried.saves}, seed
        assert not files.list(pending_records.PENDING), seed


def check_checksums(store, head):
    assert np.array_equal(dict(results_of(store, head).records)["n"], records_of((0, head.frontier))["n"])


def usurp(device, chance):
    """Takes the others for dead now and then. Odd and even devices round their floats differently."""
    for _ in range(1000):
        with suppress(Fenced):
            Store("any").update(lambda head: replace(head, claims=()) if chance.random() < 0.7 else head)
            toy = Toy("any", f"{device} {chance.random()}")
            while span := toy.reserve(10):
                toy.commit(span, wrong=int(device[-1]) % 2)
                toy.settle()
            toy.vanish()
            if toy.settle().finished:
                return


def test_a_late_write_of_an_evicted_writer_changes_no_row_that_counts(places):
    for seed, files in places:
        interleave(seed, files, create_sweep, usurp, check_checksums)


def test_the_scheduler_finds_uncommitted_rows_written_where_generations_repeat(monkeypatch):
    monkeypatch.setattr(table, "may_append_uncommitted", lambda *_: True)
    with pytest.raises(Damaged, match="records/"):
        for seed in range(1000):
            interleave(seed, Memory(True), create_sweep, usurp, check_checksums)
