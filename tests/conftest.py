import functools
import os

import pytest
from hypothesis import HealthCheck, settings

os.environ["DO_NOT_TRACK"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@functools.cache
def first_gpu():
    try:
        from slicewise.kernels import driver

        return next(iter(driver.devices()), None)
    except Exception:
        return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not first_gpu():
        pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """The same test body runs on both back ends. This is the CPU's name, or a GPU's UUID."""
    return first_gpu() if request.param == "gpu" else "cpu"


@pytest.fixture
def gpu():
    return first_gpu()
