"""Threads for the writes of a commit."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class WritingThreads(ThreadPoolExecutor):
    """Executors refuse work once the program is ending. The caller then writes the last checkpoint itself."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        try:
            return super().submit(function, *arguments, **keywords)
        except RuntimeError as error:
            # When a thread cannot be started, the work is already queued and must not be done twice.
            if "cannot schedule" not in str(error):
                raise
        done: Future[Any] = Future()
        done.set_result(function(*arguments, **keywords))
        return done
