"""Checksums that are combined, against those of the whole bytes."""

import google_crc32c
from hypothesis import example, given
from hypothesis import strategies as st
from slicewise.storage.arrays.checksums import combine


@given(st.binary(), st.binary())
@example(b"1234", bytes(range(256)) * 2**13)
def test_two_checksums_combine_into_that_of_both_runs(first, second):
    both = combine(google_crc32c.value(first), google_crc32c.value(second), len(second))
    assert both == google_crc32c.value(first + second)
