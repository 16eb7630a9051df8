"""Sweeps whose work is an unmodified kernel."""

import json
import os
import signal
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("cuda.core")

from campaigns import EXAMPLES, WORKLOADS, checkpoints, command, run, session, start, wait_until
from launching import rows_of
from slicewise.kernels import Histogram, Max, SpanKernel, Sum, Sweep, WorkloadError
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.launching.backends.selection import compile_for, open_backend
from slicewise.storage import Best, read_results
from slicewise.storage.files import bundles
from slicewise.storage.store import Store
from slicewise.storage.text.calls import Calls
from slicewise.storage.text.formatting import formatted
from slicewise.tasks import CampaignFailed, verify
from workloads import spans

SPANS = f"{WORKLOADS / 'spans.py'}:workload"
WIEFERICH = EXAMPLES / "wieferich.py"


def assert_as_the_model(store, **params):
    (totals, records, lines), results = spans.model(**params), read_results(store)
    found = {n: (one.value, one.item) if isinstance(one, Best) else one for n, one in results.totals.items()}
    assert found | {"digits": list(found["digits"])} == totals
    assert rows_of(results.records) == records and list(results.text) == lines
    assert verify(store) == []


def test_it_gives_every_kind_of_output_and_is_extended_audited_and_repaired(kernel_device, store, slicewise):
    params = {"count": 96, "turns": 300 if kernel_device == "cpu" else 3_000_000}
    status = run(SPANS, store, params, device=kernel_device, slice=0.05, launch=0.002, audit="50%")
    assert_as_the_model(store, **params)
    assert "audit mismatch" not in status.history_counts
    run(SPANS, store, params | {"count": 125}, device=kernel_device, extend=True)
    (store / "records" / "value" / "c.0").write_bytes(b"damaged")
    status, *said = slicewise("verify", store, "--repair", "--device", kernel_device)
    assert status == 0, said
    assert_as_the_model(store, **params | {"count": 125})


