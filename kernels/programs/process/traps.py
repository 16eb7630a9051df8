"""Decides on each system call that the loader does not settle itself: notes it, answers it, or refuses it."""

import ctypes
import errno
import mmap
import os
import re
import stat
import struct
from collections.abc import Mapping
from pathlib import Path

from ...errors import ResultError
from .arguments import HERE, CallArguments, CallFails, as_int
from .channel import ProgramOutput
from .files.epoch import is_folder
from .files.journal import Journal
from .inputs import ProgramInputs, is_of_the_system
from .loader import Loader, identity, set_word
from .native import layout
from .native.layout import ENDLESS, WriteWindow
from .saving.first_image import LIBRARY_DESCRIPTOR, LIBRARY_PATH
from .saving.image import Json
from .system_calls import NAMES, CannotResume

_NO_REPLACE = 1
_THREAD_NAME = (15, 16)  # Options of prctl.
_LOCKS = (5, 6, 7, 36, 37, 38)  # Commands of fcntl.
_NSCD_SOCKET = (1, 0x80801)  # Local, a stream, closed on exec and not blocking.
# What ioctl tells of a terminal: TCGETS, TCGETS2 and TIOCGWINSZ.
_TERMINAL = {0x5401: bytes(36), 0x802C542A: bytes(44), 0x5413: struct.pack("4H", 24, 80, 0, 0)}
_DEVICES = {"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"}
_LARGE_INPUT = 16 << 20
# These decide how work is divided, and so how sums round. OpenMP's libraries may find them without `getenv`.
_OF_OPENMP = [
    f"OMP_{name}" for name in ("NUM_THREADS", "THREAD_LIMIT", "SCHEDULE", "DYNAMIC", "MAX_ACTIVE_LEVELS")
]
_STDIN = "reads stdin with no file named for it (name one with `< input.txt`, or give `-p stdin=/dev/null`)"


