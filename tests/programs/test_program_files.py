"""A program's files end as after one uninterrupted run, and what it did not write is never destroyed."""

import errno
import os
import random
import shutil
import struct
import subprocess
import time
from contextlib import contextmanager, nullcontext

import psutil
import pytest
from slicewise.kernels.errors import WorkloadError
from slicewise.kernels.programs.process import Ending, Process
from slicewise.kernels.programs.process.files import epoch
from supervising import Supervisor, as_an_ordinary_user, files_in, needs_linux, run_natively, seeds, size_of

pytestmark = needs_linux


def with_old_files(folder):
    folder.mkdir()
    (folder / "old").write_text("from before")
    (folder / "large").write_bytes(random.Random(0).randbytes(3 << 20))
    return folder


def assert_random_calls_end_as_native(root, seed):
    command = "random_files", str(seed), "300"
    expected = run_natively(with_old_files(root / "native"), *command)
    with_old_files(root / "work")
    with Supervisor(root, *command) as run:
        assert run.run_with_kills(seed) == expected
    assert run.kills and files_in(run.folder) == files_in(root / "native")


@pytest.mark.parametrize("seed", seeds(2, 12))
def test_random_calls(tmp_path, seed):
    assert_random_calls_end_as_native(tmp_path, seed)


def test_random_calls_need_no_root():
    as_an_ordinary_user(lambda root: assert_random_calls_end_as_native(root, 100), "random_files")


@pytest.mark.parametrize("seed", seeds(1, 8))
def test_random_calls_with_the_journal_on_another_disk(tmp_path, monkeypatch, seed):
    def link(*_, **__):
        raise OSError(errno.EXDEV, "another device")

    monkeypatch.setattr(os, "link", link)
    assert_random_calls_end_as_native(tmp_path, 200 + seed)


@pytest.mark.parametrize("seed", seeds(1, 8))
def test_a_start_undoes_an_earlier_one_even_if_that_is_killed_too(tmp_path, monkeypatch, seed):
    before = files_in(with_old_files(tmp_path / "work"))
    with Supervisor(tmp_path, "random_files", str(seed), "120") as run:
        for halt in range(25):
            run.to_halt()
            if halt % 10 == 9:
                run.save()
    assert files_in(run.folder) != before

    def killed(*_):
        raise KeyboardInterrupt

    for step in ("link_or_copy", "with_parents"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(epoch, step, killed)
            patch.setattr(Process, "__init__", killed)
            run.__enter__()
    with Supervisor(tmp_path, "cases", "nothing"):
        assert files_in(run.folder) == before


def test_a_start_is_refused_once_the_journal_has_forgotten_it(tmp_path):
    with Supervisor(tmp_path, "cases", "entropy") as run:
        for _ in range(4):
            run.to_halt()
            run.save()
    with pytest.raises(WorkloadError, match="cannot be put back as they were at its start"):
        run.__enter__()


def test_what_is_kept_is_one_possible_run(tmp_path):
    with Supervisor(tmp_path, "cases", "entropy") as run:
        run.run_with_kills(0, saves=0.2, kills=0.1)
    assert run.kills and len(run.text().split()) == 20 and run.text() == (run.folder / "log").read_bytes()


def test_stdin_keeps_its_place(tmp_path):
    (tmp_path / "lines").write_text("one\ntwo\nthree\n")
    with Supervisor(tmp_path, "cases", "stdin", stdin=tmp_path / "lines") as run:
        run.to_halt()
        run.save()
        run.to_halt()
        run.restore()
        run.to_end()
        assert run.text() == b"one\ntwo\nthree\n" and tmp_path / "lines" in run.process.inputs


def test_a_changed_input_is_refused_and_one_that_is_put_back_is_not(tmp_path):
    run = Supervisor(tmp_path, "cases", "reader")
    file = run.folder / "input"
    file.write_text("first")
    with run:
        run.to_halt()
        run.save()
        for change in (lambda: file.write_text("other"), file.unlink):
            change()
            with pytest.raises(WorkloadError, match=f"has read {file}"):
                run.restore()
        file.write_text("first")
        run.restore()
        assert run.to_end() == Ending(status=0) and run.text() == b"first\n"


@pytest.mark.parametrize("restores", [False, True])
@pytest.mark.parametrize("order", ["remove out/store/head", "overwrite out/store/head", "move out"])
def test_a_program_cannot_spoil_its_own_store(tmp_path, order, restores):
    (store := tmp_path / "work/out/store").mkdir(parents=True)
    (store / "head").write_text("ours")
    with Supervisor(tmp_path, "cases", *order.split(), store=store) as run:
        run.to_halt()
        if restores:
            run.save()
            run.restore()
        assert "in its own store" in run.to_end().refusal
    assert (store / "head").read_text() == "ours"


def test_a_large_mapped_input_stays_out_of_the_image(tmp_path):
    run = Supervisor(tmp_path, "cases", "mapper")
    (run.folder / "input").write_bytes(b"m" * (32 << 20))
    with run:
        run.to_halt()
        assert size_of(run.save()) < 8 << 20
        run.restore()
        run.to_end()
    assert run.text() == b"m\n"


@pytest.fixture
def killed_writer(tmp_path):
    with Supervisor(tmp_path, "cases", "writer") as run:
        run.to_halt()
        run.save()
        run.to_halt()
        run.process.close()
        time.sleep(0.05)
        yield run


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("log", "one\ntwo\nmy note\n", "log was changed after the program stopped"),
        ("log", "one\nTWO\n", "log was changed after the program stopped"),
        ("log", "o", "log has been removed or cut short"),
        ("folder/frame", "mine", "frame was changed after the program stopped"),
        ("folder/notes", "mine", "did not make .*notes"),
        ("stream", "ONE\n", "had .*stream open"),
    ],
)
def test_an_edit_is_refused_and_kept(killed_writer, name, text, words):
    (killed_writer.folder / name).write_text(text)
    with pytest.raises(WorkloadError, match=words):
        killed_writer.restore()
    assert (killed_writer.folder / name).read_text() == text


