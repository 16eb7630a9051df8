"""A benchmark's results: printed as they come, and kept as JSON with the machine that gave them."""

import json
import platform
import subprocess
import time
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

from slicewise.tasks.devices import discovery, selection


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    unit: str = ""
    least: float | None = None
    most: float | None = None
    basis: str = ""  # The measurements that the value comes from.

    @property
    def met(self):
        return (self.least is None or self.value >= self.least) and (
            self.most is None or self.value <= self.most
        )

    def __str__(self):
        bounds = {"at least": self.least, "at most": self.most}
        target = ", ".join(f"{side} {bound:g}" for side, bound in bounds.items() if bound is not None)
        verdict = f"  [{target}: {'met' if self.met else 'MISSED'}]" if target else ""
        value = f"{self.value:,}" if isinstance(self.value, int) else f"{self.value:.4g}"
        return f"{self.what}: {value} {self.unit}".rstrip() + verdict + f"  ({self.basis})" * bool(self.basis)


class Report:
    """The file is written after each figure, so a run that is cut short leaves what it had."""

    def __init__(self, file, device, commit=None):
        self._file = file
        self.failed = False
        self._content = {
            "card": device.model if device.is_gpu else None,
            "cpu": _processor(),
            "cores": discovery.cpu().processors,
            "commit": commit or _commit(),
            "python": platform.python_version(),
            "numba": version("numba"),
            "date": time.strftime("%Y-%m-%d"),
        }
        print(", ".join(f"{name} {value}" for name, value in self._content.items() if value), flush=True)
        self._content |= {"figures": [], "errors": {}}

    def add(self, measure, figure):
        print(f"{measure}: {figure}", flush=True)
        self._content["figures"].append({"measure": measure, **asdict(figure), "met": bool(figure.met)})
        self._save()

    def fail(self, measure, error):
        print(f"{measure}: FAILED\n{error}", flush=True)
        self._content["errors"][measure] = error
        self.failed = True
        self._save()

    def _save(self):
        if self._file:
            Path(self._file).write_text(json.dumps(self._content, indent=1) + "\n")


def add_report_arguments(parser):
    parser.add_argument("--json", metavar="FILE", help="also write the figures here")
    parser.add_argument("--commit", help="the commit to record, where git cannot tell")
    parser.add_argument("--folder", help="where to keep stores meanwhile (default: the temporary folder)")


def find_device(name):
    return discovery.cpu() if name == "cpu" else selection.choose([name], discovery.discover())[0]


def _commit():
    try:
        command = ["git", "describe", "--always", "--dirty"]
        return (
            subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True).stdout.strip()
            or None
        )
    except OSError:
        return None


def _processor():
    described = Path("/proc/cpuinfo")
    lines = described.read_text().splitlines() if described.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
