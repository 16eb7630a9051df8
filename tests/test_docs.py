"""The examples in the docs run, and print what the docs say.

A Python block that begins with `# NAME.py` is saved as that file. In a console block, each line after a `$`
is run, and must print the lines below it, if any are shown.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from campaigns import COMMAND

ROOT = Path(__file__).parents[1]
TUTORIALS = [
    pytest.param(f"docs/{name}.md", marks=pytest.mark.slow)
    for name in ("workloads", "chains", "simulations", "jobs")
]
PROGRAMS = {"slicewise": COMMAND, "python": [sys.executable]}


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (ROOT / page).read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", ["README.md", *TUTORIALS])
def test_the_examples_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for source in blocks(page, "python"):
        named = re.match(r"# (\w+\.py)\n", source)
        assert named, f"this example has no file name:\n{source}"
        (tmp_path / named[1]).write_text(source, encoding="utf-8")
    steps = re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")))
    assert steps
    for typed, shown in steps:
        program, *arguments = shlex.split(typed)
        ended = subprocess.run([*PROGRAMS[program], *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        assert not shown or ended.stdout == shown
