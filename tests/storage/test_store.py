"""The store alone, against a model, through crashes at every write, damage and stale writers."""

import json
import math
import shutil
import tempfile
import time
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
import zarr
from faults import Crash, before_write, crash, spoil
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from slicewise.storage import Damaged, StoreError, read_results, read_status, verify
from slicewise.storage.arrays import state, table
from slicewise.storage.arrays.chunks import ChunkGrid, array_node
from slicewise.storage.errors import Busy, Fenced
from slicewise.storage.files.base import seal
from slicewise.storage.schema import claims
from slicewise.storage.schema.head import MOST_EVENTS
from slicewise.storage.schema.spans import Span
from slicewise.storage.store import HEAD, Store
from toy_store import TOTAL, Toy, create, records_of, sum_of


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    for module in ("arrays.table", "arrays.zarr_metadata", "verify"):
        monkeypatch.setattr(f"slicewise.storage.{module}.CHUNK_ROWS", 8)
    monkeypatch.setattr("slicewise.storage.arrays.table.CHUNKS_AT_ONCE", 3)


def repair(path):
    store = Store(path)
    store.update(lambda head: replace(head, claims=()))
    damaged = {damage.key for damage in verify.find_damage(store)}
    verify.mend(store, damaged, lambda span: iter([records_of(span)]))
    assert verify.find_damage(store) == []


def check_reader(path):
    results = read_results(path)
    assert results.totals["sum"] == sum_of(Span(0, results.done))
    for name, expected in records_of(Span(0, results.done)).items():
        assert np.array_equal(results.records[name], expected)
    return results.done


def check_public_face(path):
    root = zarr.open_group(path, mode="r")
    for name, expected in records_of(Span(0, root.attrs["done"])).items():
        assert np.array_equal(root["records"][name][:], expected)
    return root.attrs["done"]


def finish(path):
    Store(path).update(lambda head: replace(head, claims=()))
    toy = Toy(path, "last")
    while not toy.settle().finished:
        toy.commit(toy.reserve(TOTAL))
    assert check_reader(path) == check_public_face(path) == TOTAL
    assert verify.find_damage(Store(path)) == []


DEVICES = st.sampled_from("abc")


class StoreMachine(RuleBasedStateMachine):
    """The model is two sets of items: those acknowledged, and those that a crash may or may not have kept."""

    def __init__(self):
        super().__init__()
        self.path = Path(tempfile.mkdtemp()) / "s"
        create(self.path)
        self.working, self.stale = {}, []
        self.acknowledged, self.unsure = set(), set()
        self.published = 0

    def teardown(self):
        finish(self.path)
        shutil.rmtree(self.path.parent)

    def pick(self, number):
        return self.working.pop(sorted(self.working)[number % len(self.working)])

    @rule(device=DEVICES, size=st.integers(1, 12))
    def claim(self, device, size):
        if device in self.working:
            with pytest.raises(Busy):
                Toy(self.path, device)
            return None
        toy = Toy(self.path, device)
        if not (span := toy.reserve(size)):
            return toy.vanish()
        taken = self.acknowledged.union(*(range(*other) for _, other in self.working.values()))
        assert taken.isdisjoint(range(*span))
        self.working[device] = toy, span
        return None

    @precondition(lambda self: self.working)
    @rule(which=st.integers(0, 2), short=st.integers(0, 3), crash_at=st.none() | st.integers(0, 14))
    def commit(self, which, short, crash_at):
        toy, span = self.pick(which)
        span = Span(span.start, max(span.start + 1, span.stop - short))
        try:
            with before_write(10**6 if crash_at is None else crash_at, crash):
                toy.commit(span)
                self.acknowledged |= set(range(*span))
                toy.settle()
        except Crash:
            self.unsure |= set(range(*span))
        toy.vanish()

    @precondition(lambda self: self.working)
    @rule(which=st.integers(0, 2), freeze_at=st.integers(0, 14), size=st.integers(1, 20))
    def freeze_in_a_commit_while_a_successor_works(self, which, freeze_at, size):
        """Until its swap, the frozen writer's records are wrong, so that any write that gets through shows."""
        toy, span = self.pick(which)

        def succeed():
            toy.vanish()
            successor = Toy(self.path, "successor")
            if taken := successor.reserve(size):
                successor.commit(taken)
                self.acknowledged |= set(range(*taken))
            successor.settle()
            successor.vanish()

        poisoned = freeze_at == 0
        try:
            with before_write(freeze_at, succeed):
                toy.commit(span, wrong=poisoned)
                assert not poisoned
                self.acknowledged |= set(range(*span))
                toy.settle()
        except Fenced:
            pass
        toy.vanish()

    @precondition(lambda self: self.working)
    @rule(which=st.integers(0, 2))
    def lose_a_claim(self, which):
        self.stale.append(self.pick(which))
        self.stale[-1][0].vanish()

    @precondition(lambda self: self.stale)
    @rule()
    def wake_stale(self):
        toy, span = self.stale.pop()
        with pytest.raises(Fenced):
            toy.commit(span, wrong=True)

    @rule(
        which=st.integers(0, 999),
        how=st.sampled_from(["flip", "empty", "delete"]),
        position=st.integers(0, 999),
    )
    def damage_and_repair(self, which, how, position):
        Toy(self.path, None).settle()
        head, files = Store(self.path).read(), sorted(f for f in self.path.rglob("*") if f.is_file())
        file = files[which % len(files)]
        spoil(file, how, position)
        for parked in head.parked:
            if file == self.path / parked.key:
                self.acknowledged -= set(range(*parked.span))
        try:
            check_reader(self.path)
        except Damaged as damage:
            assert self.path / damage.key == file
        repair(self.path)
        self.stale += self.working.values()
        self.working = {}

    @rule()
    def resume(self):
        head = Toy(self.path, None).settle()
        assert head.frontier >= min(set(range(TOTAL + 1)) - self.acknowledged)
        assert check_public_face(self.path) == head.frontier

    @invariant()
    def nothing_is_lost_or_invented(self):
        head = Store(self.path).read()
        held = set(range(head.frontier)).union(*(range(*parked.span) for parked in head.parked))
        assert self.acknowledged <= held <= self.acknowledged | self.unsure
        assert len(held) == head.done == sum(head.kinds.values())
        before, self.published = self.published, check_public_face(self.path)
        assert before <= self.published <= check_reader(self.path)


