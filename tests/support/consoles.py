"""Asks a command to stop as a user or the system would, on POSIX and on Windows.

On Windows this file is also the program that presses Ctrl-C, which takes a process attached to that console.
"""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress
from ctypes import wintypes

import psutil

IS_WINDOWS = sys.platform == "win32"
WAYS = ["ctrl-c", "closed terminal", "shutdown"]
CTRL_CLOSE_EVENT = 2


def in_its_own_terminal():
    """The arguments for `Popen`."""
    if IS_WINDOWS:
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)  # Ignoring Ctrl-C is inherited.
        return {"creationflags": subprocess.CREATE_NO_WINDOW}
    return {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)}


def ask_to_stop(popen, way):
    if not IS_WINDOWS:
        numbers = dict(zip(WAYS, (signal.SIGINT, signal.SIGHUP, signal.SIGTERM), strict=True))
        os.killpg(popen.pid, numbers[way])
    elif way == "ctrl-c":
        subprocess.run([sys.executable, __file__, str(popen.pid)], check=True, capture_output=True)
    else:
        python = interpreter(popen)
        (_close_console if way == "closed terminal" else _end_session)(python.pid)
        with suppress(psutil.Error):
            python.kill()  # As Windows does, as soon as the handler returns.


def interpreter(popen):
    """On Windows a venv's python.exe only starts the real one."""
    process = psutil.Process(popen.pid)
    if IS_WINDOWS and sys.prefix != sys.base_prefix:
        (process,) = [child for child in process.children() if child.cmdline()[1:] == process.cmdline()[1:]]
    return process


def _close_console(pid):
    """Windows delivers the event by running CtrlRoutine in a new thread of the process."""
    import win32api
    import win32con
    import win32event
    import win32process

    routine = ctypes.cast(ctypes.WinDLL("kernelbase").CtrlRoutine, ctypes.c_void_p).value
    process = win32api.OpenProcess(win32con.PROCESS_ALL_ACCESS, False, pid)
    thread, _ = win32process.CreateRemoteThread(process, None, 0, routine, CTRL_CLOSE_EVENT, 0)
    win32event.WaitForSingleObject(thread, 120_000)


def _end_session(pid):
    import win32con
    import win32gui
    import win32process

    windows = []
    win32gui.EnumWindows(lambda window, _: windows.append(window) or True, None)
    (window,) = [
        one
        for one in windows
        if win32process.GetWindowThreadProcessId(one)[1] == pid and win32gui.GetWindowText(one) == "Slicewise"
    ]
    assert win32gui.SendMessage(window, win32con.WM_QUERYENDSESSION, 0, 0)
    win32gui.SendMessage(window, win32con.WM_ENDSESSION, 1, 0)


if __name__ == "__main__":
    kernel32 = ctypes.windll.kernel32
    kernel32.FreeConsole()
    assert kernel32.AttachConsole(wintypes.DWORD(int(sys.argv[1])))
    kernel32.SetConsoleCtrlHandler(None, True)
    assert kernel32.GenerateConsoleCtrlEvent(0, 0)
