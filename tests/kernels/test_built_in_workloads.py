import math
from collections import Counter
from types import SimpleNamespace

import numpy as np
import published
import pytest
from launching import Compiled, compute
from slicewise.kernels.workloads import photon_slab


def is_prime(n):
    """Miller-Rabin with the first twelve primes, which is exact below 2^64 (Sorenson and Webster)."""
    twos = ((n - 1) & (1 - n)).bit_length() - 1
    chains = (
        [pow(a, (n - 1) >> k, n) for k in range(twos, 0, -1)]
        for a in (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
    )
    return all(chain[0] == 1 or n - 1 in chain for chain in chains)


def trajectory(n):
    delay, peak = 0, n
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        delay, peak = delay + 1, max(peak, n)
    return delay, peak


@pytest.fixture(scope="module")
def pseudoprimes(device):
    return Compiled("pseudoprimes", device, stop="2**63")


@pytest.fixture(scope="module")
def collatz(device):
    return Compiled("collatz", device, stop="2**63")


def test_pseudoprimes_are_the_published_ones(pseudoprimes, device):
    stop = 10**7 if device == "cpu" else 10**10
    found = pseudoprimes.run(range(stop // 2))
    n = found.records["n"]
    assert n[:15].tolist() == published.FIRST_PSEUDOPRIMES
    assert np.all(n[1:] > n[:-1])
    assert found.totals["count"] == len(n)
    for bound, count in published.PSEUDOPRIMES_BELOW.items():
        assert bound > stop or np.sum(n < bound) == count


@pytest.mark.parametrize(
    "centre",
    [
        2**32 + 1,
        1093**2,  # A square, for which the Lucas test has no parameter.
        3511**2,
        2**53 - 1,  # Composite Mersenne numbers pass the strong test.
        2**59 - 1,
        3825123056546413051,  # Passes the strong test to every base up to 23.
        2**63 - 10_001,
    ],
)
def test_pseudoprimes_are_right_up_to_2_to_the_63(pseudoprimes, centre):
    odd = range(centre - 10_000, centre + 10_001, 2)
    expected = [n for n in odd if pow(2, n - 1, n) == 1 and not is_prime(n)]
    assert centre in expected or centre > 2**62
    assert pseudoprimes.run(range(odd[0] // 2, odd[-1] // 2 + 1)).records["n"].tolist() == expected


def test_collatz_finds_the_published_records(collatz, device):
    stop = 10**7 if device == "cpu" else 10**10
    totals = collatz.run(range(stop - 1)).totals
    assert totals["longest"][::-1] == published.COLLATZ_BELOW[stop]["longest"]
    assert totals["highest"][::-1] == published.COLLATZ_BELOW[stop]["peak"]
    assert sum(totals["delays"]) == stop - 1


@pytest.mark.parametrize("centre", [500, *published.COLLATZ_WIDE_PEAKS, 2**63 - 500])
def test_collatz_equals_python_where_trajectories_pass_2_to_the_64(collatz, centre):
    starts = range(centre - 499, centre + 500)
    totals = collatz.run(range(starts[0] - 1, starts[-1])).totals
    delays, peaks = zip(*map(trajectory, starts), strict=True)
    assert {delay: n for delay, n in enumerate(totals["delays"]) if n} == Counter(delays)
    assert totals["longest"] == (max(delays), starts[delays.index(max(delays))])
    assert totals["highest"] == (max(peaks), starts[peaks.index(max(peaks))])
    assert totals["highest"][0] == published.COLLATZ_WIDE_PEAKS.get(centre, max(peaks))


def test_npb_ep_verifies(device):
    size = "W" if device == "cpu" else "C"
    compiled = Compiled("npb-ep", device, size=size)
    for name, work in (("S", range(2**24 // 128)), (size, None)):
        totals, (sx, sy, annuli) = compiled.run(work).totals, published.NPB_EP[name]
        assert (totals["sx"], totals["sy"]) == pytest.approx((sx, sy), rel=1e-8)
        assert totals["annuli"] == [*annuli, 0, 0, 0]


def figures(device, photons, **optics):
    totals = compute("photon-slab", device, photons=photons, **optics).totals
    return photon_slab.summary(SimpleNamespace(totals=totals, done=photons), None)


def test_photon_slab_agrees_with_van_de_hulst(device):
    photons = 4_000_000 if device == "cpu" else 400_000_000
    found = figures(device, photons)
    for name, value in (
        ("reflectance", published.SLAB_REFLECTANCE),
        ("transmittance", published.SLAB_TRANSMITTANCE),
    ):
        error = found[f"{name}_error"]
        assert 0.2 < error * math.sqrt(photons) < 0.5
        assert abs(found[name] - value) < 4 * error + 1e-5


@pytest.mark.slow
def test_photon_slab_agrees_with_giovanelli_on_a_half_space_of_glass(device):
    found = figures(device, 400_000, g=0, thickness="inf", refractive_index=1.5)
    assert (
        abs(found["reflectance"] - published.HALF_SPACE_REFLECTANCE) < 4 * found["reflectance_error"] + 1e-4
    )
    assert found["transmittance"] == 0
