import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from slicewise.kernels import cache
from slicewise.kernels.cache import cached

IS_SOFTWARE_UNCHANGED = cache._is_software_unchanged


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_is_software_unchanged", lambda: True)
    return tmp_path / "cache"


def test_a_key_is_made_once_and_no_other_shares_it():
    keys = [("ab", "c"), ("a", "bc"), (b"ab", "c"), (("ab", "c"),), (1,), ("1",), (1.0,), ("\udc80",)]
    assert [cached(key, lambda key=key: key) for key in keys] == keys
    assert [cached(key, lambda: "again") for key in keys] == keys


def test_a_failure_is_not_kept():
    with pytest.raises(ZeroDivisionError):
        cached(["key"], lambda: 1 / 0)
    assert cached(["key"], lambda: b"") == cached(["key"], lambda: b"again") == b""


@pytest.mark.parametrize(
    "damage", [lambda old: b"", lambda old: old[:-1], lambda old: old.replace(b"first", b"fir5t")]
)
def test_a_damaged_entry_is_made_again(folder, damage):
    cached(["key"], lambda: "first")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached(["key"], lambda: "second") == cached(["key"], lambda: "third") == "second"


def test_what_was_used_longest_ago_makes_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 450_000)
    for number in range(4):
        cached([number], lambda: bytes(100_000))
    (folder / "notes.txt").write_bytes(bytes(500_000))
    for file in folder.iterdir():
        os.utime(file, (1, 1))
    for number in (0, 2, 3, 4):
        cached([number], lambda: bytes(100_000))
    assert [cached([number], lambda: None) is not None for number in (0, 2, 3, 4, 1)] == [True] * 4 + [False]
    assert (folder / "notes.txt").exists()


def test_writers_at_once_see_only_whole_entries():
    def one(number):
        return cached([number % 3], lambda: bytes([number % 3]) * 200_000)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(one, range(24))) == [bytes([number % 3]) * 200_000 for number in range(24)]


def test_a_folder_that_cannot_be_made_costs_only_time(folder):
    folder.write_text("a file is in the way")
    assert [cached(["key"], lambda: 1), cached(["key"], lambda: 2)] == [1, 2]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no modes")
def test_only_a_private_folder_is_used(folder):
    cached(["key"], lambda: "first")
    assert not any(one.stat().st_mode & 0o077 for one in (folder, *folder.iterdir()))
    folder.chmod(0o777)
    assert cached(["key"], lambda: "second") == "second"


def test_a_change_to_slicewise_or_to_a_package_is_a_change_to_every_key(tmp_path, monkeypatch):
    (source := tmp_path / "one.py").write_text("a")
    packages = [tmp_path / "numba-1.dist-info"]
    monkeypatch.setattr(cache, "_own_files", lambda: [source])
    monkeypatch.setattr(cache, "_packages", lambda: packages)
    monkeypatch.setattr(cache, "_software", cache._software.__wrapped__)
    found = [cached(["key"], lambda: 1)]
    source.write_text("b")
    found.append(cached(["key"], lambda: 2))
    packages[0] = tmp_path / "numba-2.dist-info"
    assert [*found, cached(["key"], lambda: 3), cached(["key"], lambda: 4)] == [1, 2, 3, 3]


def test_a_process_that_was_upgraded_as_it_ran_keeps_nothing(tmp_path, monkeypatch):
    cached(["other"], lambda: 0)
    (source := tmp_path / "one.py").write_text("a")
    monkeypatch.setattr(cache, "_own_files", lambda: [source])
    monkeypatch.setattr(cache, "_is_software_unchanged", IS_SOFTWARE_UNCHANGED)
    assert [cached(["key"], lambda: 1), cached(["key"], lambda: 2)] == [1, 2]
