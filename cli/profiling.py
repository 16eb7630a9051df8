"""`slicewise profile`: its table and its plot."""

import re
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path

from ..kernels.errors import DeviceError, ItemError, ResultError
from ..storage.exporting.replacing import check_replaceable, replacing
from ..tasks.devices import selection
from ..tasks.errors import BadInput, CampaignFailed
from ..tasks.options import Options, Settings, span_text
from ..tasks.planning.plan import bind_alone
from ..tasks.profiling.profiler import Profile, on_card, take_profile
from .output.formats import print_json, print_rows, rate_text

PLOT_FORMATS = (".png", ".svg", ".pdf")


def profile_workload(
    workload: str,
    params: Mapping[str, str],
    inputs: Mapping[str, str],
    options: Options,
    as_json: bool,
    plot: str | None,
    card: str | None,
    overwrite: bool,
) -> None:
    settings, file = Settings.of(options), Path(plot or "plot.png").expanduser()
    if file.suffix.lower() not in PLOT_FORMATS or not file.parent.is_dir():
        raise BadInput(
            f"--plot {plot}: name a file in a folder that exists, ending in {' or '.join(PLOT_FORMATS)}."
        )
    if plot:
        check_replaceable(file, overwrite)
    other = re.fullmatch(r"([1-9]\d{0,3})[@x](\d+\.?\d*)(ghz|mhz)", "".join((card or "").lower().split()))
    if card is not None and not (other and float(other[2])):
        raise BadInput(f"--card {card}: write its multiprocessors and its clock, like 128@2.5GHz.")
    with redirect_stdout(sys.stderr):
        location, bound = bind_alone(workload, params, inputs)
        if bound.has_kernels and not bound.shape.has_independent_items:
            raise BadInput(
                "`profile` measures no KernelPass and no program. Run it with --for 1m, and see `status`."
            )
        (device, *_), _ = selection.for_run(settings, needs_gpu=bound.needs_gpu)
        if other and not device.is_gpu:
            raise BadInput("--card scales what is measured on a GPU, and this would run on the CPU.")
        try:
            profile = take_profile(location.name, bound, device, settings.limits.get("sms"))
        except ItemError as error:
            raise CampaignFailed(
                f"The workload raised an exception. Run it to learn where. {error.reason}"
            ) from None
        except ResultError as error:
            raise CampaignFailed(str(error)) from None
        except DeviceError as error:
            raise CampaignFailed(f"{device.name} failed: {error}.") from None
    if other:
        profile = on_card(profile, int(other[1]), float(other[2]) * (1e9 if other[3] == "ghz" else 1e6))
    (print_json if as_json else _print_table)(profile)
    if plot:
        _plot(profile, file, overwrite)


def _print_table(profile: Profile) -> None:
    cost, fill, best = profile.cost, profile.fill, max(profile.budgets.values())
    unit = profile.rate_unit
    nanoseconds = float(f"{cost.seconds * 1e9:.4g}")
    cycles = f", {cost.cycles:.4g} cycles" if cost.cycles else ""
    where = f"{profile.processors} of {profile.all_processors} {'multiprocessors' if fill else 'cores'}"
    rows = {
        "workload": profile.workload,
        "device": f"{profile.device}, on {where}",
        f"one {profile.unit}": f"{nanoseconds:,g} ns{cycles}, ± {cost.spread:.1%}, with all of those at work",
        "samples": f"{len(cost.samples)} of {cost.piece:,} {profile.unit}s each, {cost.disturbed:.0%} disturbed",
    }
    if fill:
        rows["kernel"] = (
            f"{fill.registers} registers, {fill.local_bytes:,} bytes of local memory, {fill.occupancy:.0%} occupancy"
        )
    for budget, rate in profile.budgets.items():
        rows[f"launches of {span_text(budget)}"] = f"{rate_text(rate, unit)} ({rate / best:.1%} of the best)"
    first = next(iter(profile.scaling))
    for count, rate in profile.scaling.items():
        rows[f"on {count}"] = (
            f"{rate_text(rate, unit)} ({rate / count / (profile.scaling[first] / first):.0%} of proportional)"
        )
    if profile.processors < profile.all_processors:
        rows["whole device"] = (
            f"about {rate_text(profile.whole_device_rate, unit)}, if it is limited by arithmetic"
        )
    rows["whole campaign"] = (
        f"about {span_text(profile.seconds)}, after {span_text(profile.compile_seconds)} to compile"
        if profile.seconds is not None
        else "unknown: its lanes run until they finish, and some outlasted the sample"
    )
    if profile.card_seconds:
        rows["on that card"] = (
            f"about {span_text(profile.card_seconds)}, ignoring its memory, its design and its speed at float64"
        )
    print_rows(rows)
    for note in profile.advice:
        print(f"- {note}")


def _plot(profile: Profile, file: Path, overwrite: bool) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(15, 3.4), layout="constrained")
    figure.suptitle(f"{profile.workload} on {profile.device}", parse_math=False)
    samples, budgets, scaling, places = figure.subplots(1, 4)
    scaling.plot(list(profile.scaling), list(profile.scaling.values()), "o-")
    scaling.set(title="Rate by processors", ylabel=f"{profile.rate_unit}/s")
    samples.plot([1000 * seconds for seconds in profile.cost.samples], ".", markersize=3)
    samples.set(
        title=f"One piece, repeated: {profile.cost.disturbed:.0%} disturbed", xlabel="sample", ylabel="ms"
    )
    best = max(profile.budgets.values())
    budgets.plot(
        [span_text(budget) for budget in profile.budgets],
        [rate / best for rate in profile.budgets.values()],
        "o-",
    )
    budgets.set(title="Speed by launch budget", ylabel="share of the best")
    places.plot(
        [100 * (n + 0.5) / len(profile.rates) for n in range(len(profile.rates))], profile.rates, "o-"
    )
    places.set(
        title="Rate across the campaign",
        xlabel="% of its range",
        ylabel=f"{profile.rate_unit}/s",
        xlim=(0, 100),
    )
    for axes in (samples, scaling, places):
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    with replacing(file, overwrite) as partial:
        figure.savefig(partial, format=file.suffix[1:].lower())
