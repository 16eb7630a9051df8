"""A fault that is found in a workload stops its campaign, unless it is declared or a release began the campaign."""

import textwrap
from dataclasses import replace

import pytest
from campaigns import EXAMPLES, command, option, run
from slicewise.kernels import WorkloadError
from slicewise.kernels.declaration.workload import bind
from slicewise.kernels.loading.finding import Location, load
from slicewise.storage import Finding, read_results, read_status
from slicewise.storage.store import Store
from slicewise.tasks import CampaignFailed, create, fork, policy
from slicewise.tasks.checking import checks
from slicewise.tasks.planning.plan import make_plan
from slicewise.tasks.planning.request import Request

pytestmark = pytest.mark.checked

HEAD = """\
from dataclasses import dataclass
import numba, numpy as np
from numba import cuda
from slicewise.kernels import *
@dataclass(frozen=True)
class Params:
    heat: float = 4.0
    seed: int = 1
    count: int = 100
    steps: int = 10
"""
SIMULATION = """
def tick(i, step, s, p, out):
    s.clock[0] += 1
    add(out.clock, s.clock[0])
def main(i, step, s, p, out):
{body}
workload = Simulation(
    [Pass(tick), Pass(main, over=range(1, 99), every={every})], params=Params, steps={steps}, {more}
    state={{"u": (float, 100), "n": (int, 100), "clock": (int, 1)}}, step_totals={{"clock": Sum(int)}},
)
"""
RACE = "s.u[i] += s.u[i - 1] * 0 + 1"
# Only the state of late steps leads to it, so no sample from the start can.
LATE_RACE = f"if s.clock[0] > 2 * 2500.0:\n    {RACE}"


@pytest.fixture
def write(tmp_path):
    def written(source):
        (file := tmp_path / "mine.py").write_text(HEAD + textwrap.dedent(source))
        return file

    return written


def simulation(body, steps=10, every=1, more=""):
    return SIMULATION.format(body=textwrap.indent(body, "    "), steps=steps, every=every, more=more)


def kinds(store):
    return [finding.kind for finding in read_results(store).findings]


def sampled(workload, store, params=None):
    plan = make_plan(Request(workload, store, params))
    return [*plan.faults, *checks.start_short_check(plan).faults()]


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("race", RACE),
        pytest.param("out of bounds", "s.u[i + 2 * (step > 7)] = 1", marks=pytest.mark.slow),
        pytest.param("same draws", "s.u[i] += normal(random_stream(1, i))", marks=pytest.mark.slow),
        pytest.param("lost fraction", "s.n[i] += 0.5", marks=pytest.mark.slow),
        pytest.param("not deterministic", "cuda.atomic.add(s.u, 0, 0.1)", marks=pytest.mark.slow),
    ],
)
def test_a_fault_is_refused_before_anything_is_written_with_its_line_and_how_to_declare_it(
    write, store, device, kind, body
):
    with pytest.raises(WorkloadError) as raised:
        run(write(simulation(body)), store, device=option(device))
    assert body in str(raised.value) and f'Simulation(..., allow=["{kind}"])' in str(raised.value)
    assert not store.exists()


@pytest.mark.slow
def test_create_and_check_refuse_it_too(write, store):
    file = write(simulation(f"s.n[i] += 0.5\n{RACE}"))
    with pytest.raises(WorkloadError, match=r'allow=\["lost fraction", "race"\]'):
        create(file, store)
    ended = command("check", file)
    assert (ended.returncode, ended.stdout.count("fault:"), store.exists()) == (1, 2, False)


@pytest.mark.slow
def test_a_declared_fault_goes_on_and_hides_no_other(write, store):
    body, more = "s.n[i] += 1.5", 'allow=["lost fraction"],'
    with pytest.raises(WorkloadError, match=r'allow=\["lost fraction", "race"\]'):
        run(write(simulation(f"{body}\n{RACE}", more=more)), store)
    assert run(file := write(simulation(body, more=more)), store).state == "done"
    assert read_results(store).state["n"].tolist() == [0, *[10] * 98, 0] and kinds(store) == ["lost fraction"]
    assert command("check", file).returncode == 0


@pytest.mark.parametrize(("allow", "said"), [('["races"]', "Did you mean race?"), ("True", "lists kinds")])
def test_allow_takes_only_kinds_of_fault(write, allow, said):
    with pytest.raises(WorkloadError, match=said):
        load(Location.of(write(simulation(RACE, more=f"allow={allow},"))))


