"""The examples in the docs run, and print what the docs say. Their links lead somewhere, and the reference is whole.

A Python block that begins with `# NAME.py` is saved as that file, and so is a CUDA block. In a console block,
each line after a `$` is run, and must print the lines below it, if any are shown. A `py` block is an excerpt of the
example file that its first line names, which has tests of its own.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from campaigns import COMMAND
from slicewise import flows, kernels, storage, tasks
from slicewise.cli.commands import app

ROOT = Path(__file__).parents[1]
CI_PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("sweeps", "python", "reference", "format", "kernels")),
]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    *sorted(file.relative_to(ROOT).as_posix() for file in (ROOT / "docs").rglob("*.md")),
]
PROGRAMS = {"slicewise": COMMAND, "python": [sys.executable]}


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", (ROOT / page).read_text(encoding="utf-8"))


def prose(file):
    return re.sub(r"(?ms)^```.*?^```$", "", file.read_text(encoding="utf-8"))


def anchors(file):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)$", prose(file))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.main_use] if page in CI_PAGES else [])
        for page in PAGES
        if blocks(page, "python") or blocks(page, "console")
    ],
)
def test_the_examples_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for source in blocks(page, "python"):
        named = re.match(r"# (\w+\.py)\n", source)
        assert named, f"this example has no file name:\n{source}"
        assert not (tmp_path / named[1]).exists(), f"two examples are named {named[1]}"
        (tmp_path / named[1]).write_text(source, encoding="utf-8")
    for source in blocks(page, "cuda"):
        (tmp_path / source.split()[1]).write_text(source, encoding="utf-8")
    steps = re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")))
    assert steps
    for typed, shown in steps:
        program, *arguments = shlex.split(typed)
        ended = subprocess.run([*PROGRAMS[program], *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert ended.returncode == 0, ended.stderr
        assert not shown or ended.stdout == shown


def test_each_excerpt_is_from_the_file_that_it_names():
    for page in PAGES:
        for excerpt in blocks(page, "py"):
            named, *lines = excerpt.splitlines()
            source = (ROOT / named.removeprefix("# ")).read_text(encoding="utf-8").splitlines()
            assert not {line.strip() for line in lines} - {"...", *map(str.strip, source)}, page


def test_each_link_leads_to_a_file_and_a_heading():
    broken = []
    for file in (ROOT / page for page in PAGES):
        outside_code = re.sub(r"`[^`]*`", "", prose(file))
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", outside_code):
            target = file.parent / path if path else file
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{file.name}: {path}#{anchor}")
    assert not broken


def test_each_page_that_the_source_names_exists():
    folders = "benchmarks", "cli", "deploy", "examples", "flows", "kernels", "storage", "tasks"
    files = [file for folder in folders for file in (ROOT / folder).rglob("*")]
    texts = [file.read_text(encoding="utf-8") for file in files if file.suffix in (".py", ".yaml")]
    named = set(re.findall(r"docs/[\w/-]+\.md", "\n".join(texts)))
    assert named and not named - set(PAGES)


def test_the_reference_has_each_public_name():
    reference = prose(ROOT / "docs/reference.md")
    code = " ".join(re.findall(r"`([^`]*)`", reference))
    layers = flows, kernels, storage, tasks
    assert not {name for layer in layers for name in layer.__all__} - set(re.findall(r"\w+", code))


def test_the_reference_has_each_command_and_option(capsys):
    reference = prose(ROOT / "docs/reference.md")
    commands = [name for name in app if not name.startswith("-")]
    for command in commands:
        app.help_print([command])
    options = set(re.findall(r"--(?!no-)\w[\w-]*", capsys.readouterr().out))
    assert not set(commands) - set(re.findall(r"(?m)^\| `(\w+)", reference))
    assert options and not options - set(re.findall(r"--\w[\w-]*", reference))
