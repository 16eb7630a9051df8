"""Reads the arguments of the program's system calls: texts, descriptors and paths, as this process sees them."""

import ctypes
import errno
import os
import re
from pathlib import Path

from .loader import Loader
from .native.layout import PAGE

HERE = -100  # AT_FDCWD


class CallFails(Exception):
    """The call fails with this errno. Without one, it is made, and Linux gives its own."""


def as_int(argument: int) -> int:
    """The upper half of a register that holds a C int may be anything."""
    return ctypes.c_int(argument).value


class CallArguments:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def text(self, address: int) -> str:
        buffer = bytearray(PAGE)
        within_page = PAGE - address % PAGE
        size = self._loader.read_some(address, memoryview(buffer)[:within_page])
        if size and b"\0" not in buffer[:size]:
            size += self._loader.read_some(address + size, memoryview(buffer)[size:])
        text, end, _ = buffer[:size].partition(b"\0")
        if not end:
            raise CallFails(errno.ENAMETOOLONG if size == PAGE else errno.EFAULT)
        return os.fsdecode(bytes(text))

    def put(self, address: int, data: bytes) -> int:
        try:
            self._loader.write(address, data)
        except OSError:
            raise CallFails(errno.EFAULT) from None
        return len(data)

    def opened(self, descriptor: int) -> Path:
        link = self._loader.proc / ("cwd" if as_int(descriptor) == HERE else f"fd/{as_int(descriptor)}")
        if not link.is_symlink():
            raise CallFails(errno.EBADF)
        return link

    def own_path(self, text: str) -> str:
        return re.sub(rf"^/proc/{self._loader.lasting.process_id}(?=/|$)", "/proc/self", text)

    def entry(self, folder: int, address: int) -> Path:
        """The name that a path stands for, which may be that of a symbolic link."""
        text = self.text(address)
        return self._within(Path("/") if text.startswith("/") else self.opened(folder), text)

    def _within(self, folder: Path, text: str) -> Path:
        text = re.sub(r"^/dev/fd(?=/)", "/proc/self/fd", self.own_path(text))
        path = folder / re.sub(r"^/proc/(thread-)?self(?=/)", str(self._loader.proc), text)
        try:
            path.lstat()
        except FileNotFoundError:
            pass
        except OSError as error:
            raise CallFails(error.errno if error.errno == errno.ENAMETOOLONG else None) from None
        return path.resolve() if path.name == ".." else path.parent.resolve() / path.name

    def find(self, folder: int, address: int) -> Path:
        """The file that a path leads to, or a descriptor's link in /proc."""
        path = self.entry(folder, address)
        for _ in range(40):
            if not path.is_symlink() or path.is_relative_to("/proc"):
                return path
            path = self._within(path.parent, str(path.readlink()))
        raise CallFails(None)