@pytest.mark.parametrize("edited", ["log", "large", None])
def test_a_kill_within_a_write_hides_no_edit_and_passes_for_none(tmp_path, edited):
    with Supervisor(tmp_path, "cases", "long-write") as run:
        run.to_halt()
        run.save()
        run.go_on()
        while (run.folder / "large").stat().st_size < 32 << 20:
            run.poll()
        run.process.close()
        time.sleep(0.05)
        if edited:
            with (run.folder / edited).open("r+") as file:
                file.write("mine")
        with pytest.raises(WorkloadError, match=f"{edited} was changed") if edited else nullcontext():
            run.restore()
        assert (run.folder / "log").read_text().endswith("two\n" if edited else "one\n")


def test_a_truncation_that_outlasts_the_program_is_no_edit(killed_writer):
    (killed_writer.folder / "folder/frame").write_text("")
    killed_writer.restore()
    killed_writer.to_end()
    assert (killed_writer.folder / "folder/frame").read_text() == "two\n"


def test_an_older_file_that_was_moved_there_is_kept(killed_writer, tmp_path):
    (tmp_path / "older").write_text("from last year")
    os.utime(tmp_path / "older", (1e9, 1e9))
    (tmp_path / "older").replace(killed_writer.folder / "log")
    with pytest.raises(WorkloadError, match="log was changed"):
        killed_writer.restore()


def test_a_copy_of_everything_with_its_times_can_be_resumed(killed_writer, tmp_path):
    for folder in (killed_writer.folder, killed_writer.journal):
        shutil.copytree(folder.rename(tmp_path / f"{folder.name}-old"), folder)
    killed_writer.restore()
    assert killed_writer.to_end() == Ending(status=0)
    assert (killed_writer.folder / "log").read_text() == "one\ntwo\n"


@pytest.mark.parametrize(("killed", "booted"), [(3600, 0), (5, 2)])
def test_an_edit_is_noticed_after_a_kill_and_a_reboot(killed_writer, monkeypatch, killed, booted):
    """Both are in seconds before the edit."""
    (killed_writer.folder / "log").write_text("one\nTWO\n")
    stamp, edited = killed_writer.journal / "last-change", time.time()
    stamp.write_bytes(struct.pack("q?", int(1e9 * (edited - killed)), False))
    monkeypatch.setattr(psutil, "boot_time", lambda: edited - booted)
    with pytest.raises(WorkloadError, match="was changed after the program stopped"):
        killed_writer.restore()


