"""Some installers fill site-packages with links into a cache, as uv does with --link-mode=symlink."""

import sys
from types import ModuleType

import pytest
from slicewise.kernels.introspection.ownership import is_library


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
@pytest.mark.parametrize(("package", "expected"), [("numba_cuda", True), ("mine", False)])
@pytest.mark.parametrize("linked", ["", "__init__.py"], ids=["its folder", "its files"])
def test_a_linked_library_is_still_a_library(tmp_path, monkeypatch, package, expected, linked):
    site, cached = tmp_path / "site-packages", tmp_path / "cache" / package
    (site / f"{package}-1.dist-info").mkdir(parents=True)
    cached.mkdir(parents=True)
    (cached / "__init__.py").touch()
    (link := site / package / linked).parent.mkdir(exist_ok=True)
    link.symlink_to(cached / linked)
    monkeypatch.syspath_prepend(site)
    module = ModuleType(package)
    module.__file__ = str(site / package / "__init__.py")
    assert is_library(module) == expected
