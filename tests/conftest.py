import os

import pytest
from hypothesis import HealthCheck, settings

from tests import standin

# Seeded and quick by default; HYPOTHESIS_PROFILE=long searches afresh.
_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=30, **_COMMON)
settings.register_profile("long", max_examples=600, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True, scope="session")
def private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEWIR_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        for name in [name for name in os.environ if name.startswith("FLAGS_")]:
            patch.delenv(name)
        yield


@pytest.fixture
def cupy():
    """The stand-in, which `import cupy` gives for the length of the test."""
    standin.forget_card()
    with standin.installed() as module:
        yield module