def test_an_edit_between_an_orderly_stop_and_a_reboot_is_noticed(killed_writer, monkeypatch):
    (killed_writer.folder / "log").write_text("one\nTWO\n")
    monkeypatch.setattr(psutil, "boot_time", lambda: time.time() + 1)
    with pytest.raises(WorkloadError, match="was changed after the program stopped"):
        killed_writer.restore()


def test_the_remedy_for_an_edit_works_and_other_files_are_left_alone(killed_writer):
    run = killed_writer
    (run.folder / "log").write_text("one\ntwo\nmy note\n")
    (run.folder / "mine").write_text("mine")
    (run.journal / "last-change").unlink()
    run.restore()
    run.to_end()
    assert [(run.folder / name).read_text() for name in ("log", "mine")] == ["one\ntwo\n", "mine"]


def test_a_full_journal_holds_the_program_until_there_is_room(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left")

    with Supervisor(tmp_path, "cases", "writer") as run:
        run.to_halt()
        run.save()
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "fdatasync", full)
            run.to_halt()
        assert (run.folder / "log").read_text() == "one\n"
        run.to_halt()
        run.restore()
        run.to_end()
    assert (run.folder / "log").read_text() == "one\ntwo\n"


def test_nothing_grows_with_age(tmp_path):
    run, sizes = Supervisor(tmp_path, "cases", "ageing"), []
    (run.folder / "large").write_bytes(bytes(8 << 20))
    with run:
        for _ in range(30):
            run.to_halt()
            image = run.save()
            journal = [file.stat().st_size for file in run.journal.rglob("*")]
            sizes.append((size_of(image), len(str(image.about)), len(journal), sum(journal)))
    assert all(late < 1.05 * early for early, late in zip(sizes[5], sizes[-1], strict=True))
    assert sizes[-1][-1] < 3 << 20


@contextmanager
def mounted(image, folder):
    if subprocess.run(["mount", "-o", "loop,commit=600", image, folder], capture_output=True).returncode:
        pytest.skip("this system does not let this user mount")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def survives_a_power_cut(root, seed, monkeypatch):
    """A copy of the disk, taken under the mounted file system, has only what was synced."""
    command, chance = ("random_files", str(seed), "160"), random.Random(seed)
    expected = run_natively(with_old_files(root / "native"), *command)
    image, cut, disk = root / "disk.img", root / "cut.img", root / "disk"
    disk.mkdir()
    subprocess.run(["mkfs.ext4", "-qF", image, "96M"], check=True, capture_output=True)
    with mounted(image, disk):
        epoch.sync([*with_old_files(disk / "work").iterdir(), disk / "work", disk])
        with Supervisor(disk, *command) as run:
            for halt in range(chance.randint(15, 35)):
                run.to_halt()
                if halt % 7 == 6:
                    run.save()
            epoch.sync(
                path for path in run.folder.rglob("*") if chance.random() < 0.3
            )  # Linux writes what it likes.
            shutil.copy(image, cut)
    booted = time.time()
    monkeypatch.setattr(psutil, "boot_time", lambda: booted)
    with mounted(cut, disk):
        try:
            run.restore()
            with run.process:
                run.to_end()
        except (WorkloadError, OSError):
            return False
        return run.result() == expected and files_in(run.folder) == files_in(root / "native")


needs_ext4 = pytest.mark.skipif(not shutil.which("mkfs.ext4"), reason="mkfs.ext4 is not installed")


@needs_ext4
@pytest.mark.parametrize("seed", seeds(2, 8))
def test_a_power_cut_loses_nothing(tmp_path, monkeypatch, seed):
    assert survives_a_power_cut(tmp_path, seed, monkeypatch)


@needs_ext4
def test_the_same_power_cut_does_harm_if_the_journal_is_not_synced(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fdatasync", lambda _: None)
    assert not survives_a_power_cut(tmp_path, 0, monkeypatch)
