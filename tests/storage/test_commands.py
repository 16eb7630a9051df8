"""The commands that are printed for the user to paste."""

import subprocess
import sys

import pytest
from slicewise.storage import Damaged
from slicewise.storage.commands import command

NAMES = [
    "a.zarr",
    "my run.zarr",
    "cost$5.zarr",
    "$(echo x)`echo y`",
    'it\'s "so"',
    "a!b;c&d*",
    "~a\\b",
    "é\n",
]


@pytest.mark.skipif(sys.platform == "win32", reason="it needs sh")
@pytest.mark.parametrize("name", NAMES)
def test_a_shell_reads_each_word_as_it_was_given(name):
    pasted = str(Damaged(name, "head", "is missing")).partition("Run: ")[2]
    script = f"slicewise() {{ printf '%s|' \"$@\"; }}; {pasted}"
    assert subprocess.check_output(["sh", "-c", script], encoding="utf-8") == f"verify|{name}|--repair|"


@pytest.mark.parametrize(
    ("name", "quoted"),
    [
        (r"C:\runs\a.zarr", r"C:\runs\a.zarr"),
        (r"C:\my runs\it's.zarr", '"C:\\my runs\\it\'s.zarr"'),
        ("it's $5.zarr", "'it''s $5.zarr'"),
        ("a\u2019;$b", "'a\u2019\u2019;$b'"),
    ],
)
def test_on_windows_words_are_quoted_by_powershells_rules(monkeypatch, name, quoted):
    monkeypatch.setattr(sys, "platform", "win32")
    assert command("resume", name) == f"slicewise resume {quoted}"
