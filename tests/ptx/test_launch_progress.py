"""What is shown of a launch that is under way: its share, its time left, its text and its state."""

import json
import logging
import re
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from campaigns import run, session
from slicewise.cli.output.report import render
from slicewise.kernels import KernelPass, Simulation
from slicewise.storage import read_results, read_status
from slicewise.storage.schema.entries import PausedLaunch
from slicewise.storage.store import Store
from slicewise.storage.text.calls import as_call
from slicewise.tasks.loop.progress import bar_share, excerpt, launch_text

SOURCE = r"""
#include <cstdio>
__global__ void count(unsigned* bins, int rounds) {
    unsigned x = blockIdx.x;
    for (int i = 0; i < rounds; i++) x = (x * 7 + 12345) ^ (x >> 3);
    atomicAdd(bins + x % 2, 1);
    if (blockIdx.x % (gridDim.x / 40) == 0) printf("block %d\n", blockIdx.x);
}"""
LAUNCH = PausedLaunch(0, 0, "search", 256, 0, {})


def test_the_time_left_follows_from_how_the_share_of_one_launch_has_grown():
    first = replace(LAUNCH, share=0.1).after(None, 60)
    third = replace(LAUNCH, share=0.4).after(replace(LAUNCH, share=0.2).after(first, 1000), 2600)
    assert launch_text(first) == "search is about 10% done"
    assert third.seconds_left == pytest.approx(7200) and launch_text(third).endswith("40% done, 2 h left")
    assert replace(LAUNCH, share=0.05).after(first, 60).seconds_left is None
    assert replace(LAUNCH, share=0.5, pass_number=1).after(third, 60).seconds_left is None
    assert launch_text(LAUNCH.after(third, 60)) == "search is under way, and how far is not known"
    assert [bar_share(0, total, third) for total in (0, 1, 2)] == [0.4, 0.4, 0]
    assert bar_share(0, 0, LAUNCH) is None


def test_much_text_is_cut_short():
    assert excerpt([as_call(1, b"one\n"), as_call(1, b"two\n")], "s.zarr") == "one\ntwo"
    for blocks in ([as_call(1, b"line\n" * 101)], [as_call(1, b"line\n")] * 101):
        assert excerpt(blocks, "s.zarr") == "line\n" * 100 + "For the rest: slicewise results s.zarr --text"


@pytest.mark.slow
def test_a_launch_shows_how_far_it_is_what_it_printed_and_its_state(kernel_device, store, slicewise, caplog):
    blocks, rounds = (40, 1500) if kernel_device == "cpu" else (400_000, 2_000_000)
    launch = KernelPass("count", source=SOURCE, grid=blocks, block=1, args=lambda s, p: (s.bins, rounds))
    workload = Simulation([launch], state={"bins": (np.uint32, 2)}, steps=1)

    def stop_once_known(checkpoint):
        if (paused := read_status(store).paused_launch) and paused.seconds_left:
            running.stop()

    options = {"device": kernel_device, "slice": 0.05, "launch": 0.005}
    with (
        caplog.at_level(logging.INFO, "slicewise"),
        session(workload, store, on=stop_once_known, **options) as running,
    ):
        paused = running.run().paused_launch
    results = read_results(store)
    assert paused.finished_blocks / blocks <= paused.share < 1
    assert results.unfinished_step.launch == paused and not results.state["bins"].any()
    assert results.unfinished_step.state["bins"].sum() >= paused.finished_blocks > 0
    assert sorted(re.findall(r"block \d+", caplog.text)) == sorted(results.text) != []
    said = rf"count is about {int(100 * paused.share)}% done, .+ left"
    assert re.search(said, slicewise("status", store)[1]) and re.search(said, render(Store(store)))
    assert json.loads(slicewise("status", store, "--json")[1])["paused_launch"]["share"] == paused.share

    run(workload, store, **options)
    assert read_results(store).unfinished_step is None and read_results(store).state["bins"].sum() == blocks
