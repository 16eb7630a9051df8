"""What `verify` and `devices` have found."""

from ...storage import Damaged
from ...tasks import policy
from ...tasks.devices import discovery
from ...tasks.options import span_text
from .formats import print_json


def print_damage(found: list[Damaged], left: list[Damaged], tried: bool) -> None:
    remaining = {damage.key for damage in left}
    for damage in found:
        if damage.key not in remaining:
            print(f"repaired: {damage.key}")
    for damage in left:
        print(
            f"{'not repaired' if tried else 'damaged'}: {damage.key} {damage.problem}. {damage.remedy}".rstrip()
        )
    if not left:
        print("The store is sound: every checksum holds, and all finished work is covered once.")
    elif not tried:
        print("Add --repair to mend what can be mended.")
    elif any(damage.key.startswith("records/") for damage in left):
        print(
            "Records are repaired only from sound inputs, by a kind of device that gives the original bits."
        )


def print_devices(survey: discovery.Survey, as_json: bool) -> None:
    chosen, listed = discovery.automatic(survey), [*survey.gpus, discovery.cpu()]
    budgets = {device: policy.launch_budget(None, device.interactive, None) for device in listed}
    if as_json:
        described = [
            {**vars(d), "auto": d in chosen, "why": discovery.why_automatic(survey, d), "launch": budgets[d]}
            for d in listed
        ]
        return print_json(
            {"devices": described, "why_no_gpu": survey.why_none or None, "remedy": survey.remedy or None}
        )
    for device in listed:
        free = "" if device.free_memory is None else f" ({device.free_memory / 2**30:.1f} free)"
        facts = [device.model, f"{device.processors} {'multiprocessors' if device.is_gpu else 'cores'}"]
        facts += [
            f"{device.memory / 2**30:.0f} GiB{free}",
            *[f"{device.temperature} °C"] * bool(device.temperature),
        ]
        lines = [", ".join(facts)]
        if device.is_gpu:
            features = {
                "display": device.display,
                "watchdog": device.watchdog,
                "preemption": device.preemption,
            }
            facts = [name if present else f"no {name}" for name, present in features.items()]
            lines.append(
                ", ".join(
                    [
                        *facts,
                        f"{device.driver_mode} driver",
                        f"compute capability {device.capability}",
                        device.id,
                    ]
                )
            )
        why = ", for its display or watchdog" if device.interactive else ""
        lines.append(
            f"{discovery.why_automatic(survey, device)}. Launches take {span_text(budgets[device])}{why}."
        )
        print(f"{device.name:8}" + f"\n{'':8}".join(lines))
    if not survey.gpus:
        print(f"There is no GPU, since {survey.why_none}. {survey.remedy}")
    return None
