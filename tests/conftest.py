import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The OpenMP threads of parallel test workers would oversubscribe the cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real data files. Tests that use it are skipped unless COMPETE_ENV_DATA is set."""
    if not os.environ.get("COMPETE_ENV_DATA"):
        pytest.skip("COMPETE_ENV_DATA is not set")
    return Path(os.environ["COMPETE_ENV_DATA"]).resolve()


@pytest.fixture(scope="session")
def pretrained_models():
    """Skips a test that downloads models and needs the `text` extra, unless COMPETE_ENV_MODELS=1."""
    if os.environ.get("COMPETE_ENV_MODELS") != "1":
        pytest.skip("COMPETE_ENV_MODELS is not 1")
