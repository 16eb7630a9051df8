"""Whole programs as campaigns. Without a GPU, an interpreter runs their kernels."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import suppress

import pytest

pytest.importorskip("cuda.core")

from campaigns import EXAMPLES, WORKLOADS, checkpoints, command, run, session, start, wait_until
from published import lander_and_parkin
from served import Served, eventually, family, pull_the_plug, signal_all
from slicewise.kernels import Program, Sum, WorkloadError
from slicewise.storage import StoreError, images, read_results, read_status
from slicewise.storage.store import Store
from slicewise.tasks import BadInput, CampaignFailed, fork, verify
from workloads.long_work import quickly_stirred

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("nvcc"), reason="needs Linux and nvcc"
)
DIARY = WORKLOADS / "programs" / "diary.cu"


class Diary:
    def __init__(self, folder, device):
        folder.mkdir()
        self.folder, self.days, self.turns = folder, 6, 12_000 if device == "cpu" else 10**8
        self.options = {"device": device, "slice": 0.05, "launch": 0.005}
        self.params = {"arguments": f"{self.days} {self.turns}", "folder": str(folder)}
        (folder / "seed.txt").write_text("5")

    def expected(self):
        """Its output and its files, by a model."""
        a, b, output, files = 5, 0, "", {"seed.txt": "5", "diary.log": ""}
        for day in range(self.days):
            a, b = (quickly_stirred(x, self.turns + a % 7) for x in (a, b + 1))
            output += f"launch {day + 1}\nday {day}: {a}\n"
            files |= {"diary.log": f"{files['diary.log']}{a}\n", f"day-{day}": str(b)}
        return output, files

    def found(self, store):
        files = {file.name: file.read_text() for file in self.folder.iterdir()}
        return b"".join(read_results(store).text.blocks()).decode(), files

    def stop_after(self, launches, store, workload=DIARY):
        """Within a launch, so it takes fewer days and longer ones."""
        self.days, self.turns = launches + 2, 100_000 if self.options["device"] == "cpu" else 2 * 10**9
        self.params["arguments"] = f"{self.days} {self.turns}"

        def stop_if_far_enough(checkpoint):
            status = read_status(store)
            if status.done >= launches and status.paused_launch:
                running.stop()

        with session(workload, store, self.params, on=stop_if_far_enough, **self.options) as running:
            assert running.run().state == "interrupted"


@pytest.fixture
def diary(kernel_device, tmp_path):
    return Diary(tmp_path / "its folder", kernel_device)


@pytest.mark.slow
@pytest.mark.main_use
def test_the_command_is_killed_and_ends_with_the_programs_own_output_and_files(diary, store, slicewise):
    diary.days, options = 16, ("--device", diary.options["device"], "--slice", "0.05s")
    arguments = "run", DIARY, store, *options, "--", diary.days, diary.turns
    environment = {**os.environ, "DIARY_MOOD": "tired", "SOME_TOKEN": "hunter2-hunter2"}
    process = start(*arguments, cwd=diary.folder, env=environment)

    def is_well_under_way():
        with suppress(StoreError):
            return process.poll() is not None or read_status(store).done >= 2

    wait_until(is_well_under_way, 240)
    assert process.poll() is None, process.communicate()
    pull_the_plug(process)
    (output, _), kept = diary.expected(), diary.found(store)[0]
    assert process.communicate()[0].startswith(kept) and output.startswith(kept) and "day 0" in kept
    for file in (store / Store(store).read().midsteps[0].saved.key).glob("process-*"):
        assert stat.S_IMODE(file.stat().st_mode) == 0o600 and b"hunter2" not in file.read_bytes()
    assert {damage.key for damage in verify(store)} <= {
        "zarr.json"
    }  # A kill may come before it is published.
    assert slicewise("report", store, "-o", "page.html")[0] == 0

    ended = command(*arguments, cwd=diary.folder, env=environment | {"SOME_TOKEN": "another"})
    assert (ended.returncode, kept + ended.stdout) == (0, output) and ended.stderr.endswith("tired\n")
    assert diary.found(store) == diary.expected() and verify(store) == []
    assert slicewise("results", store, "--text") == (0, output, "tired\n")
    assert json.loads(slicewise("status", store, "--json")[1])["done"] == diary.days
    assert not [*store.glob("_slicewise/saves/*"), *store.glob("_slicewise/journal")]
    again = command(*arguments, cwd=diary.folder, env=environment)
    assert (again.returncode, again.stdout) == (0, "") and diary.found(store) == diary.expected()
    (diary.folder / "seed.txt").write_text("6")
    stale = command(*arguments, cwd=diary.folder, env=environment)
    assert stale.returncode == 2 and "seed.txt, since changed" in stale.stderr


@pytest.mark.slow
def test_it_goes_back_past_a_damaged_image_and_refuses_other_code_and_inputs(diary, store, tmp_path):
    shutil.copy(DIARY, source := tmp_path / "diary.cu")
    diary.stop_after(1, store, source)
    with pytest.raises(BadInput, match="whole program"):
        fork(store, tmp_path / "fork.zarr")
    with pytest.raises(BadInput, match="but you asked for arguments=1 1"):
        run(source, store, diary.params | {"arguments": "1 1"}, **diary.options)
    source.write_text(DIARY.read_text().replace("% 7", "% 8"))
    with pytest.raises(
        BadInput, match=r"changed since: diary\.cu. Its checkpoint holds the program as it was"
    ):
        run(source, store, diary.params, accept_code=True, **diary.options)
    shutil.copy(DIARY, source)
    (diary.folder / "seed.txt").write_text("6")
    with pytest.raises(WorkloadError, match=r"seed\.txt"):
        run(None, store, **diary.options)
    (diary.folder / "seed.txt").write_text("5")

    (store / Store(store).read().midsteps[0].saved.key / "process-0").write_bytes(b"damaged")
    assert [damage.key.rpartition("/")[2] for damage in verify(store)] == ["process-0"]
    assert "damage" in run(None, store, **diary.options).history_counts
    assert diary.found(store) == diary.expected()


@pytest.mark.slow
def test_other_variables_are_refused_but_by_a_resume_and_their_record_is_verified(diary, store, monkeypatch):
    monkeypatch.setenv("DIARY_MOOD", "sleepy")
    diary.stop_after(0, store)
    monkeypatch.setenv("DIARY_MOOD", "merry")
    for _ in ("before it has read that", "when it has ended"):
        with pytest.raises(WorkloadError, match="reads DIARY_MOOD from its environment"):
            run(DIARY, store, diary.params, **diary.options)
        assert run(None, store, **diary.options).state == "done"
    assert list(read_results(store).stderr) == ["sleepy"] and diary.found(store) == diary.expected()

    record = store / images.INPUTS
    assert b"sleepy" not in record.read_bytes() and verify(store) == []
    for spoil in (lambda: record.write_bytes(b"damaged"), record.unlink):
        spoil()
        assert [damage.key for damage in verify(store, repair=True)] == [images.INPUTS]


@pytest.mark.slow
def test_long_work_on_its_files_is_not_taken_for_a_hang(diary, store):
    os.truncate(diary.folder / "seed.txt", 6 << 30)  # It is sparse, and hashing it takes seconds.
    diary.days, diary.params["arguments"] = 1, f"1 {diary.turns}"
    status = run(DIARY, store, diary.params, hang_after=1.5, **diary.options)
    assert (
        "hang" not in status.history_counts
        and list(read_results(store).text) == diary.expected()[0].splitlines()
    )


@pytest.mark.slow
def test_with_a_checkpoint_it_needs_no_source(diary, store, tmp_path):
    diary.stop_after(0, store, source := shutil.copy(DIARY, tmp_path))
    (tmp_path / "diary.cu").unlink()
    with pytest.raises(WorkloadError, match="is no file"):
        run(source, store, diary.params, **diary.options)
    assert run("stored", store, **diary.options).history_counts == {"kept code": 1}
    assert diary.found(store) == diary.expected()


@pytest.mark.slow
def test_another_status_than_0_fails_it_with_its_last_lines_and_keeps_its_checkpoint(diary, store):
    diary.days, diary.params["arguments"] = 2, f"2 {diary.turns} 3"
    for _ in range(2):
        with pytest.raises(CampaignFailed, match=r"(?s)exited with status 3\. Its last lines:.*    calm\n"):
            run(DIARY, store, diary.params, **diary.options)
        assert Store(store).read().midsteps and diary.found(store) == diary.expected()


@pytest.mark.slow
def test_several_sources_and_an_executable_are_run_and_a_static_one_is_refused(diary, tmp_path, slicewise):
    diary.days, diary.turns = 1, 3
    params = diary.params | {"arguments": "1 3"}
    (tmp_path / "main.cpp").write_text(
        "#include <fstream>\nint diary(int, char**);\n"
        'int main(int n, char** v) { std::ofstream(std::string(v[0]) + ".out") << n; return ENTRY(n, v); }'
    )
    (tmp_path / "kernels.cu").write_text(f'#define main diary\n#include "{DIARY}"')
    (tmp_path / "two.py").write_text(
        'from slicewise.kernels import Program\nworkload = Program(["main.cpp", "kernels.cu"], options="-DENTRY=diary")'
    )
    for name, runtime in (("shared", "shared"), ("static", "static")):
        subprocess.run(
            ["nvcc", DIARY, "-arch=compute_75", "-cudart", runtime, "-o", tmp_path / name], check=True
        )
    for name in ("two.py", "shared"):
        (diary.folder / "diary.log").unlink(missing_ok=True)
        run(tmp_path / name, tmp_path / f"{name}.zarr", params, **diary.options)
        assert diary.found(tmp_path / f"{name}.zarr") == diary.expected()
    assert (tmp_path / "main.cpp.out").read_text() == "3"
    with pytest.raises(WorkloadError, match="-cudart shared"):
        run(tmp_path / "static", tmp_path / "static.zarr", params, **diary.options)
    assert not (tmp_path / "static.zarr").exists()
    assert [slicewise("check", tmp_path / name)[0] for name in ("shared", "static")] == [0, 1]


def test_bad_programs_and_stray_arguments_are_refused(slicewise, store, monkeypatch):
    with pytest.raises(WorkloadError, match="its own results"):
        Program("a.cu", totals={"sum": Sum(int)})
    assert "absent.cu is no file" in slicewise("create", "absent.cu", store)[2]
    assert "Only a whole program takes arguments" in slicewise("create", "collatz", store, "--", "-n")[2]
    assert "split as a shell would" in slicewise("create", DIARY, store, "-p", "arguments='")[2]
    assert "must be UTF-8" in slicewise("create", DIARY, store, "--", os.fsdecode(b"\xff"))[2]
    monkeypatch.setattr("platform.machine", lambda: "AMD64")
    assert "WSL2" in slicewise("create", DIARY, store)[2] and not store.exists()


def run_under_a_deployment_with_kills(source, arguments, tmp_path):
    """Returns the store, and the folder in which it ran."""
    store, folder = tmp_path / "it.zarr", tmp_path / "sliced"
    for one in (folder, tmp_path / "prefect"):
        one.mkdir()
    params = json.dumps({"arguments": arguments, "folder": str(folder)})
    given = [
        f"workload={source}",
        f"store={store}",
        f"params={params}",
        "slice=0.3s",
        "launch=5ms",
    ]
    order = "deployment", "run", "campaign/default", *(word for one in given for word in ("-p", one))
    with Served(tmp_path / "prefect") as served:
        for _ in range(3):
            before = checkpoints(store)
            assert served.prefect(*order).returncode == 0
            eventually(lambda: checkpoints(store) > before + 1 and has_launched(store))  # noqa: B023
            (claim,) = Store(store).read().claims
            signal_all(family(claim.owner.pid), lambda process: process.send_signal(signal.SIGKILL))
            assert read_status(store).state != "done"
        assert served.prefect(*order, "--watch", "--watch-interval", 1).returncode == 0
    return store, folder


def has_launched(store):
    status = read_status(store)
    return status.done or status.paused_launch


@pytest.mark.gpu
def test_one_long_launch_goes_through_a_deployment_and_is_killed(tmp_path):
    source = tmp_path / "fifth_powers.cu"  # At its full size, it takes too long beside the other tests.
    source.write_text((EXAMPLES / source.name).read_text().replace("LIMIT 5600", "LIMIT 3300"))
    results = read_results(run_under_a_deployment_with_kills(source, "", tmp_path)[0])
    assert sorted(results.text) == lander_and_parkin(3300) and list(results.stderr) == ["22 found"]


@pytest.mark.gpu
def test_a_main_that_adapts_its_step_goes_through_a_deployment_and_is_killed(tmp_path):
    arguments, executable, native = "1024 10 5", tmp_path / "pendulums", tmp_path / "native"
    native.mkdir()
    subprocess.run(["nvcc", "-O2", "-arch=native", EXAMPLES / "pendulums.cu", "-o", executable], check=True)
    with subprocess.Popen([executable, *arguments.split()], cwd=native, stdout=subprocess.PIPE) as natively:
        store, folder = run_under_a_deployment_with_kills(EXAMPLES / "pendulums.cu", arguments, tmp_path)
        assert b"".join(read_results(store).text.blocks()) == natively.communicate()[0]
    theirs, ours = (
        {file.relative_to(root): file.read_bytes() for file in root.rglob("*.*")} for root in (native, folder)
    )
    assert ours == theirs and len(ours) == 6
