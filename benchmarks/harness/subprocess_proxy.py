"""Holds a baseline in a process of its own, so that its CUDA context and threads disturb no other timing."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

_baseline = None


class SubprocessProxy:
    """A trial. `maker`, as module:function, compiles the baseline and returns a function that times it."""

    def __init__(self, maker, *arguments):
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._making = maker, *arguments

    def prepare(self):
        # An error waits for `run`, so that the other trials still give their figures.
        self._made = self._process.submit(_make, *self._making)
        self._made.exception()

    def run(self, *arguments):
        return self.start(*arguments).result()

    def start(self, *arguments):
        self._made.result()
        return self._process.submit(_run, *arguments)

    def close(self):
        self._process.shutdown()


def _make(maker, *arguments):
    global _baseline
    module, _, function = maker.partition(":")
    _baseline = getattr(importlib.import_module(module), function)(*arguments)


def _run(*arguments):
    return _baseline(*arguments)
