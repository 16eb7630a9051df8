"""Crashes and damage, for tests of the store alone."""

from contextlib import contextmanager
from unittest import mock

from slicewise.storage.files.base import Files
from slicewise.storage.files.disk import Disk


class Crash(BaseException):
    pass


@contextmanager
def before_write(number, action):
    """Do `action` just before the file write with this number, which splits batches of writes too."""
    swap, write, write_copy, left = Files.swap, Files.write, Disk.write_copy, [number]

    def count():
        left[0] -= 1
        if left[0] == -1:
            action()

    def swapping(files, contents, seen):
        outcomes = []
        for key, content in contents.items():
            count()
            outcomes.append(swap(files, {key: content}, seen))
        return all(outcomes)

    with (
        mock.patch.object(Files, "swap", swapping),
        mock.patch.object(Files, "write", lambda *a: (count(), write(*a))),
        mock.patch.object(Disk, "write_copy", lambda *a: (count(), write_copy(*a))),
    ):
        yield


def crash():
    raise Crash


def spoil(file, how, position=0):
    content = bytearray(file.read_bytes() or b"?")
    content[position % len(content)] ^= 4
    file.unlink() if how == "delete" else file.write_bytes(content if how == "flip" else b"")
