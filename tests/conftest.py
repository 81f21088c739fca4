import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import mahalcli
from tests.support import X, y

# For pytest's workers and the commands that they start, whose idle BLAS threads would spin on each
# other's cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Each example overwrites its files, so they can share a directory.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("MAHAL_MODEL", "MAHAL_TRACEBACK", "NO_COLOR", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def detector():
    return mahalcli.fit(X, y)


@pytest.fixture
def base(detector):
    """X.npy, y.npy and their model.npz in the working directory."""
    np.save("X.npy", X)
    np.save("y.npy", y)
    mahalcli.save(detector, "model.npz")
