"""Checksums that are combined, against those of the whole bytes."""

import google_crc32c
import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from slicewise.storage.arrays.checksums import combine, combine_all, without_padding


@given(st.binary(), st.binary())
@example(b"1234", bytes(range(256)) * 2**13)
def test_two_checksums_combine_into_that_of_both_runs(first, second):
    both = combine(google_crc32c.value(first), google_crc32c.value(second), len(second))
    assert both == google_crc32c.value(first + second)


@given(st.integers(1, 9), st.integers(0, 40))
def test_many_checksums_combine(size, count):
    runs = [np.random.default_rng(n).bytes(size) for n in range(count)]
    sums = np.array([google_crc32c.value(run) for run in runs], np.uint32)
    assert combine_all(sums, size) == google_crc32c.value(b"".join(runs))


@given(st.binary(), st.integers(0, 2**22))
def test_padding_is_taken_out_of_a_checksum(content, padding):
    padded = google_crc32c.value(content + bytes(padding))
    assert without_padding(padded, padding) == google_crc32c.value(content)
