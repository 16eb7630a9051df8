"""Calls of printf: their order however they were cut into slices, and their text against the C library's."""

import ctypes
import ctypes.util
import math
import struct
import sys
from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest
import toy_store
from faults import spoil
from hypothesis import given, settings
from hypothesis import strategies as st
from slicewise.storage import read_results, verify
from slicewise.storage.files.disk import Disk
from slicewise.storage.schema.entries import Printed
from slicewise.storage.store import Store
from slicewise.storage.text import runs
from slicewise.storage.text.calls import ORDER, Calls
from slicewise.storage.text.formatting import formatted

INTEGERS = st.sampled_from([0, 1, -1, 255, 2**31, -(2**63)]) | st.integers(-(2**63), 2**63 - 1)
FLOATS = st.sampled_from([math.inf, -math.inf, math.nan, -math.nan, -0.0, 1e300]) | st.floats()


def block(form, keys, words):
    """As a worker gives them."""
    columns = dict(zip(ORDER, np.array(keys).T, strict=True))
    columns |= {"site": np.zeros(len(keys), int), "size": np.full(len(keys), len(words) // len(keys))}
    return columns | {
        "words": np.array(words, np.uint64),
        "sources": np.array(["a.cu"]),
        "formats": np.array([form]),
    }


@st.composite
def calls(draw):
    """A specification, its words as the device writes them, and its arguments for C."""
    conversion = draw(st.sampled_from("diouxXcsfFeEgGap"))
    flags = "".join(draw(st.lists(st.sampled_from("-" if conversion in "csp" else "-+ #0"), max_size=2)))
    width, precision = (
        draw(st.sampled_from(["", "", "9", "*"])),
        draw(st.sampled_from(["", "", ".", ".0", ".3", ".*"])),
    )
    precision, size = "" if conversion in "cp" else precision, ""
    stars = [draw(st.integers(-12, 12)) for _ in range((width + precision).count("*"))]
    if conversion in "diouxX":
        size, value = draw(st.sampled_from(["", "h", "hh", "ll", "z"])), draw(INTEGERS)
        words, argument = [value], (ctypes.c_int64 if size in ("ll", "z") else ctypes.c_int32)(value)
    elif conversion == "s":
        words, argument = [5, int.from_bytes(b"a%s\xe9b", "little")], b"a%s\xe9b"
    elif conversion in "cp":
        words = [value := draw(st.integers(0, 255))]
        argument = ctypes.c_void_p(value) if conversion == "p" else value
    else:
        argument = ctypes.c_double(value := draw(FLOATS))
        words = list(struct.unpack("<Q", struct.pack("<d", value)))
    return (
        f"%{flags}{width}{precision}{size}{conversion}",
        [one % 2**64 for one in (*stars, *words)],
        [*stars, argument],
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the model is the GNU C library")
@settings(max_examples=400)
@given(st.lists(calls(), max_size=2))
def test_the_text_is_what_c_prints(parts):
    form = ("100%% " + "|".join(part[0] for part in parts) + "\n").encode()
    library, buffer = ctypes.CDLL(ctypes.util.find_library("c")), ctypes.create_string_buffer(2000)
    size = library.snprintf(buffer, ctypes.c_size_t(2000), form, *(one for part in parts for one in part[2]))
    words = [word for part in parts for word in part[1]]
    assert formatted(Calls.of(block(form, [(0,) * 5], words))) == buffer.raw[:size]


@pytest.mark.parametrize("seed", range(6))
def test_the_order_does_not_depend_on_the_slices(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(runs, "CHUNK_ROWS", 16)
    monkeypatch.setattr(runs, "MERGE_ROWS", 20)
    random, files, printed = np.random.default_rng(seed), Disk(str(tmp_path)), Printed()
    keys = [
        (n // 70 - 1, 0, int(random.choice([0, 1, 2**40])), 0, int(random.integers(1 + seed)))
        for n in range(210)
    ]
    cuts = [0, *sorted(set(random.integers(1, 210, 2 * seed).tolist())), 210]
    for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        printed = runs.append(
            files, printed, f"run{start}", [block(b"%d ", keys[start:stop], range(start, stop))]
        )

    def read(running):
        found = runs.in_order(files, runs.runs_of(files, printed), running)
        return [int(word) for part in found for word in formatted(part).split()]

    assert printed.calls == 210 and read(None) == sorted(range(210), key=keys.__getitem__)
    assert read((1, 0)) == [*sorted(range(140), key=keys.__getitem__), *range(140, 210)]


@pytest.mark.parametrize("began_without_twins", [False, True])
def test_damage_to_any_one_file_loses_no_text(store, monkeypatch, began_without_twins):
    monkeypatch.setattr(runs, "CHUNK_ROWS", 2)
    toy_store.create(store)
    opened, printed = Store(store), Printed()
    for n in range(2):
        if n and began_without_twins:
            printed = replace(printed, has_twins=False)
            opened.files.delete(key for key in opened.files.list(runs.TEXT) if key.endswith("-twin"))
        printed = runs.append(
            opened.files, printed, f"run{n}", [block(b"%d\n", [(n, 0, 0, 0, 0)] * 3, [n] * 3)]
        )
    opened.update(lambda head: replace(head, text=printed))
    keys = opened.files.list(runs.TEXT)
    assert len(keys) == 12
    for key, how in zip(keys, cycle(["flip", "empty", "delete"])):
        spoil(store / key, how)
        assert list(read_results(store).text) == list("000111")
        assert [damage.key for damage in verify.find_damage(opened)] == [key]
        verify.mend(opened, {key}, None)
    assert not verify.find_damage(opened)
