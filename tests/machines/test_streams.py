"""What the commands do with hostile text, narrow encodings and readers that go away."""

import io
import logging
import os
import subprocess
import sys
import unicodedata
from dataclasses import replace

import pytest
import toy_store
from campaigns import COMMAND, command
from rich.console import Console
from slicewise.cli.streams import printable, safe_streams
from slicewise.storage.store import Store

HOSTILE = "é \x1b[2J \x9b \r \u202e"


def test_no_control_character_is_left_but_line_ends_and_tabs():
    everything = "".join(map(chr, range(0x3000)))
    assert {c for c in printable(everything) if unicodedata.category(c) == "Cc"} == {"\t", "\n"}
    assert printable(HOSTILE) == r"é \x1b[2J \x9b \r \u202e"


def test_text_from_a_store_is_escaped_for_the_terminal_and_for_its_encoding(store):
    toy_store.create(store)
    Store(store).update(lambda head: replace(head, reason=HOSTILE))
    for name in ("status", "results"):
        ended = command(name, store, env={**os.environ, "PYTHONIOENCODING": "ascii"})
        assert ended.returncode == 0 and r"\xe9 \x1b[2J \x9b \r \u202e" in ended.stdout


def test_the_log_is_escaped_and_richs_own_colours_are_not(monkeypatch, caplog):
    monkeypatch.setattr(sys, "stderr", terminal := io.StringIO())
    monkeypatch.delenv("NO_COLOR", raising=False)
    with safe_streams(only_prints=False):
        logging.getLogger("slicewise").warning("%s", "100% \x1b[2J")
        console = Console(file=sys.stderr, force_terminal=True, color_system="standard", legacy_windows=False)
        console.print("a", style="red")
    assert caplog.messages == [r"100% \x1b[2J"] and terminal.getvalue() == "\x1b[31ma\x1b[0m\n"


@pytest.mark.parametrize(
    ("arguments", "status"), [("verify {}", 1), ("status {} {}-missing", 2), ("status {} --watch", 0)]
)
def test_the_exit_status_stands_when_the_reader_has_gone(store, arguments, status):
    toy_store.create(store)
    (store / "_slicewise" / "head").write_bytes(b"")
    reading, writing = os.pipe()
    os.close(reading)
    words = [word.format(store) for word in arguments.split()]
    ended = subprocess.run([*COMMAND, *words], stdout=writing, stderr=writing, timeout=120)
    os.close(writing)
    assert ended.returncode == status


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
def test_output_that_is_lost_to_a_full_disk_is_a_failure(store):
    toy_store.create(store)
    with open("/dev/full", "w") as full:  # noqa: PTH123
        ended = subprocess.run([*COMMAND, "results", store], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (ended.returncode, ended.stderr) == (1, "slicewise: [Errno 28] No space left on device\n")
