"""What `devices` has found."""

from ...tasks import policy
from ...tasks.devices.discovery import Discovery, cpu
from ...tasks.devices.selection import automatic, why_automatic
from ...tasks.options import span_text
from .formats import print_json


def print_devices(discovery: Discovery, as_json: bool) -> None:
    chosen, listed = automatic(discovery), [*discovery.gpus, cpu()]
    budgets = {device: policy.launch_budget(None, device.interactive, None) for device in listed}
    notices = list(filter(None, (discovery.remedy, *discovery.misfits.values(), discovery.doubt)))
    if as_json:
        described = [
            {**vars(d), "auto": d in chosen, "why": why_automatic(discovery, d), "launch": budgets[d]}
            for d in listed
        ]
        return print_json(
            {
                "devices": described,
                "why_no_gpu": discovery.why_none or None,
                "remedy": "\n".join(notices) or None,
            }
        )
    for device in listed:
        free = "" if device.free_memory is None else f" ({device.free_memory / 2**30:.1f} free)"
        facts = [device.model, f"{device.processors} {'multiprocessors' if device.is_gpu else 'cores'}"]
        facts += [
            f"{device.memory / 2**30:.0f} GiB{free}",
            *([f"{device.temperature} °C"] if device.temperature else []),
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
        lines.append(f"{why_automatic(discovery, device)}. Launches take {span_text(budgets[device])}{why}.")
        print(f"{device.name:8}" + f"\n{'':8}".join(lines))
    if not discovery.gpus:
        print(f"There is no GPU, since {discovery.why_none}.")
    for notice in notices:
        print(notice)
    return None
