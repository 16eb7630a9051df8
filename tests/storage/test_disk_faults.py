"""Power cuts and full disks, on real file systems. These need root, to mount them."""

import os
import random
import shutil
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import toy_store
import zarr
from campaigns import STEADY, assert_steady, begun, session, wait_until
from mounts import mounted
from slicewise.storage import Damaged, StoreError, read_results, read_status
from slicewise.storage.files.notes import reserve_room
from slicewise.storage.schema.spans import Span
from slicewise.storage.store import Store
from slicewise.storage.verify import find_damage
from slicewise.tasks.stalls import record_stall

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="mounting needs root on Linux"
)


def survives_a_power_cut(folder, chance, *flags):
    """A copy of the image, taken under the mounted file system, has only what was synced."""
    image, cut = folder / "disk.img", folder / "cut.img"
    subprocess.run(["mkfs.ext4", "-qF", image, "64M"], check=True, capture_output=True)
    with mounted(folder / "disk", "-o", "loop,commit=600", image) as disk:
        command = [sys.executable, toy_store.__file__, disk / "new" / "s.zarr", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
            lines = [writer.stdout.readline() for _ in range(chance.randint(1, 4))]
            time.sleep(chance.random() * 0.08)
            writer.kill()
            acknowledged = int([*lines, *writer.stdout][-1])
        shutil.copy(image, cut)
    image.unlink()
    with mounted(folder / "after", "-o", "loop", cut) as disk:
        store = disk / "new" / "s.zarr"
        try:
            results = read_results(store)
            assert results.totals["sum"] == toy_store.sum_of(Span(0, results.done))
            assert np.array_equal(results.records["x"], toy_store.records_of(Span(0, results.done))["x"])
            toy_store.Toy(store, None).settle()
            assert find_damage(Store(store)) == []
            assert zarr.open_group(store, mode="r").attrs["done"] == results.done
        except (Damaged, StoreError):
            return False
        return results.done >= acknowledged


needs_ext4 = pytest.mark.skipif(not shutil.which("mkfs.ext4"), reason="mkfs.ext4 is not installed")


@needs_ext4
@pytest.mark.parametrize("seed", range(8))
def test_a_power_cut_loses_no_acknowledged_checkpoint(tmp_path, seed):
    assert survives_a_power_cut(tmp_path, random.Random(seed))


@needs_ext4
def test_the_same_power_cut_does_lose_checkpoints_that_were_not_synced(tmp_path):
    assert not survives_a_power_cut(tmp_path, random.Random(0), "--no-sync")


@pytest.mark.slow
def test_a_full_disk_is_waited_out(tmp_path, caplog):
    with mounted(tmp_path / "small", "-t", "tmpfs", "-o", "size=48m", "tmpfs") as disk:
        store, ballast, seen = disk / "s.zarr", disk / "ballast", []
        ballast.write_bytes(bytes(36 * 2**20))

        def make_room():
            wait_until(lambda: "No space left" in caplog.text)
            assert_steady(store)
            seen.append(read_status(store))
            ballast.unlink()

        helper = threading.Thread(target=make_room)
        with session(
            STEADY, store, {"stop": 3 * 10**6, "every": 2, "rounds": 100}, slice="20ms", launch="5ms"
        ) as running:
            helper.start()
            status = running.run()
        helper.join()
        assert seen[0].state == "running" and seen[0].done < status.done
        assert status.history_counts["storage"] >= 1
        assert_steady(store, 3 * 10**6)
        assert find_damage(Store(store)) == []


def test_a_stall_is_noted_on_a_disk_that_is_full(tmp_path, monkeypatch):
    with mounted(tmp_path / "small", "-t", "tmpfs", "-o", "size=32m", "tmpfs") as disk:
        monkeypatch.setenv("XDG_STATE_HOME", str(disk / "state"))
        begun(STEADY, store := disk / "s.zarr", {"stop": 9})
        reserve_room()
        with pytest.raises(OSError, match="No space"):
            (disk / "ballast").write_bytes(bytes(2**25))
        record_stall(Store(store), "It is full.")
        assert read_status(store).stall.cause == "It is full."


def test_a_read_only_folder_is_refused(tmp_path):
    with (
        mounted(tmp_path / "ro", "-t", "tmpfs", "-o", "ro", "tmpfs") as disk,
        pytest.raises(StoreError, match="read-only"),
    ):
        session(STEADY, disk / "new" / "s.zarr", {"stop": 10})
