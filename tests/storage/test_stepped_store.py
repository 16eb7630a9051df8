"""The commit of chains and simulations, against a model, through crashes at every write, damage and stale writers."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
import zarr
from faults import Crash, before_write, crash, spoil
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from interleaving import Inline
from slicewise.storage import Damaged, read_results, verify
from slicewise.storage.errors import Fenced
from slicewise.storage.store import Store
from toy_lanes import STEPS, ToyLanes, check_lanes, create, rows_of, state_of

WHICH, COUNT = st.integers(0, 5), st.integers(1, 5)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    for module in ("arrays.table", "arrays.zarr_metadata", "verify"):
        monkeypatch.setattr(f"slicewise.storage.{module}.CHUNK_ROWS", 8)
    monkeypatch.setattr("slicewise.storage.arrays.maps.WritingThreads", Inline)


class SteppedMachine(RuleBasedStateMachine):
    """The model is the step of each lane. All else that a store holds follows from those, as `check_lanes` says."""

    @initialize(shape=st.sampled_from(["chains", "chains", "simulation"]))
    def begin(self, shape):
        self.path = Path(tempfile.mkdtemp()) / "s"
        create(self.path, shape)
        self.store, self.working, self.stale = Store(self.path), {}, []
        self.steps = [0] * self.store.read().manifest.extent.lanes

    def teardown(self):
        if not hasattr(self, "store"):
            return
        self.store.update(lambda head: replace(head, claims=()))
        toy, lanes = ToyLanes(self.path, "last"), range(len(self.steps))
        while not toy.settle().finished:
            toy.commit(toy.reserve(len(lanes)), STEPS)
        toy.vanish()
        root = zarr.open_group(self.path, mode="r")
        assert root["state/x"][:].tolist() == [state_of(lane, STEPS) for lane in lanes]
        assert list(zip(root["records/lane"][:], root["records/n"][:], strict=True)) == rows_of(
            lanes, range(STEPS)
        )
        assert not verify.find_damage(self.store)
        shutil.rmtree(self.path.parent)

    def pick(self, number):
        return self.working.pop(sorted(self.working)[number % len(self.working)])

    def stored_steps(self):
        return [group.step for group in self.store.read().carried.groups for _ in range(*group.lanes)]

    def advance(self, group, count):
        self.steps[slice(*group.lanes)] = [min(STEPS, group.step + count)] * group.lanes.size

    @rule(device=st.sampled_from("abc"), size=st.integers(1, 6), which=WHICH)
    def claim(self, device, size, which):
        """Part of a group, which splits it."""
        if device in self.working:
            return
        toy = ToyLanes(self.path, device)
        if group := toy.reserve(size, which):
            assert set(self.steps[slice(*group.lanes)]) == {group.step}
            self.working[device] = toy, group
        else:
            toy.vanish()

    @precondition(lambda self: self.working)
    @rule(which=WHICH, count=COUNT, crash_at=st.none() | st.integers(0, 24))
    def commit(self, which, count, crash_at):
        (toy, group), before = self.pick(which), self.store.read().checkpoints
        with suppress(Crash), before_write(10**6 if crash_at is None else crash_at, crash):
            toy.commit(group, count)
            before = None
            toy.settle()
        if self.store.read().checkpoints != before:
            self.advance(group, count)
        toy.vanish()

    @precondition(lambda self: self.working)
    @rule(which=WHICH, count=COUNT, freeze_at=st.integers(0, 14), size=st.integers(1, 6))
    def freeze_in_a_commit_while_a_successor_works(self, which, count, freeze_at, size):
        """Frozen early, its records are wrong, so that any write that gets through shows."""
        toy, group = self.pick(which)

        def succeed():
            if self.stored_steps() != self.steps:
                self.advance(group, count)
            toy.vanish()
            successor, taken_over[0] = ToyLanes(self.path, "successor"), True
            if taken := successor.reserve(size):
                successor.commit(taken, 3)
                self.advance(taken, 3)
            successor.settle()
            successor.vanish()

        taken_over = [False]
        with suppress(Fenced), before_write(freeze_at, succeed):
            toy.commit(group, count, wrong=int(freeze_at < 2))
            if not taken_over[0]:
                self.advance(group, count)
            toy.settle()
        toy.vanish()

    @precondition(lambda self: self.working)
    @rule(which=WHICH)
    def lose_a_claim(self, which):
        self.stale.append(self.pick(which))
        self.stale[-1][0].vanish()

    @precondition(lambda self: self.stale)
    @rule(count=COUNT)
    def wake_stale(self, count):
        toy, group = self.stale.pop()
        with pytest.raises(Fenced):
            toy.commit(group, count, wrong=1)

    @rule(
        which=st.integers(0, 999),
        how=st.sampled_from(["flip", "empty", "delete"]),
        position=st.integers(0, 99),
    )
    def damage_and_repair(self, which, how, position):
        """Frames are left out, since only a workload can compute them again."""
        self.store.update(lambda head: replace(head, claims=()))
        self.stale, self.working = [*self.stale, *self.working.values()], {}
        ToyLanes(self.path, None).settle()
        table = dict(read_results(self.path).records)
        files = sorted(file for file in self.path.glob("[!f]*/**/*") if file.is_file())
        file = files[which % len(files)]
        spoil(file, how, position)
        try:
            check_lanes(self.store, self.store.read())
        except Damaged as damage:
            assert self.path / damage.key == file
        verify.mend(
            self.store, {damage.key for damage in verify.find_damage(self.store)}, lambda span: iter([table])
        )
        ToyLanes(self.path, None).settle()
        assert not verify.find_damage(self.store)

    @rule()
    def resume(self):
        head = ToyLanes(self.path, None).settle()
        assert not head.carried.queue

    @invariant()
    def the_store_is_what_the_model_says(self):
        head = self.store.read()
        assert self.stored_steps() == self.steps and head.covers_work_once()
        steps = [group.step for group in head.carried.groups]
        assert all(a != b for a, b in pairwise(steps)), "neighbours at one step are joined"
        check_lanes(self.store, head)


TestStepped = pytest.mark.slow(SteppedMachine.TestCase)
TestStepped.settings = settings(max_examples=80, stateful_step_count=25)