TestStore = StoreMachine.TestCase
TestStore.settings = settings(max_examples=40, stateful_step_count=25)


@pytest.fixture
def half_done(store):
    create(store)
    first, second = Toy(store, "a"), Toy(store, "b")
    first.commit(first.reserve(21))
    first.reserve(5)
    second.commit(second.reserve(9))
    first.vanish()
    second.vanish()
    first.settle()
    return store


@pytest.mark.parametrize("how", ["flip", "empty", "delete"])
def test_damage_to_any_one_file_is_named_never_read_and_repaired(half_done, tmp_path, how):
    keys = [file.relative_to(half_done).as_posix() for file in half_done.rglob("*") if file.is_file()]
    assert len(keys) > 15
    for key in keys:
        copy = Path(shutil.copytree(half_done, tmp_path / "copies" / key.replace("/", "-")))
        spoil(copy / key, how, position=1)
        assert [damage.key for damage in verify.find_damage(Store(copy))] == [key]
        if key.startswith("records/") and "/c." in key:
            with pytest.raises(Damaged, match=key):
                check_reader(copy)
        else:
            assert check_reader(copy) == 21
        repair(copy)
        finish(copy)


@pytest.mark.parametrize("step", range(16))
def test_a_writer_frozen_at_any_write_cannot_undo_its_successors_work(half_done, step):
    frozen = Toy(half_done, "frozen")
    span, woke = frozen.reserve(5), []
    with before_write(step, lambda: woke.append(finish(half_done))), pytest.raises((Fenced, Crash)):
        frozen.commit(span)
        frozen.settle()
        crash()
    assert woke
    assert check_reader(half_done) == check_public_face(half_done) == TOTAL
    assert verify.find_damage(Store(half_done)) == []


def test_chunks_with_sound_checksums_in_the_wrong_place_are_noticed(half_done):
    column = half_done / "records" / "n"
    shutil.copy(column / "c.0", column / "c.1")
    with pytest.raises(Damaged, match="belongs elsewhere"):
        check_reader(half_done)
    repair(half_done)
    shutil.copy(column / "c.0", column / "c.2")
    with pytest.raises(Damaged, match=r"c\.2 is not the version"):
        table.check_tail(Store(half_done).files, Store(half_done).read())


