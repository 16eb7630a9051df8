"""Child processes that cannot outlive their parent.

Parent and child exchange pickles over the child's standard input and output. The child ends the moment
that its input closes, which the system does for the parent however that dies.
"""

import importlib
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import closing, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import IO, Any, NoReturn

from ...kernels.scratch import remove_scratch
from .signals import stop_signals

PIPE_BYTES = 2**20


class Child:
    """Runs `main(link)` of `module`. What it sends arrives in `inbox`, followed by None when it has gone."""

    def __init__(self, module: str, scratch: str = "", **popen: Any) -> None:
        """The child removes `scratch`, from `scratch_folder`, when it ends."""
        command = [sys.executable, "-P", "-c", f"import {__name__} as child; child.main()", module, scratch]
        if sys.platform == "win32":
            # Closing a console ends its newest process first, so a child gets a hidden one of its own.
            popen = {"creationflags": subprocess.CREATE_NO_WINDOW, "stderr": subprocess.PIPE} | popen
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **popen)
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        assert self.process.stdin and self.process.stdout
        self._pipe = self.process.stdin
        _enlarge(self._pipe, self.process.stdout)
        if self.process.stderr:
            threading.Thread(target=_relay, args=(self.process.stderr,), daemon=True).start()
        threading.Thread(target=_receive, args=(self.process.stdout, self.inbox), daemon=True).start()

    @classmethod
    def ask(cls, module: str, question: object, seconds: float) -> Any:
        """The one answer of a new child, or None if it died. Raises `queue.Empty` if it takes longer."""
        with closing(cls(module)) as child:
            child.send(question)
            return child.inbox.get(timeout=seconds)

    def send(self, message: object) -> None:
        with suppress(OSError, ValueError):  # Its death is reported through the inbox.
            _send(self._pipe, pickle.dumps(message, protocol=5))

    def close(self, grace: float = 0) -> None:
        if not grace:
            self.process.kill()
        with suppress(OSError):
            self._pipe.close()
        try:
            self.process.wait(grace or 10)  # A process inside a stuck driver can outlast even a kill.
        except subprocess.TimeoutExpired:
            self.process.kill()


class Link:
    """The child's end."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        incoming, self._outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # What a workload prints goes with the logs.
        # On Windows, a library that looks at standard input as it loads, as OpenBLAS does, would wait for our read.
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        self._inbox: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=self._listen, args=(incoming,), daemon=True).start()

    def send(self, message: object) -> None:
        try:
            _send(self._outgoing, message)
        except OSError:
            self.exit()

    def receive(self) -> Any:
        """Messages are unpickled here, since in the listener their imports would race with the child's own."""
        return pickle.loads(self._inbox.get() or self.exit())

    def exit(self, status: int = 0) -> NoReturn:
        """At once, even with a kernel running."""
        if self._scratch:
            remove_scratch(Path(self._scratch))
        os._exit(status)

    def _listen(self, incoming: IO[bytes]) -> None:
        _receive(incoming, self._inbox)
        self.exit()


def _enlarge(*pipes: IO[bytes]) -> None:
    """Only for speed. Linux refuses once a user has some dozens of large pipes."""
    if sys.platform == "linux":
        import fcntl

        for pipe in pipes:
            with suppress(PermissionError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)


def _relay(errors: IO[bytes]) -> None:
    with io.TextIOWrapper(errors, "utf-8", "backslashreplace") as lines:
        for line in lines:
            # Whatever became of our own stream, the child must not block.
            with suppress(OSError, ValueError):
                print(line, end="", file=sys.stderr, flush=True)


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, protocol=5)  # This protocol writes arrays without copying them.
    pipe.flush()


def _receive(pipe: IO[bytes], inbox: SimpleQueue[Any]) -> None:
    try:
        with pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                inbox.put(pickle.load(pipe))
    finally:
        inbox.put(None)


def main() -> None:
    # A terminal and a service manager signal the whole group, and the parent decides what happens then.
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "win32":
        import msvcrt

        msvcrt.SetErrorMode(msvcrt.SEM_NOGPFAULTERRORBOX)  # A crash must not wait for a click.
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    link = Link(sys.argv[2])
    try:
        importlib.import_module(sys.argv[1]).main(link)
        while True:
            link.receive()
    except SystemExit:
        raise  # For a child whose exit handlers must run.
    except BaseException:
        traceback.print_exc()
    link.exit(1)