@pytest.mark.slow
def test_a_campaign_that_a_release_began_goes_on_and_its_results_carry_the_findings(write, store):
    plan = make_plan(Request(file := write(simulation(f"s.n[i] += 1.5\n{RACE}")), store))
    manifest = replace(plan.manifest, first_format=2)
    Store(store).create(replace(plan.first_head(), format=2, stops_at_faults=False, manifest=manifest), {})
    assert run(file, store).state == "done"
    assert set(kinds(store)) == {"lost fraction", "race"}


def test_what_a_release_kept_in_the_history_is_among_the_findings(write, store):
    plan = make_plan(Request(write(simulation(RACE)), store))
    head = replace(plan.first_head(), format=2, stops_at_faults=False)
    Store(store).create(head := head.noting("check", "There is a race.").noting("paused", "By hand."), {})
    assert (
        read_results(store).findings == plan.amended(head).findings == (Finding("check", "There is a race."),)
    )


@pytest.mark.slow
@pytest.mark.main_use
def test_a_race_that_only_the_real_state_shows_stops_the_campaign_before_its_last_step(write, store, device):
    file = write(simulation(LATE_RACE, steps=6000, every=7))
    with pytest.raises(CampaignFailed, match=r"race on s\.u\[1\] in the pass main, at step 5998"):
        run(file, store, device=option(device))
    assert (read_status(store).state, read_status(store).done, kinds(store)) == ("failed", 5998, ["race"])
    with pytest.raises(WorkloadError, match="still there"):
        run(file, store, accept_code=True)
    with pytest.raises(WorkloadError, match="still there"):
        fork(store, store.with_name("fork.zarr"))
    mended = write(simulation("s.u[i] += 1", steps=6000, every=7))
    assert run(mended, store, accept_code=True, device=option(device)).state == "done"
    assert kinds(store) == ["race"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "more"),
    [("if step == 5999:\n    finish(out)", ""), ("pass", "until=lambda r, p: True, until_every=6000,")],
    ids=["finish", "until"],
)
def test_a_campaign_that_ends_early_is_checked_where_it_ends(write, store, ending, more):
    body = f"{ending}\nif total_of(out.clock) > 2 * 2500.0:\n    {RACE}"
    with pytest.raises(CampaignFailed, match="There is a race"):
        run(write(simulation(body, steps=None, more=more)), store)
    assert read_status(store).state == "failed"
    assert run(write(simulation(body, steps=None, more=f'{more} allow="race",')), store).state == "done"


@pytest.mark.slow
def test_a_race_is_found_at_a_checkpoint_long_before_the_end(write, store):
    with pytest.raises(CampaignFailed, match="There is a race"):
        run(write(simulation(LATE_RACE, steps=10**12)), store, slice="0.1s")
    assert policy.is_checked(read_status(store).checkpoints)


def test_checkpoints_are_checked_at_doubling_intervals():
    assert list(filter(policy.is_checked, range(200))) == [8, 16, 32, 64, 128]


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    [
        simulation(
            "s.u[i] = s.n[(i * 0x1234567890ABCDEF >> 58) & 63] + s.n[i * 0x1234567890ABCDEF >> 58]",
            more="unchecked=True,",
        ),
        simulation("if i == 1:\n    s.u[step] = 1\nif s.clock[0] == 100:\n    finish(out)", steps=None),
        simulation("s.u[i] += normal(random_stream(1, (step << 32) + i))\nfinish(out)", steps=None),
    ],
    ids=["a hash that wraps", "a step that is never taken", "a number that wraps long after the end"],
)
def test_what_the_compiled_campaign_never_does_is_no_fault(write, store, source):
    assert sampled(write(source), store) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["cuda_c", "dose", "fifth_powers", "heat", "landau_damping", "lennard_jones", "n_body", "queens"]
)
def test_no_example_raises_a_false_alarm(name, store):
    if name == "cuda_c":
        pytest.importorskip("cupy")
    assert sampled(EXAMPLES / f"{name}.py", store) == []


