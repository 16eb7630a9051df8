"""Runs a plain function as a generator, and takes what it prints."""

import sys
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

from greenlet import GreenletExit, getcurrent, greenlet


class Coroutine:
    """It serves one call at a time, and all have the same stack, since making one takes longer than a launch.

    While the function runs, this stands in for standard output. Other threads still print as before.
    """

    def __init__(self) -> None:
        self._stack, self._stdout = greenlet(self._serve), sys.stdout
        self._keep_text: Callable[[str], object] = print
        self._is_dropped = False

    def call(
        self, function: Callable[[], object], keep_text: Callable[[str], object]
    ) -> Generator[Any, None, None]:
        """Yields whatever the function passes to `give`. Closing this unwinds the function."""
        self._keep_text, self._is_dropped = keep_text, False
        given = self._enter(self._stack.switch, function)
        try:
            while given is not None:
                yield given
                given = self._enter(self._stack.switch)
        except GeneratorExit:
            self._is_dropped = True
            self._enter(self._stack.throw)
            raise

    def give(self, value: object) -> None:
        if self._is_dropped:  # As in a `finally` of the function.
            raise GreenletExit
        self._stack.parent.switch(value)  # pyright: ignore[reportOptionalMemberAccess]

    def write(self, text: str) -> int:
        (self._keep_text if getcurrent() is self._stack else self._stdout.write)(text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stdout, name)

    def _enter(self, switch: Callable[..., Any], *arguments: object) -> Any:
        self._stdout, sys.stdout = sys.stdout, self
        try:
            return switch(*arguments)
        finally:
            sys.stdout = self._stdout

    def _serve(self, function: Callable[[], object]) -> None:
        while True:
            with suppress(GreenletExit):
                function()
            function = self._stack.parent.switch(None)  # pyright: ignore[reportOptionalMemberAccess]
