"""What else Linux keeps for a process: handlers, timers, pending signals, clocks, limits and its folder."""

import os
import re
import signal
import struct
from pathlib import Path

from ....errors import WorkloadError
from ..loader import Loader
from ..native.layout import CLOCKS
from .image import Json
from .threads import living

_MASK_SIZE = 8
_INTERVAL, _TIME_LEFT = slice(0, 16), slice(16, 32)  # In a `struct itimerval`.
_OPEN_FILES = 7  # RLIMIT_NOFILE
# Those that libc, compilers and libraries choose their code by, and that decide the layout of saved registers.
_INSTRUCTION_SETS = re.compile(
    r"sse.*|ssse3|avx.*|amx.*|fma4?|f16c|bmi\d|adx|aes|vaes|gfni|sha_ni|v?pclmulqdq|xsavec?"
)


def processor() -> list[str]:
    flags = re.search(r"(?m)^flags\s*:(.*)", Path("/proc/cpuinfo").read_text())
    return sorted(filter(_INSTRUCTION_SETS.fullmatch, flags[1].split() if flags else []))


def check_processor(saved: list[str]) -> None:
    """More is refused too: a program's room for saved registers was measured at its start."""
    if differences := sorted(set(saved) ^ set(processor())):
        raise WorkloadError(
            f"The program chose its code for another processor, which differs from this one in {', '.join(differences)}"
            ". Resume it on one of the same kind, or start anew."
        )


def _program_signals() -> list[int]:
    unchangeable = {signal.SIGKILL, signal.SIGSTOP, signal.SIGSYS, signal.SIGSTKFLT}
    return [number for number in range(1, 65) if number not in unchangeable]


def _signals_in(mask: int) -> list[int]:
    return [number for number in _program_signals() if mask >> (number - 1) & 1]


def _real_clocks(loader: Loader) -> list[int]:
    """Each clock in nanoseconds, or 0 if there is no such clock, and then the user's and the system's CPU time."""
    times, usage = [bytearray(16) for _ in range(CLOCKS)], bytearray(144)
    loader.calls(
        [*(("clock_gettime", *one) for one in enumerate(times)), ("getrusage", 0, usage)], may_fail=True
    )
    clocks = [seconds * 10**9 + part for seconds, part in struct.iter_unpack("qq", b"".join(times))]
    return clocks + [seconds * 10**9 + part * 1000 for seconds, part in struct.iter_unpack("qq", usage[:32])]


def save_state(loader: Loader) -> Json:
    actions = {number: bytearray(32) for number in _program_signals()}
    timers, pending, limit = [bytearray(32) for _ in range(3)], bytearray(_MASK_SIZE), bytearray(16)
    umask, *_ = loader.calls(
        [
            ("umask", 0),
            ("getrlimit", _OPEN_FILES, limit),
            *(("rt_sigaction", number, 0, action, _MASK_SIZE) for number, action in actions.items()),
            # Stopped meanwhile, so that none counts both as running and as having fired.
            *(("setitimer", which, bytes(32), timer) for which, timer in enumerate(timers)),
            ("rt_sigpending", pending, _MASK_SIZE),
        ]
    )
    # Linux sets a repeating alarm again only once its signal is taken. Put back with no time left, it would be off.
    alarm = timers[signal.ITIMER_REAL]
    if not any(alarm[_TIME_LEFT]):
        alarm[_TIME_LEFT] = alarm[_INTERVAL]
    loader.calls([("umask", umask), *(("setitimer", which, timer, 0) for which, timer in enumerate(timers))])
    lasting = loader.lasting
    offsets = [*lasting.clock_offsets, lasting.user_offset, lasting.system_offset]
    return {
        "folder": str((loader.proc / "cwd").readlink()),
        "umask": umask,
        "open_files": struct.unpack("QQ", limit)[0],
        "actions": [(number, action.hex()) for number, action in actions.items()],
        "timers": [timer.hex() for timer in timers],
        "pending": int.from_bytes(pending, "little"),
        "clocks": [real + offset for real, offset in zip(_real_clocks(loader), offsets, strict=True)],
    }


def restore_surroundings(loader: Loader, state: Json, name: bytes) -> None:
    """Before files are opened. A start has only a folder, and inherits the rest."""
    if loader.calls([("chdir", os.fsencode(state["folder"]))], may_fail=True)[0] < 0:
        raise WorkloadError(
            f"The program works in {state['folder']}, which is not a folder that can be entered."
        )
    comm = loader.calls([("open", b"/proc/self/comm", os.O_WRONLY)], may_fail=True)[0]
    loader.calls([("write", comm, name[:15], len(name[:15])), ("close", comm)], may_fail=True)  # For `top`.
    if "umask" in state:
        limit = bytearray(16)
        loader.calls([("umask", state["umask"]), ("getrlimit", _OPEN_FILES, limit)])
        soft, hard = struct.unpack("QQ", limit)
        loader.call(
            "setrlimit", _OPEN_FILES, struct.pack("QQ", min(max(soft, state["open_files"]), hard), hard)
        )


def restore_signals_and_clocks(loader: Loader, state: Json) -> None:
    """Last of all, when the threads exist and have not yet gone on."""
    if "clocks" not in state:
        return
    actions = state["actions"]
    loader.calls(
        [("rt_sigaction", number, bytes.fromhex(action), 0, _MASK_SIZE) for number, action in actions]
    )
    for number in _signals_in(state["pending"]):
        os.kill(loader.pid, number)
    for thread in living(loader):
        for number in _signals_in(thread.pending_signals & ~state["pending"]):
            loader.call("tgkill", loader.pid, thread.real_id, number)
    lasting = loader.lasting
    offsets = [saved - real for saved, real in zip(state["clocks"], _real_clocks(loader), strict=True)]
    *lasting.clock_offsets[:], lasting.user_offset, lasting.system_offset = offsets
    loader.calls(
        [("setitimer", which, bytes.fromhex(timer), 0) for which, timer in enumerate(state["timers"])]
    )