CHAIN = "def chain(lane, p, out):\n{}\nworkload = Chains(chain, params=Params, lanes=2, totals={{'heat': Max(float)}})"
HELPERS = """
def inverse(p):
    return 1 / p.heat
def some(p, out):
    if p.seed:
        return
    for k in range(3):
        keep_max(out.heat, p.heat)
        yield
"""


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        ("beta = 1 / p.heat\nwhile True:\n    keep_max(out.heat, beta)\n    yield", {"heat"}),
        ("beta = inverse(p)\nwhile True:\n    keep_max(out.heat, beta)\n    yield", {"heat"}),
        ("for _ in range(p.count):\n    keep_max(out.heat, p.heat)\n    yield", {"count"}),
        ("r = random_stream(p.seed, out)\nwhile uniform(r) < p.heat:\n    yield", {"seed"}),
        (
            "while True:\n    b = p.heat\n    for _ in range(9):\n        keep_max(out.heat, b)\n        yield",
            {"heat"},
        ),
        ("keep_max(out.heat, 0.0)\nfor _ in range(9):\n    yield\nkeep_max(out.heat, p.heat)", set()),
        ("yield from some(p, out)", {"seed"}),
    ],
)
def test_a_generator_keeps_the_parameters_that_it_reads_ahead_of_its_loops(write, body, kept):
    bound = bind(load(Location.of(write(HELPERS + CHAIN.format(textwrap.indent(body, "    "))))), {}, {})
    assert bound.read_at_start().keys() & bound.params.keys() == kept


FORKED = """
def draw(out, seed, scale):
    return scale * uniform(random_stream(seed, out))
def start(i, step, s, p, out):
    s.heat[i] = {}
def move(i, step, s, p, out):
    s.x[i] += s.heat[i] + uniform(random_stream(p.seed, out)) * 0
workload = Simulation(
    [Pass(move, over=2)], start=[Pass(start, over=2)], params=Params, steps=lambda p: p.steps, {}
    state={{"heat": (float, 2), "x": (float, 2)}},
)
"""


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        ("p.heat", {"heat"}),
        ("draw(out, p.seed, p.heat)", {"heat"}),
        ("s.heat[i] + uniform(random_stream(p.seed, out))", set()),
        ("uniform(random_stream(p.count, out)) + p.seed", {"count", "seed"}),
    ],
)
def test_a_start_keeps_what_it_reads_but_for_a_seed_that_the_steps_use_too(write, value, kept):
    bound = bind(load(Location.of(write(FORKED.format(value, "")))), {}, {})
    assert bound.read_at_start().keys() & bound.params.keys() == kept


@pytest.mark.slow
def test_a_fork_that_would_keep_an_old_parameter_is_refused_unless_that_is_declared(write, store, tmp_path):
    run(write(FORKED.format("p.heat", "")), old := tmp_path / "old.zarr")
    with pytest.raises(WorkloadError, match=r'(?s)`start` reads p\.heat.*allow=\["old parameter"\]'):
        fork(old, store, {"heat": 1.0, "steps": 20})
    assert not store.exists()
    write(FORKED.format("p.heat", 'allow=["old parameter"],'))
    fork(old, store, {"heat": 1.0, "steps": 20})
    run(None, store)
    assert read_results(store).state["x"].tolist() == [80, 80] and kinds(store) == ["old parameter"]
    fork(store, tmp_path / "next.zarr", {"steps": 30})
    assert kinds(tmp_path / "next.zarr") == ["old parameter"]


def test_a_start_keeps_the_parameters_of_its_range(write):
    source = FORKED.format(0, "").replace("start, over=2", "start, over=lambda p: p.count // 50")
    assert "count" in bind(load(Location.of(write(source))), {}, {}).read_at_start()


FILLED_IN = """
@dataclass
class Params:
    heat: float = 4.0
    beta: float = 0.0
    steps: int = 10
    def __post_init__(self):
        self.beta = self.beta or 1 / self.heat
def move(i, step, s, p, out):
    s.x[0] += p.beta
workload = Simulation([Pass(move)], params=Params, steps=lambda p: p.steps, state={"x": (float, 1)})
"""


@pytest.mark.slow
def test_a_fork_must_be_given_what_was_filled_in_from_an_old_parameter(write, store, tmp_path):
    run(write(FILLED_IN), old := tmp_path / "old.zarr")
    with pytest.raises(WorkloadError, match=r"made beta=0\.25 .* would make it 1\.0"):
        fork(old, store, {"heat": 1.0, "steps": 20})
    fork(old, store, {"heat": 1.0, "beta": 1.0, "steps": 20})
    run(None, store)
    assert read_results(store).state["x"].tolist() == [12.5]
