"""The examples of particles reach their known answers, and end with the same bits after kills."""

from types import SimpleNamespace

import numpy as np
import pytest
from campaigns import EXAMPLES, option, run, session, workers
from launching import Stepping
from slicewise.storage import read_results
from slicewise.tasks import CampaignFailed, policy

LANDAU, LENNARD_JONES = (str(EXAMPLES / f"{name}.py") for name in ("landau_damping", "lennard_jones"))

# NIST, Lennard-Jones Fluid Properties: NVT Monte Carlo at a temperature of 0.85 and a density of 0.776.
ENERGY, PRESSURE = -5.5121, 0.0068


def summary_of(compiled, found):
    records = type("Records", (dict,), {"rows": len(next(iter(found.records.values())))})(found.records)
    return compiled.bound.workload.summary(SimpleNamespace(records=records), compiled.bound.p)


def landaus_root(wavenumber):
    """Newton's method on the dielectric function, in its form as an integral over time."""
    t, omega = np.linspace(0, 12 / wavenumber, 20_001), 1.5 + 0j
    for _ in range(30):
        response = t * np.exp(1j * omega * t - (wavenumber * t) ** 2 / 2)
        omega -= (1 + np.trapezoid(response, t)) / np.trapezoid(1j * t * response, t)
    return omega


@pytest.mark.slow
def test_a_plasma_wave_is_damped_at_landaus_rate(device):
    compiled, omega = Stepping(LANDAU, device), landaus_root(0.5)
    assert omega == pytest.approx(1.4157 - 0.1534j, abs=1e-4)
    figures = summary_of(compiled, compiled.run())
    assert figures["damping_rate"] == pytest.approx(-omega.imag, rel=0.01)
    assert figures["frequency"] == pytest.approx(omega.real, rel=0.003)


def pair_forces(x, box):
    """Of every pair of atoms, with no cells."""
    apart = x[:, :, None] - x[:, None]
    apart -= box * np.rint(apart / box)
    squared = (apart**2).sum(axis=0) + np.diag(np.full(x.shape[1], np.inf))
    return (apart * np.where(squared < 9, 48 / squared**7 - 24 / squared**4, 0)).sum(axis=2)


@pytest.mark.slow
def test_a_liquid_has_the_published_energy_and_pressure(device):
    """The tolerances are four or five standard errors of a run this long."""
    compiled = Stepping(LENNARD_JONES, device, side=8, steps=12_000)
    found = compiled.run()
    assert np.allclose(found.state["force"], pair_forces(found.state["x"], 8 / 0.776 ** (1 / 3)), atol=1e-9)
    figures = summary_of(compiled, found)
    assert figures["energy"] == pytest.approx(ENERGY, abs=0.012)
    assert figures["pressure"] == pytest.approx(PRESSURE, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "params"),
    [(LANDAU, {"speeds": 64, "steps": 200}), (LENNARD_JONES, {"side": 9, "steps": 200})],
    ids=["plasma", "liquid"],
)
def test_kills_and_short_launches_give_the_bits_of_one_run(store, device, file, params, monkeypatch):
    seen = []
    monkeypatch.setattr(policy, "next_slice", lambda *given: 1e-5 if len(seen) < 8 else 1.0)
    monkeypatch.setattr(policy, "slice_after_fault", lambda last: last)

    def kill_twice(checkpoint):
        seen.append(checkpoint)
        if len(seen) in (1, 4):
            workers()[0].kill()

    with session(file, store, params, device=option(device), launch="100us", on=kill_twice) as running:
        status = running.run()
    assert status.state == "done" and status.history_counts["worker died"] == 2
    results, whole = read_results(store), Stepping(file, device, **params).run(budget=1.0)
    for stored, expected in ((results.state, whole.state), (results.records, whole.records)):
        assert all(stored[name][:].tobytes() == values.tobytes() for name, values in expected.items())


@pytest.mark.slow
def test_a_map_that_overflows_fails_the_campaign(store, device):
    with pytest.raises(CampaignFailed, match=r"step total density overflowed.*coarser `resolution`"):
        run(LANDAU, store, {"speeds": 8, "amplitude": 1e4}, device=option(device))
    assert read_results(store).done == 0
