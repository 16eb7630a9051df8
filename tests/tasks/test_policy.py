from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from slicewise.storage.schema.spans import Span
from slicewise.tasks import policy
from slicewise.tasks.devices import discovery, selection
from slicewise.tasks.devices.discovery import Device, Discovery
from slicewise.tasks.replay.isolate import narrow


def test_slices_start_short_and_double():
    lengths = [None]
    for _ in range(7):
        lengths.append(policy.next_slice(lengths[-1], 60))
    assert lengths[1:] == [2, 4, 8, 16, 32, 60, 60]
    assert policy.next_slice(2, 60, others=63) > 64 * policy.COMMIT_SPACING


def test_the_launch_budget():
    assert policy.launch_budget(None, interactive=True, limit=None) == 0.005
    assert policy.launch_budget(None, interactive=False, limit=None) == 0.1
    assert policy.launch_budget(0.02, interactive=True, limit=0.01) == 0.01


@given(gpus=st.integers(1, 4), lives=st.lists(st.floats(0, 30), min_size=10, max_size=60))
def test_there_are_never_six_resets_in_a_minute(gpus, lives):
    """Each GPU is reset some time after it is given work, and asks for more at once."""
    resets, events = [], [(0.0, False)] * gpus
    for life in lives:
        events.sort()
        now, is_reset = events.pop(0)
        resets += [now] * is_reset
        delay = policy.reset_delay(resets, now, gpus)
        events.append((now + delay + 1e-6, False) if delay else (now + life, True))
    assert all(later - earlier > 60 for earlier, later in zip(resets, resets[5:], strict=False))


def test_the_first_retry_does_not_wait():
    assert policy.reset_delay([100.0], 100.0, devices=1) == 0


@given(rates=st.lists(st.floats(1e3, 1e5), min_size=2, max_size=12), minutes=st.floats(10, 30))
def test_unequal_devices_finish_together(rates, minutes):
    """Each holds the slice under way and the next, and claims another whenever it commits one."""
    total = int(sum(rates) * minutes * 60)
    claims = [SimpleNamespace(token=str(n), rate=rate, spans=[], ends=0.0) for n, rate in enumerate(rates)]
    head, taken = SimpleNamespace(manifest=SimpleNamespace(total=total), done=0, claims=claims), 0
    while taken < total or any(claim.spans for claim in claims):
        claim = min((claim for claim in claims if claim.spans or taken < total), key=lambda claim: claim.ends)
        head.done += claim.spans.pop(0).size if claim.spans else 0
        while len(claim.spans) < 2 and taken < total:
            size = min(total - taken, policy.claim_size(head, claim.token, claim.rate, 60))
            assert size <= 60 * claim.rate
            claim.spans.append(Span(taken, taken := taken + size))
        claim.ends += claim.spans[0].size / claim.rate if claim.spans else 0
    assert max(claim.ends for claim in claims) < 1.02 * minutes * 60


@pytest.mark.parametrize("share", [0, 0.01, 0.3, 1])
def test_audits_cover_their_share(share):
    audited = computed = 0
    for _ in range(1000):
        size = policy.audit_size(share, audited, computed, 10_000)
        audited, computed = audited + size, computed + (size or 10_000)
    assert audited / computed == pytest.approx(share, rel=0.01)


@given(bad=st.integers(0, 2**36))
def test_a_bad_item_is_found_with_few_faults(bad):
    faults = []

    def fails(work):
        faults.extend([work] * (bad in work))
        return bad in work

    assert narrow(range(2**63), fails) == range(bad, bad + 1)
    assert len(faults) <= 8


def test_a_fault_that_needs_many_items_gives_a_range_and_chance_gives_nothing():
    found = narrow(range(10**6), lambda work: 500_000 in work and len(work) > 100)
    assert 500_000 in found and len(found) < 5000
    chance = iter([False, True, True])
    assert narrow(range(10**6), lambda work: next(chance, False)) is None


def test_auto_spares_the_display():
    screen, plain = Device("cuda:0", "GPU-a", "", 1, 1, display=True), Device("cuda:1", "GPU-b", "", 1, 1)
    assert selection.choose(["auto"], Discovery((screen, plain))) == [plain]
    assert selection.choose(["auto", "cuda:0"], Discovery((screen,))) == [screen]
    assert selection.choose(["auto"], Discovery(())) == [discovery.cpu()]