class Traps:
    """A decision is the call's result, or None to have the call made."""

    def __init__(
        self,
        loader: Loader,
        journal: Journal,
        inputs: ProgramInputs,
        output: ProgramOutput,
        description: Json,
        expected: Mapping[str, str] | None,
    ) -> None:
        """Each variable that the program reads must have the value that is `expected`, if that is given."""
        self._loader, self._journal, self._inputs, self._output = loader, journal, inputs, output
        self._control, self._call = loader.control, loader.control.trap
        self._given = CallArguments(loader)
        self._executable = os.fsencode(description["executable"])
        self._own_name = os.fsencode(description["arguments"][0])
        self._is_terminal, self._expected = description["is_terminal"], expected
        self._environment, self._withheld = description["environment"], description["withheld"]

    def serve(self) -> None:
        name = NAMES.get(self._call.number, f"system call {self._call.number}")
        try:
            result = self._decide(name, self._call.arg[:])
        except CallFails as failure:
            result = failure.args[0] and -failure.args[0]
        if result is not None:
            self._call.number, self._call.result = layout.NO_CALL, result
        set_word(self._control.trap_turn, layout.ANSWERED)

    def close_windows(self) -> None:
        windows = self._control.windows
        ctypes.memset(windows, 0, ctypes.sizeof(windows))

    def _decide(self, name: str, arguments: list[int]) -> int | None:
        given, own_ids = self._given, (0, self._loader.lasting.process_id, self._loader.pid)
        match name, *arguments:
            case "write" | "writev" | "pwrite64" | "pwritev", descriptor, address, count, *_:
                return self._write(name, descriptor, address, count)
            case "openat", folder, _, flags, *_:
                return self._open(folder, 1, flags)
            case "open", _, flags, *_:
                return self._open(HERE, 0, flags)
            case "creat", *_:
                return self._open(HERE, 0, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            case "mmap", _, size, access, flags, descriptor, _:
                self._map(size, access, flags, descriptor)
            case "read" | "readv" | "dup", descriptor, *_:
                if self._loader.stream_of(given.opened(descriptor).stat()) == 0:
                    raise CannotResume(_STDIN)
            case "truncate", path, size, *_:
                self._change(given.find(HERE, path), size, ENDLESS)
            case "ftruncate", descriptor, size, *_:
                self._change(given.opened(descriptor), size, ENDLESS)
            case "fallocate", descriptor, mode, *_:
                self._change(given.opened(descriptor), 0, ENDLESS if as_int(mode) > 1 else 0)
            case "chmod", path, *_:
                self._change(given.find(HERE, path))
            case ("fchmod", descriptor, *_) | ("utimensat", descriptor, 0, *_):
                self._change(given.opened(descriptor))
            case "fchmodat" | "utimensat", folder, path, *_:
                self._change(given.find(folder, path))
            case ("unlink" | "rmdir", path, *_) | ("mkdir", path, *_) | ("symlink", _, path, *_):
                self._name(given.entry(HERE, path), must_exist=name in ("unlink", "rmdir"))
            case ("unlinkat" | "mkdirat", folder, path, *_) | ("symlinkat", _, folder, path, *_):
                self._name(given.entry(folder, path), must_exist=name == "unlinkat")
            case "rename", old, new, *_:
                self._rename(given.entry(HERE, old), given.entry(HERE, new))
            case "renameat" | "renameat2", old_folder, old, new_folder, new, flags, _ if (
                name == "renameat" or as_int(flags) in (0, _NO_REPLACE)
            ):
                self._rename(given.entry(old_folder, old), given.entry(new_folder, new))
            case ("readlink", path, buffer, room, *_) | ("readlinkat", _, path, buffer, room, _, _):
                link = given.own_path(given.text(path))
                if link == "/proc/self":
                    return -errno.EINVAL  # Or `realpath` would use the real id, which a restore changes.
                if link == "/proc/self/exe":
                    return given.put(buffer, self._own_name[: as_int(room)])
            case "ioctl", descriptor, request, address, *_:
                return self._control_device(descriptor, request % 2**32, address)
            case "getenv", address, *_:
                self._read_variables(given.text(address))
                return 0
            case "kill", target, *_ if as_int(target) in own_ids:
                self._call.arg[0] = self._loader.pid
            case "setpriority", *_:
                self._call.arg[1] = 0
            case "prctl", option, *_ if as_int(option) in _THREAD_NAME:
                pass
            case "prctl" | "arch_prctl", *_:
                return -errno.EINVAL
            case "socket", family, kind, *_ if (as_int(family), as_int(kind)) == _NSCD_SOCKET:
                return -errno.EACCES  # libc asks nscd about users, and reads /etc/passwd if it cannot.
            case "clone" | "fork" | "vfork" | "execve", *_:
                raise CannotResume(f"starts another process ({name}, as fork, system and popen do)")
            case "fcntl", _, command, *_ if as_int(command) in _LOCKS:
                raise CannotResume("locks a file (fcntl)")
            case _:
                raise CannotResume(f"calls {name}")
        return None

    def _read_variables(self, *names: str) -> None:
        for name in names:
            # Told that it is unset, it would go on with a default, and nobody would know.
            if name in self._withheld:
                raise ResultError(
                    f"The program asks for the variable {name}, which it was not given. Unset that, or name it in "
                    f'Program(..., environment=["{name}"]), and start in a new store.'
                )
            self._inputs.note_variable(name, self._environment.get(name))
        if self._expected is not None:
            self._inputs.check_variables(self._expected)

    def _open(self, folder: int, index: int, flags: int) -> int | None:
        text = self._given.text(self._call.arg[index])
        if text == LIBRARY_PATH:
            return LIBRARY_DESCRIPTOR
        if re.search(r"(^|/)libcuda\.so[.\d]*$", text):
            raise CannotResume("opens the CUDA driver (libcuda.so)")
        if re.search(r"/lib[gi]?omp[^/]*\.so[.\d]*$", text):
            self._read_variables(*_OF_OPENMP)
        path = self._given.find(folder, self._call.arg[index])
        if (own := self._given.own_path(text)).startswith("/proc/self/"):
            self._control.trap_path = self._executable if own == "/proc/self/exe" else os.fsencode(own)
            self._call.arg[index] = layout.CONTROL_ADDRESS + layout.Control.trap_path.offset
        access = flags & os.O_ACCMODE
        if not path.exists():
            if flags & os.O_CREAT:
                self._name(path, must_exist=False)
        elif self._loader.stream_of(path.stat()) == 0:
            raise CannotResume(_STDIN)
        elif path.is_file():
            named = _named(path)
            if access != os.O_RDONLY and str(named).startswith(("/proc/", "/sys/")):
                return -errno.EACCES
            if flags & os.O_TRUNC and os.access(path, os.W_OK):
                self._change(path, 0, ENDLESS)
            elif access != os.O_WRONLY and os.access(named, os.R_OK) and not self._journal.has_changed(named):
                self._inputs.note_file(named)
        elif not (path.is_dir() or str(path) in _DEVICES or self._loader.stream_of(path.stat())):
            raise CannotResume(f"opens {text}, which is a pipe, a socket or a device")
        return None

    def _write(self, name: str, descriptor: int, address: int, count: int) -> int | None:
        link = self._given.opened(descriptor)
        file, start, size = link.stat(), self._control.write_position, self._control.write_size
        stream = self._loader.stream_of(file)
        if stream == 0:
            return -errno.EBADF
        is_regular = stat.S_ISREG(file.st_mode)
        window = self._change(link, start, start + size) if is_regular else (-ENDLESS, ENDLESS)
        slot = file.st_ino % layout.WINDOWS
        self._control.windows[slot] = WriteWindow(*identity(file), *window, stream or 0)
        if not stream:
            return None
        if name in ("pwrite64", "pwritev"):
            return -errno.ESPIPE
        try:
            parts = [(address, count)]
            if name == "writev":
                parts = struct.iter_unpack("QQ", self._loader.read(address, 16 * as_int(count)))
            self._output.add(stream, b"".join(self._loader.read(*part) for part in parts))
        except OSError:
            return -errno.EFAULT
        return size

    def _change(self, path: Path, start: int = 0, end: int = 0) -> tuple[int, int]:
        if start < 0 or not (path.is_file() or path.is_dir()):
            return 0, 0  # The call will fail, or concerns a device.
        self._inputs.forget_file(_named(path))
        return self._journal.before_writing(_named(path), path, start, end if path.is_file() else 0)

    def _name(self, path: Path, must_exist: bool) -> None:
        """Notes nothing for a call that will fail."""
        if os.path.lexists(path) == must_exist and os.access(path.parent, os.W_OK):
            self._before_naming(path)

    def _before_naming(self, path: Path) -> None:
        if os.path.lexists(path) and not (path.is_symlink() or path.is_file() or path.is_dir()):
            raise CannotResume(f"removes {path}, which is a pipe, a socket or a device")
        self._journal.before_naming(path)
        self._inputs.forget_file(path)
        self.close_windows()  # An inode may now be used again.

    def _rename(self, old: Path, new: Path) -> None:
        if os.path.lexists(old) and os.access(old.parent, os.W_OK) and os.access(new.parent, os.W_OK):
            for path in [old, *(old.rglob("*") if is_folder(old) else [])]:
                self._before_naming(path)
                self._before_naming(new / path.relative_to(old))

    def _map(self, size: int, access: int, flags: int, descriptor: int) -> None:
        """An image copies a private mapping, and maps a shared one from its file again."""
        is_shared = False  # Without a file, there is no other process to share it with.
        if not flags & mmap.MAP_ANONYMOUS and (link := self._given.opened(descriptor)).is_file():
            path = _named(link)
            if flags & mmap.MAP_SHARED and (access & mmap.PROT_WRITE or not path.exists()):
                raise CannotResume(f"changes {path} through a shared mapping (mmap)")
            is_large_input = access == mmap.PROT_READ and size >= _LARGE_INPUT and path in self._inputs
            is_shared = is_large_input or (flags & mmap.MAP_SHARED and not is_of_the_system(path))
        sharing = mmap.MAP_SHARED if is_shared else mmap.MAP_PRIVATE
        self._call.arg[3] = flags & ~(mmap.MAP_SHARED | mmap.MAP_PRIVATE) | sharing

    def _control_device(self, descriptor: int, request: int, address: int) -> int:
        is_output = self._loader.stream_of(self._given.opened(descriptor).stat())
        if not (self._is_terminal and is_output and request in _TERMINAL):
            return -errno.ENOTTY
        self._given.put(address, _TERMINAL[request])
        return 0


def _named(path: Path) -> Path:
    return path.readlink() if path.is_symlink() else path