def test_records_that_come_out_differently_are_not_passed_off_as_the_originals(half_done):
    key = "records/x/c.0"
    (half_done / key).unlink()
    verify.mend(Store(half_done), {key}, lambda span: iter([records_of(span, wrong=True)]))
    assert [damage.key for damage in verify.find_damage(Store(half_done))] == [key]


def test_recovering_the_head_voids_all_claims(half_done):
    toy = Toy(half_done, "a")
    span = toy.reserve(3)
    toy.settle()
    spoil(half_done / HEAD, "flip")
    with pytest.raises(Fenced):
        toy.commit(span)
    assert read_status(half_done).history[-1].kind == "damage"
    finish(half_done)


def test_verify_notices_work_that_is_covered_twice(half_done):
    Store(half_done).update(lambda head: replace(head, parked=(replace(head.parked[0], span=Span(20, 29)),)))
    assert "exactly once" in str(verify.find_damage(Store(half_done))[0])


def test_a_dead_owner_blocks_nobody_even_if_its_process_id_is_in_use_again(half_done):
    Toy(half_done, "a")
    assert read_status(half_done).state == "running"

    def before_the_reboot(head):
        (claim,) = head.claims
        owner = replace(claim.owner, started=claim.owner.started - 60, birth=claim.owner.birth[::-1])
        return replace(head, claims=(replace(claim, owner=owner),))

    head = Store(half_done).update(before_the_reboot)
    assert read_status(half_done).state == "interrupted"
    assert claims.without_void(head, half_done, time.time()).claims == ()


def test_a_live_owner_loses_its_claim_when_it_lapses(half_done):
    Toy(half_done, "a")
    head = Store(half_done).read()
    assert claims.without_void(head, half_done, time.time()).claims == head.claims
    assert claims.without_void(head, half_done, head.claims[0].expires).claims == ()


def test_the_history_is_bounded_and_still_counts_everything(half_done):
    head = Store(half_done).read()
    for n in range(3 * MOST_EVENTS):
        head = head.noting("hang", str(n))
    assert len(head.events) == MOST_EVENTS and head.event_counts == {"hang": 3 * MOST_EVENTS}


def test_a_newer_format_is_refused_by_name(half_done):
    fields = json.loads((half_done / HEAD).read_bytes()[:-4])
    (half_done / HEAD).write_bytes(seal(json.dumps({**fields, "format": 7, "claims": "otherwise"}).encode()))
    with pytest.raises(StoreError, match=r"in format 7.*reads up to format 3"):
        read_status(half_done)


@pytest.mark.parametrize("path", [(), ("manifest",), ("table",), ("parked", 0), ("timeline",)])
def test_an_unknown_key_in_a_head_is_refused_by_name(half_done, path):
    fields = json.loads((half_done / HEAD).read_bytes()[:-4])
    reduce(getitem, path, fields)["renamed"] = 1
    (half_done / HEAD).write_bytes(seal(json.dumps(fields).encode()))
    with pytest.raises(StoreError, match=".".join(map(str, [*path, "renamed"]))):
        read_status(half_done)


def test_a_creation_that_was_cut_short_is_no_campaign(store):
    with before_write(0, crash), pytest.raises(Crash):
        create(store)
    assert not Store(store).exists()
    create(store)
    finish(store)


def test_somebody_elses_zarr_is_not_a_store(tmp_path):
    zarr.save_array(tmp_path, np.arange(3))
    with pytest.raises(StoreError, match="not a Slicewise store"):
        Store(tmp_path).exists()


@pytest.mark.parametrize(
    ("dtype", "shape"), [("bool", ()), ("complex64", (3, 2)), ("float64", (2, 700, 1000)), ("int8", (5,))]
)
@pytest.mark.parametrize("scale", [0, 1])
def test_tensorstore_writes_a_chunk_just_as_we_encode_it(store, dtype, shape, scale):
    files, grid = Store(store).files, ChunkGrid(np.dtype(dtype), shape)
    values = np.asarray((scale * (1 + np.arange(math.prod(shape)))).astype(dtype).reshape(shape))
    node = array_node(grid.dtype, shape, grid.chunk_shape, tuple("abc"[: len(shape)]))
    files.make_root()
    for chunk in grid.chunks():
        files.array_writer("a", node)(chunk.part, values[chunk.part])
        data = values.reshape(-1).view(np.uint8)[chunk.offset :][: chunk.size]
        assert files.read(f"a/c{chunk.name}").content == state.encode(grid, data)
