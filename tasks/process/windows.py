"""Gives a process the time to checkpoint when its console is closed, or the user signs out or shuts down.

Windows sends no signal that Python could act on. It calls a handler, and ends the process as soon as that
returns, or after five seconds.
"""

import sys
import threading
from collections.abc import Callable
from typing import NoReturn

assert sys.platform == "win32"

import win32api
import win32con
import win32gui
import win32process

FIRST_TO_SHUT_DOWN = 0x3FF  # The highest level that a program may take.
WINDOW_CLASS = "Slicewise"


def stop_before_termination(stop: Callable[[], object]) -> None:
    """For the rest of this process's life. It should exit soon after `stop` is called."""

    def stop_and_wait() -> NoReturn:
        stop()
        while True:
            threading.Event().wait()

    def on_console_event(event: int) -> bool:
        if event not in (win32con.CTRL_C_EVENT, win32con.CTRL_BREAK_EVENT):
            stop_and_wait()
        return False  # Those two go on to Python's signal handlers.

    def on_end_of_session(window: int, message: int, is_ending: int, reason: int) -> int:
        if is_ending:
            stop_and_wait()
        return 0

    def keep_a_window() -> None:
        """A process that has loaded user32.dll hears of a shutdown only through a window. This one is never shown."""
        window_class = win32gui.WNDCLASS()
        window_class.lpszClassName = f"{WINDOW_CLASS} {threading.get_ident()}"
        window_class.lpfnWndProc = {win32con.WM_ENDSESSION: on_end_of_session}
        win32gui.CreateWindow(
            win32gui.RegisterClass(window_class), WINDOW_CLASS, 0, 0, 0, 0, 0, 0, 0, 0, None
        )
        win32gui.PumpMessages()

    # A checkpoint needs the workers, so they must be ended later.
    win32process.SetProcessShutdownParameters(FIRST_TO_SHUT_DOWN, 0)
    win32api.SetConsoleCtrlHandler(on_console_event, True)
    threading.Thread(target=keep_a_window, daemon=True).start()
