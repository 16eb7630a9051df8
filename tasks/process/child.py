"""Child processes that cannot outlive their parent.

Parent and child exchange pickles over the child's standard input and output. The child ends the moment
that its input closes, which the system does for the parent however that dies.
"""

import importlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, NoReturn


class Child:
    """Runs `main(link)` of `module`. What it sends arrives in `inbox`, followed by None when it has gone."""

    def __init__(self, module: str, scratch: str = "", **popen: Any) -> None:
        """The child removes the folder `scratch` when it ends."""
        command = [sys.executable, "-P", "-c", f"import {__name__} as child; child.main()", module, scratch]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, pipesize=2**20, **popen
        )
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        assert self.process.stdin and self.process.stdout
        self._pipe = self.process.stdin
        threading.Thread(target=_receive, args=(self.process.stdout, self.inbox), daemon=True).start()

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
            shutil.rmtree(self._scratch, ignore_errors=True)
        os._exit(status)

    def _listen(self, incoming: IO[bytes]) -> None:
        _receive(incoming, self._inbox)
        self.exit()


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
    # Ctrl-C and a service manager signal the whole group, and the parent decides what happens then.
    for number in (signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGBREAK", signal.SIGINT)):
        signal.signal(number, signal.SIG_IGN)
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