@pytest.mark.slow
def test_a_span_whose_records_overflow_is_repeated_in_pieces(kernel_device, store):
    params = {"count": 64, "span": 32} if kernel_device == "cpu" else {"count": 2**21, "span": 2**20}
    params |= {"modulus": 1, "room": params["span"] // 4 - 1}
    run(SPANS, store, params, device=kernel_device)
    assert_as_the_model(store, **params)


@pytest.mark.slow
def test_so_is_one_whose_counter_is_a_variable(kernel_device, device):
    kernel = SpanKernel(
        "every",
        source="""__device__ unsigned count;
        __global__ void every(long long first, int n, long long *items) {
            if (blockIdx.x < n) items[atomicAdd(&count, 1)] = first + blockIdx.x;
        }""",
        block=1,
        span=8,
        args=lambda span, s, p: (span.start, len(span), s.item),
        from_symbols=lambda s, p: {"count": s.found},
        buffers={"item": (np.int64, 3), "found": (np.uint32, 1)},
        counter="found",
    )
    bound = bind(Sweep(kernel, items=range(1, 9), records={"item": np.int64}), {}, {})
    compiled = compile_for(device, bound)
    with closing(open_backend(device, compiled, {})) as machine:
        launcher, counts = compiled.launcher(machine, lambda: bound), []
        plain = launcher._buffers.records  # A few rows beyond a buffer's end happen to be kept.
        launcher._buffers.records = lambda: counts.append(launcher._buffers.count()) or plain()
        batches = list(launcher.run(range(8), 0.1, lambda: False, range(1), 1))
    (records,) = (block for batch in batches for block in batch.records)
    assert records["item"].tolist() == list(range(1, 9)) and max(counts) <= 3


@pytest.mark.slow
@pytest.mark.main_use
def test_a_long_span_is_stopped_and_goes_on_in_another_process(kernel_device, store, slicewise):
    params = {"count": 2, "span": 1, "modulus": 1, "turns": 40_000 if kernel_device == "cpu" else 3 * 10**8}
    options = {"device": kernel_device, "slice": 0.05, "launch": 0.005}
    with session(SPANS, store, params, on=lambda checkpoint: running.stop(), **options) as running:
        status = running.run()
    assert (status.state, status.done, status.paused_launch.kernel) == ("interrupted", 0, "scan")
    assert "it has finished 0 of 1 blocks" in slicewise("status", store)[1] and verify(store) == []
    assert not {"change", "damage"} & set(run(None, store, **options).history_counts)
    assert_as_the_model(store, **params)
    assert not list(store.glob("_slicewise/saves/*"))


@pytest.mark.slow
@pytest.mark.parametrize("is_long", [True, False], ids=["within its pieces", "between them"])
def test_a_snapshot_has_all_of_a_span_that_is_checked_and_divided(kernel_device, device, is_long):
    long = 20_002 if device == "cpu" else 10**6 + 1
    params, budget = (
        {"count": 8, "modulus": 1, "room": 5, "turns": long if is_long else 6},
        1e-3 if is_long else 1,
    )
    bound = bind(spans.workload, params, {})
    compiled, batches, purposes = compile_for(device, bound), [], set()
    with closing(open_backend(device, compiled, {})) as machine:
        launcher = compiled.launcher(machine, lambda: bound)
        launcher.may_pause = True
        while not batches or batches[-1].paused:
            batches += launcher.run(range(8), budget, lambda: True, range(1), 0)
            if snapshot := launcher.snapshot():
                purposes.add(launcher._work.pieces[0].purpose)
                launcher.restore({})
                launcher._prepare(range(1))
                launcher.restore(bundles.decode(bundles.encode(snapshot)))
    (totals, records, lines), last = spans.model(**params), batches[-1]
    assert purposes == {"sample", "halves", "span"}
    assert rows_of(last.records[0]) == records
    assert (last.totals["sum"], last.totals["calls"]) == ([totals["sum"]], [8])
    assert formatted(Calls.joined([*map(Calls.of, last.text)]).sorted()).decode().splitlines() == lines


@pytest.mark.slow
def test_a_kernel_with_no_bound_needs_its_multiple(kernel_device, store, tmp_path):
    with pytest.raises(CampaignFailed, match=r"other results as one span than as two: sum is .* `multiple`"):
        run(
            SPANS,
            tmp_path / "wrong.zarr",
            {"whole_blocks": True, "modulus": 1, "room": 9},
            device=kernel_device,
        )
    assert read_results(tmp_path / "wrong.zarr").done == 0
    run(SPANS, store, params := {"whole_blocks": True, "multiple": 4}, device=kernel_device)
    assert_as_the_model(store, **params)


@pytest.mark.slow
def test_until_ends_it_and_a_trap_names_its_span(kernel_device, store, tmp_path):
    run(SPANS.replace(":workload", ":until_enough"), store, {"count": 1000}, device=kernel_device)
    count = next(n for n in range(32, 1000, 32) if len(spans.model(count=n)[1]) >= 9)
    assert_as_the_model(store, count=count)
    with pytest.raises(
        CampaignFailed, match=r"Item 103 begins a span that failed .* thread 1 of block 1, at spans.cu"
    ):
        run(SPANS, tmp_path / "trap.zarr", {"failing": 7 + 3 * 37}, device=kernel_device)
    assert_as_the_model(tmp_path / "trap.zarr", count=32)


@pytest.mark.slow
def test_profile_measures_it(kernel_device):
    """In a process of its own, since it keeps the GPU's fixed addresses until that ends."""
    count = 64 if kernel_device == "cpu" else 2**24
    params = "-p", f"count={count}", "-p", f"span={count // 8}", "-p", "modulus=1000000"
    ended = command("profile", SPANS, *params, "--device", kernel_device, "--json")
    assert ended.returncode == 0, ended.stderr
    assert json.loads(ended.stdout)["total"] == count and json.loads(ended.stdout)["seconds"] > 0


@pytest.mark.parametrize(
    ("kernel", "sweep", "message"),
    [
        ({"multiple": 5}, {}, "`span` is 16, which is not a multiple of `multiple`, 5"),
        ({"multiple": 8}, {}, "The number of items is 100, which is not a multiple"),
        (
            {},
            {"until": lambda results, p: True, "until_every": 20},
            "`until_every` is 20, which is not a multiple",
        ),
        ({}, {"items": (range(3), range(4))}, "must give one range"),
        ({}, {"totals": {"summ": Sum(int)}}, "needs a buffer of that name.*sum"),
        ({}, {"totals": {"mass": Sum(int)}}, "does not fit its buffer of 16 float32"),
        ({}, {"totals": {"digits": Histogram(9)}}, "does not fit its buffer"),
        ({}, {"totals": {"least": Max(int, top=3)}}, "no maps or top lists"),
        ({}, {"records": {"item": np.int32}}, "The column item is int32, and its buffer has int64"),
        ({}, {"records": {"other": np.int64}}, "The column other needs one buffer"),
        ({"args": lambda s, p: ()}, {}, "Each span gives the kernel the same arguments"),
        ({"args": lambda span, s, p: (span.start,)}, {}, "not told how long a span is"),
        ({"args": lambda span, s, p: (span.start,), "multiple": 2}, {}, "not told how long a span is"),
        (
            {"args": lambda span, s, p: (np.array([span.start]), len(span))},
            {},
            "other arrays for other spans",
        ),
        ({"counter": None}, {}, "`records` and `counter` go together"),
        ({"counter": "mass"}, {}, "must be one integer"),
    ],
)
def test_bad_declarations_are_refused(kernel, sweep, message):
    with pytest.raises(WorkloadError, match=message):
        bind(Sweep(replace(spans.kernel, **kernel), **spans.declared | sweep), {}, {})


def test_an_offset_that_fits_only_the_first_spans_is_refused():
    kernel = replace(
        spans.kernel, args=lambda span, s, p: (0, len(span), span.start, *spans.kernel.args(span, s, p)[3:])
    )
    bound = bind(Sweep(kernel, **spans.declared), {"count": 2**30}, {})
    with pytest.raises(WorkloadError, match=r"Argument 3 of scan is int32, .* outside its range"):
        bound.shape.compile_kernels(None, bound)


@pytest.mark.slow
def test_a_span_that_an_extension_cut_is_repaired_in_the_same_pieces(kernel_device, store, slicewise):
    by_value = SPANS.replace(":workload", ":by_value")
    run(by_value, store, {"count": 24, "modulus": 1}, device=kernel_device)
    run(None, store, {"count": 48}, extend=True, device=kernel_device)
    (store / "records" / "value" / "c.0").write_bytes(b"damaged")
    status, *said = slicewise("verify", store, "--repair", "--device", kernel_device)
    assert status == 0, said
    pieces = np.split(spans.values_of(spans.Params(count=48))[1], [16, 24, 32])
    assert read_results(store).records["value"].tolist() == [n for piece in pieces for n in sorted(piece)]


def near_miss(p):
    """The A for which 2^((p-1)/2) is 1 + A p or -1 + A p, modulo p^2."""
    a = (pow(2, p // 2, p * p) + 1) // p % p
    return a - p if a > p // 2 else a


def primes_below(stop):
    sieve = np.ones(stop, bool)
    for n in range(2, int(stop**0.5) + 1):
        sieve[n * n :: n] = False
    return np.flatnonzero(sieve)[2:].tolist()


@pytest.mark.slow
def test_the_example_is_shared_by_two_workers_killed_and_extended(kernel_device, store):
    """OEIS A006880 has the counts of primes, and A001220 the Wieferich primes."""
    first, stop, span, primes = (
        (4096, 10**4, 256, 1229) if kernel_device == "cpu" else (2**29, 10**9, 2**22, 50_847_534)
    )
    path = os.pathsep.join(
        filter(None, [os.environ.get("PYTHONPATH"), str(WORKLOADS.parent / "support/machine")])
    )

    def both(stop, *more):
        arguments = (
            "run",
            WIEFERICH,
            store,
            "-p",
            f"stop={stop}",
            "-p",
            f"span={span}",
            "--slice",
            "0.1s",
            *more,
        )
        environments = ({**os.environ, "PYTHONPATH": path, "MACHINE": name} for name in "ab")
        return [start(*arguments, "--device", kernel_device, env=one) for one in environments]

    def hosts():
        return {sample.device.split()[0] for sample in Store(store).read().timeline.samples}

    processes = both(first, "--share", "100%" if kernel_device == "cpu" else "1%")
    wait_until(lambda: checkpoints(store) and len(hosts()) == 2, 240)
    for process in processes:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    assert read_results(store).done < first
    for process in both(first):
        _, errors = process.communicate()
        assert process.returncode == 0, errors
    run(None, store, {"stop": stop}, extend=True, device=kernel_device)

    results, known = read_results(store), min(stop, 3 * 10**6)
    found = rows_of(results.records)
    assert results.totals == {"primes": primes} and verify(store) == []
    assert list(results.text) == ["1093 is a Wieferich prime", "3511 is a Wieferich prime"]
    assert found == sorted(set(found)) and all(a == near_miss(p) for p, a in found)
    assert [p for p, _ in found if p < known] == [
        p for p in primes_below(known)[1:] if abs(near_miss(p)) <= 10
    ]
