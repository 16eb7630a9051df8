"""Commands replace only files that Slicewise wrote, and keep their modes."""

import sys

import numpy as np
import pytest
import xarray
from matplotlib import image
from slicewise.storage import StoreError, export
from slicewise.storage.exporting.replacing import replacing

h5py = pytest.importorskip("h5py")

OUTPUTS = [*(("export", f"t.{suffix}") for suffix in ("npz", "h5", "nc", "parquet")), ("report", "t.html")]


@pytest.mark.parametrize(("command", "name"), OUTPUTS)
def test_only_a_file_of_ours_is_replaced_unasked(kept, slicewise, tmp_path, command, name):
    def write(*more):
        return slicewise(command, kept / "scan-done.zarr", "-o", name, *more)

    (file := tmp_path / name).write_text("my own")
    file.chmod(0o640)
    mode, (status, _, err) = file.stat().st_mode, write()
    assert (status, file.read_text()) == (2, "my own") and "--overwrite" in err
    assert write("--overwrite")[0] == write()[0] == 0 and file.stat().st_mode == mode
    file.write_bytes(edited := b"?" + file.read_bytes()[1:])
    assert write()[0] == 2 and file.read_bytes() == edited and list(tmp_path.iterdir()) == [file]


def test_an_export_that_was_added_to_or_copied_by_a_library_is_the_users(kept, tmp_path):
    store = kept / "scan-done.zarr"
    for name in ("t.h5", "t.nc", "t.npz"):
        export(store, tmp_path / name)
    with h5py.File(tmp_path / "t.h5", "a") as file:
        file["fit"] = [1.0, 2.0]
    xarray.load_dataset(tmp_path / "t.nc").assign(fit=1.0).to_netcdf(tmp_path / "t.nc")
    np.savez(tmp_path / "t.npz", fit=1.0, **np.load(tmp_path / "t.npz"))
    for name in ("t.h5", "t.nc", "t.npz"):
        with pytest.raises(StoreError, match="changed since"):
            export(store, tmp_path / name)


def test_a_file_that_appears_meanwhile_or_is_read_only_stays(tmp_path):
    with pytest.raises(StoreError, match="did not write it"), replacing(file := tmp_path / "t.html"):
        file.write_text("my own")
    file.chmod(0o444)
    with pytest.raises(StoreError, match="read-only"), replacing(file, overwrite=True):
        pass
    assert file.read_text() == "my own" and list(tmp_path.iterdir()) == [file]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such modes, and links need a privilege")
def test_a_link_to_an_empty_private_file_stays_so_throughout(tmp_path):
    (file := tmp_path / "private").touch(0o600)
    (link := tmp_path / "t.png").symlink_to(file)
    with replacing(link) as partial:
        assert partial.stat().st_mode == file.stat().st_mode
        image.imsave(partial, np.eye(3), format="png")
    assert link.is_symlink() and file.stat().st_mode & 0o777 == 0o600
    assert image.imread(link).shape == (3, 3, 4)


def test_a_profile_is_refused_before_it_measures(slicewise, tmp_path):
    (tmp_path / "p.png").write_text("my own")
    status, _, err = slicewise("profile", "no-such-workload", "--plot", "p.png")
    assert status == 2 and "--overwrite" in err
