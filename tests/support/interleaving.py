"""A seeded scheduler that runs several writers of one store, and may switch between them at every file operation."""

import hashlib
import itertools
import math
import random
import threading
from collections import defaultdict
from concurrent.futures import Executor, Future

from slicewise.storage.files.base import File, Files, seal

READS = ("read", "see", "list")
DERIVED = ("metadata", "totals", "head.copy")


class Memory(Files):
    """Files in a dict. Their generations are all different, as on a disk, or digests of their content, as on S3."""

    root = "memory"

    def __init__(self, generations_repeat):
        self.generations_repeat, self._files, self._writes = generations_repeat, {}, itertools.count()

    def read(self, key):
        return self._files.get(key, File(None))

    def see(self, keys):
        return {key: self.read(key) for key in keys}

    def write(self, key, content):
        generation = hashlib.md5(content).digest() if self.generations_repeat else b"%d" % next(self._writes)
        self._files[key] = File(content, generation)

    def array_writer(self, folder, node):
        """Only for arrays of one chunk."""
        return lambda part, values: self.write(f"{folder}/c{'.0' * values.ndim}", seal(values.tobytes()))

    def swap(self, contents, seen):
        unchanged = [key for key in contents if self.read(key).generation == seen[key].generation]
        for key in unchanged:
            self.write(key, contents[key])
        return len(unchanged) == len(contents)

    def delete(self, keys):
        for key in keys:
            self._files.pop(key, None)

    def delete_folder(self, folder):
        self.delete([key for key in self._files if key.startswith(f"{folder}/")])

    def list(self, folder):
        prefix = f"{folder}/" if folder else ""
        names = (key.removeprefix(prefix).partition("/")[0] for key in self._files if key.startswith(prefix))
        return [prefix + name for name in dict.fromkeys(names)]

    def room(self):
        return math.inf

    def make_folders(self, folders): ...

    def check_usable(self): ...

    def check_writable(self): ...

    def _open(self): ...


class Interrupted:
    """Wraps `Files`. It splits batches, and calls `before(operation, key)` ahead of each operation on one file."""

    def __init__(self, files, before):
        self._files, self._before = files, before

    def __getattr__(self, name):
        method = getattr(self._files, name)
        if name not in ("read", "write", "list", "delete_folder"):
            return method
        return lambda key, *rest: (self._before(name, key), method(key, *rest))[1]

    def array_writer(self, folder, node):
        write = self._files.array_writer(folder, node)
        return lambda *arguments: (self._before("write", folder), write(*arguments))

    def unseal(self, key, file=None):
        return self._files.unseal(key, file or self.read(key))

    def see(self, keys):
        return {key: (self._before("see", key), self._files.see([key])[key])[1] for key in keys}

    def swap(self, contents, seen):
        swapped = []
        for key, content in contents.items():
            self._before("swap", key)
            swapped.append(self._files.swap({key: content}, seen))
        return all(swapped)

    def delete(self, keys):
        for key in keys:
            self._before("delete", key)
            self._files.delete([key])


class Inline(Executor):
    """In place of a pool of threads, whose order no seed would fix."""

    def __init__(self, *_): ...

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


class _Abandoned(BaseException):
    """Another writer has failed."""


class Scheduler:
    """Lets one writer run at a time, and calls `check` after each change to a file that a head may refer to.

    A race needs a writer to stall at one exact point while another makes many moves. So each seed draws, for each
    operation on each kind of file, how likely a switch is before it. Most are never interrupted in any one run.
    """

    def __init__(self, seed, check):
        self._random, self._check = random.Random(seed), check
        self._odds = defaultdict(lambda: self._random.choice([0, 0, 0.1, 0.7]))
        self._turns, self._errors = {}, []
        self._is_due = self._is_checking = False

    def run(self, *writers):
        threads = [threading.Thread(target=self._host, args=(writer,)) for writer in writers]
        self._turns = {thread: threading.Semaphore(0) for thread in threads}
        for thread in threads:
            thread.start()
        self._pass_turn()
        for thread in threads:
            thread.join()
        if self._errors:
            raise self._errors[0]
        self._check()

    def before(self, operation, key):
        if threading.current_thread() not in self._turns or self._is_checking:
            return
        if self._is_due:
            self._is_due, self._is_checking = False, True
            self._check()
            self._is_checking = False
        kind = "metadata" if key.endswith("zarr.json") else key.removeprefix("_slicewise/").partition("/")[0]
        if self._random.random() < self._odds[operation, kind] / (10 if kind == "metadata" else 1):
            self._pass_turn()
            self._await_turn()
        self._is_due |= operation not in READS and kind not in DERIVED

    def _host(self, writer):
        try:
            self._await_turn()
            writer()
        except BaseException as error:
            self._errors.append(error)
        del self._turns[threading.current_thread()]
        self._pass_turn()

    def _pass_turn(self):
        if self._turns:
            self._random.choice(list(self._turns.values())).release()

    def _await_turn(self):
        self._turns[threading.current_thread()].acquire()
        if self._errors:
            raise _Abandoned
