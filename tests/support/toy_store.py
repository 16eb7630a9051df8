"""A writer with no workload and no worker. Item n adds n^7 to a sum, and emits n % 3 records.

In a store with a map, it also adds 1 to cell n % 4.

Run as a script, it commits for ever, and prints the frontier after each checkpoint.
"""

import os
import sys
import time
from dataclasses import replace
from itertools import count

import numpy as np
from slicewise.storage.commit.base import Slice
from slicewise.storage.commit.sweep import SweepWriter
from slicewise.storage.schema import claims
from slicewise.storage.schema.entries import Claim
from slicewise.storage.schema.head import new_head
from slicewise.storage.schema.manifest import MapSpec, SweepManifest
from slicewise.storage.store import Store

TOTAL = 120
CELLS = "totals/cells/c.0"


_writers = count(os.getpid() * 10**6)  # Tokens in rising order keep the names of files in one order.


def records_of(span, wrong=False):
    n = np.array([n for n in range(*span) for _ in range(n % 3)], np.int32)
    return {"n": n, "x": n / 7 + wrong}


def sum_of(span):
    return sum(n**7 for n in range(*span))


def cells_of(span):
    return np.bincount(np.arange(*span) % 4, minlength=4)


def create(path, total=TOTAL, has_map=False):
    columns = {"n": "int32", "x": "float64"}
    manifest = SweepManifest(
        "toy", "", "", {}, {}, None, {}, [(0, 1, total)], total, {"sum": "Sum(int)"}, columns
    )
    manifest = replace(manifest, maps={"cells": MapSpec((4,), None)} if has_map else {})
    head, store = new_head(manifest, "a test", {"sum": [0]}, {"sum": 0}), Store(path)
    store.create(head, {})
    store.make_folders(head)
    store.publish()


class Toy:
    Writer = SweepWriter

    def __init__(self, path, device):
        self.store, self.token = Store(path), f"{next(_writers):016}"
        self.writer = self.Writer(self.store, self)
        self.settle = self.writer.settle
        if device:
            claim = Claim(self.token, claims.this_process(self.store.path), device, time.time() + 3600)
            self.store.update(lambda head: claims.joined(head, claim))

    def reserve(self, size):
        head = self.store.update(
            lambda head: claims.reserved(head, self.token, None, size, 1, time.time() + 3600)
        )
        return next(iter(claims.held(head, self.token).spans), None)

    def commit(self, span, wrong=False):
        additions = {CELLS: cells_of(span)} if self.store.read().manifest.maps else {}
        done = Slice(span, {"sum": [sum_of(span) + wrong]}, [records_of(span, wrong)], "toy", additions)
        return self.store.update(self.writer.stage(self.token, done))

    def vanish(self):
        """As when another writer finds this one dead, or its claim lapsed."""
        self.store.update(lambda head: claims.left(head, self.token))

    def merge(self, a, b):
        return {"sum": [a["sum"][0] + b["sum"][0]]}

    def values(self, parts):
        return {"sum": parts["sum"][0]}

    def add_cells(self, name, a, b):
        return a + b

    def summary(self, results):
        return {}


if __name__ == "__main__":
    if "--no-sync" in sys.argv:
        import tensorstore

        opening = tensorstore.KvStore.open
        tensorstore.KvStore.open = lambda spec: opening({**spec, "file_io_sync": False})
    if not Store(sys.argv[1]).exists():
        create(sys.argv[1], 10**9)
    Store(sys.argv[1]).update(lambda head: replace(head, claims=()))
    toy = Toy(sys.argv[1], "a")
    while True:
        print(toy.commit(toy.reserve(1000)).frontier, flush=True)
        toy.settle()
